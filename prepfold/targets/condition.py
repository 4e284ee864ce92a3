"""The conditions in target files, such as `2 <= kernel <= 14 and strides in (2, 4)`.

They look like Python but are interpreted here, so a target file cannot run code.
A comparison with a list of numbers holds if it holds for every one.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from prepfold.errors import InputError, Refusal, unknown_name
from prepfold.targets.traits import TRAITS

Formula = Callable[[Callable[[str], Any]], Any]
"""Takes what looks up a trait by its name."""


def _each_in(values: Any, choices: Any) -> Any:
    allowed = np.ravel(choices).tolist()
    return np.array([each in allowed for each in np.ravel(values).tolist()], bool)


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
    ast.In: _each_in,
    ast.NotIn: lambda values, choices: ~_each_in(values, choices),
}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.Call, ast.Subscript)
_LEAVES = (ast.Name, ast.Load, ast.Constant, ast.Tuple, ast.List)


@dataclass(frozen=True)
class Condition:
    text: str
    formula: Formula = field(compare=False)

    @staticmethod
    @lru_cache(maxsize=1024)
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
        return Condition(" ".join(text.split()), _compiled(tree))

    def __reduce__(self) -> tuple[Any, ...]:
        return Condition.parse, (self.text,)

    def value(self, lookup: Callable[[str], Any]) -> Any:
        try:
            return self.formula(lookup)
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise InputError(f"The target's condition {self.text!r} cannot be worked out: {error}. Fix it.") from error

    def holds(self, lookup: Callable[[str], Any]) -> bool:
        return _always(self.value(lookup))


def filled_in(reason: str, lookup: Callable[[str], Any]) -> str:
    """With each `{expression}` replaced by its value."""

    def text(match: re.Match[str]) -> str:
        values = np.ravel(Condition.parse(match[1]).value(lookup)).tolist()
        return "x".join(f"{each:,.10g}" if isinstance(each, int | float) else str(each) for each in values)

    return re.sub(r"\{([^{}]+)\}", text, reason)


def _compiled(tree: ast.expr) -> Formula:
    """A closure, since planning a Resize asks the same conditions thousands of times."""
    parts = [_compiled(part) for part in ast.iter_child_nodes(tree) if isinstance(part, ast.expr)]
    match tree:
        case ast.Constant(value):
            return lambda lookup: value
        case ast.Name(name):
            return lambda lookup: lookup(name)
        case ast.Tuple() | ast.List():
            return lambda lookup: np.array([part(lookup) for part in parts])
        case ast.Subscript():
            return lambda lookup: _entry(parts[0](lookup), parts[1](lookup))
        case ast.Call():
            return lambda lookup: parts[0](lookup)(*[part(lookup) for part in parts[1:]])
        case ast.UnaryOp(op=op) | ast.BinOp(op=op):
            return lambda lookup: _OPERATORS[type(op)](*[part(lookup) for part in parts])
        case ast.BoolOp(op):
            join = all if isinstance(op, ast.And) else any
            return lambda lookup: join(_always(part(lookup)) for part in parts)
        case ast.Compare(ops=ops):
            tests = [_OPERATORS[type(op)] for op in ops]
            return lambda lookup: all(map(_compares, tests, pairwise([part(lookup) for part in parts])))
    raise AssertionError(tree)


def _entry(values: Any, index: Any) -> Any:
    if isinstance(values, np.ndarray) and values.ndim == 1 and not -len(values) <= index < len(values):
        raise Refusal("it has fewer axes than the target's rule covers")
    return values[index]


def _compares(test: Callable[..., Any], sides: tuple[Any, Any]) -> bool:
    return _always(test(*sides))


def _always(truths: Any) -> bool:
    return all(truths.flat) if isinstance(truths, np.ndarray) else bool(truths)
