"""The conditions in target files, such as `2 <= kernel <= 14 and strides in (2, 4)`.

They look like Python but are interpreted here, so a target file cannot run code.
A comparison with a list of numbers holds if it holds for every one.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from prepfold.errors import InputError, unknown_name
from prepfold.targets.traits import TRAITS

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: np.isin,
    ast.NotIn: lambda values, choices: ~np.isin(values, choices),
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.Call, ast.Subscript)
_LEAVES = (ast.Name, ast.Load, ast.Constant, ast.Tuple, ast.List)


@dataclass(frozen=True)
class Condition:
    text: str
    tree: ast.expr

    @staticmethod
    def parse(text: str) -> "Condition":
        try:
            tree = ast.parse(f"({text})", mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise InputError(f"The condition {text!r} is malformed. Write it like `2 <= kernel <= 14`.") from error
        for part in ast.walk(tree):
            if not isinstance(part, (*_OPERATORS, *_SYNTAX, *_LEAVES)):
                raise InputError(f"The condition {text!r} may use only comparisons, + - * / %, and, or, not.")
            if isinstance(part, ast.Name) and part.id not in TRAITS:
                raise unknown_name("trait", part.id, TRAITS)
        return Condition(" ".join(text.split()), tree)

    def value(self, lookup: Callable[[str], Any]) -> Any:
        try:
            return _value(self.tree, lookup)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise InputError(f"The target's condition {self.text!r} cannot be worked out: {error}. Fix it.") from error

    def holds(self, lookup: Callable[[str], Any]) -> bool:
        return bool(np.all(self.value(lookup)))


def filled_in(reason: str, lookup: Callable[[str], Any]) -> str:
    """With each `{expression}` replaced by its value."""

    def text(match: re.Match[str]) -> str:
        values = np.ravel(Condition.parse(match[1]).value(lookup)).tolist()
        return "x".join(f"{each:,.10g}" if isinstance(each, int | float) else str(each) for each in values)

    return re.sub(r"\{([^{}]+)\}", text, reason)


def _value(tree: ast.expr, lookup: Callable[[str], Any]) -> Any:
    def of(part: ast.expr) -> Any:
        return _value(part, lookup)

    match tree:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return lookup(name)
        case ast.Tuple(items) | ast.List(items):
            return np.array([of(item) for item in items])
        case ast.Subscript(values, index):
            return of(values)[of(index)]
        case ast.Call(function, arguments):
            return of(function)(*map(of, arguments))
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](of(operand))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](of(left), of(right))
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)(np.all(of(part)) for part in parts)
        case ast.Compare(first, ops, rest):
            sides = [of(first), *map(of, rest)]
            return all(np.all(_OPERATORS[type(op)](*sides[i : i + 2])) for i, op in enumerate(ops))
    raise AssertionError(tree)
