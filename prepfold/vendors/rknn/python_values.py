"""The values of expressions in a Python script, worked out without running it.

Nothing here follows the flow of control. A name is read only if the whole script binds it once, to arithmetic on
literals: then it has that value or none. A list, dict or array must also be used nowhere but in what is being read.
"""

import ast
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from prepfold.preprocess.imported import Unfollowed

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, exponent: float(base) ** exponent,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_BUILTINS: dict[str, Callable[..., Any]] = {"list": list, "tuple": tuple, "float": float, "dict": dict}
_BUDGET = 100_000
"""Of steps and of list elements together, so that no script can take all the time or memory."""


def unreadable(node: ast.expr | ast.stmt | ast.alias | ast.arg, reason: str) -> Unfollowed:
    return Unfollowed(
        f"prepfold does not run scripts, and cannot follow line {node.lineno}: {reason}. "
        "Write the values into the call of config, or describe the input with flags."
    )


class Script:
    """What `value` and `keywords` return holds only if `check_unshared` passes after the last of them."""

    def __init__(self, text: str) -> None:
        self.nodes = list(ast.walk(ast.parse(text)))
        self.bindings: dict[str, list[Any]] = defaultdict(list)
        for node in self.nodes:
            if name := _bound_name(node):
                self.bindings[name].append(node)
        # An attribute of a class can be changed without its bare name.
        in_classes = {each for node in self.nodes if isinstance(node, ast.ClassDef) for each in _own_scope(node)}
        outside = set(self.nodes) - in_classes
        self._assigned = {target: value for node in outside for target, value in _assignments(node)}
        self._reflection = next(filter(_reaches_any_name, self.nodes), None)
        self._mutable: set[str] = set()
        self._followed: set[ast.Name] = set()
        self._spent = 0

    def value(self, node: ast.expr, what: str) -> Any:
        """With lists for tuples and arrays."""
        try:
            with np.errstate(all="raise"):
                return _as_lists(self._value(node, {}))
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise unreadable(node, f"{what} cannot be worked out ({error})") from None

    def keywords(self, node: ast.expr) -> dict[str, ast.expr]:
        """What `**node` passes. The values stay expressions, since most of them do not matter."""
        definition = node
        if isinstance(node, ast.Name):
            definition = self._definition(node)
            self._mutable.add(node.id)
        match definition:
            case ast.Dict(keys, items) if all(keys):
                return {str(self.value(key, "a key")): item for key, item in zip(keys, items, strict=True) if key}
            case ast.Call(ast.Name("dict") as function, [], keywords) if all(each.arg for each in keywords):
                self._check_standard(function)
                return {str(each.arg): each.value for each in keywords}
        raise unreadable(node, f"`**{ast.unparse(node)}` is not a plain dict")

    def check_unshared(self) -> None:
        """Any other use of a mutable value might change it, or hand it to something that does."""
        harmless = self._followed | {each for node in self.nodes for each in self._printed(node)}
        for node in self.nodes:
            match node:
                case ast.Name(name, ast.Load()) if name in self._mutable and node not in harmless:
                    raise unreadable(node, f"`{name}` may be changed through its use there")

    def _printed(self, node: ast.AST) -> list[ast.expr]:
        match node:
            case ast.Call(ast.Name("print"), shown) if not self.bindings["print"]:
                return shown
            case ast.FormattedValue(value):
                return [value]
        return []

    def _definition(self, name: ast.Name) -> ast.expr:
        self._check_no_reflection(name)
        bindings = sorted(self.bindings[name.id], key=lambda node: node.lineno)
        if not bindings:
            raise unreadable(name, f"`{name.id}` is not set in this script")
        if len(bindings) > 1:
            raise unreadable(bindings[1], f"`{name.id}` is set there again, after line {bindings[0].lineno}")
        if bindings[0] not in self._assigned:
            raise unreadable(bindings[0], f"`{name.id}` is not set by a plain assignment of its own")
        self._followed.add(name)
        return self._assigned[bindings[0]]

    def _check_standard(self, name: ast.Name) -> None:
        """That a builtin or NumPy is what its name says."""
        self._check_no_reflection(name)
        for binding in self.bindings[name.id]:
            if not (isinstance(binding, ast.alias) and binding.name == "numpy"):
                raise unreadable(binding, f"`{name.id}` is given another meaning there")

    def _check_no_reflection(self, name: ast.Name) -> None:
        if isinstance(self._reflection, ast.expr | ast.alias):
            raise unreadable(self._reflection, f"`{ast.unparse(self._reflection)}` may change `{name.id}`")

    def _spend(self, amount: int) -> None:
        self._spent += max(amount, 0)
        if self._spent > _BUDGET:
            raise ValueError("it is too large")

    def _value(self, node: ast.expr | None, local: Mapping[str, Any]) -> Any:
        def of(part: ast.expr | None) -> Any:
            return self._value(part, local)

        self._spend(1)
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.List(items):
                return [of(item) for item in items]
            case ast.Tuple(items):
                return tuple(of(item) for item in items)
            case ast.Dict(keys, items) if all(keys):
                return {of(key): of(item) for key, item in zip(keys, items, strict=True)}
            case ast.Name(name) if name in local:
                self._spend(_size(local[name]))
                return local[name]
            case ast.Name(name):
                found = self._value(self._definition(node), {})
                if _is_mutable(found):
                    self._mutable.add(name)
                return found
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](of(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = of(left), of(right)
                self._spend(_size(a) * _size(b))
                for repeated, times in ((a, b), (b, a)):
                    if isinstance(repeated, list | tuple | str | bytes) and isinstance(times, int):
                        self._spend(_size(repeated) * times)
                return _OPERATORS[type(op)](a, b)
            case ast.Subscript(whole, ast.Slice(start, stop, step)):
                return of(whole)[of(start) : of(stop) : of(step)]
            case ast.Subscript(whole, index):
                return of(whole)[of(index)]
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, [])]):
                return [self._value(item, {**local, name: each}) for each in of(source)]
            case ast.Call(ast.Name(name) as function, args, keywords) if name in _BUILTINS:
                self._check_standard(function)
                if all(each.arg for each in keywords):
                    return _BUILTINS[name](*map(of, args), **{str(each.arg): of(each.value) for each in keywords})
            case ast.Call(ast.Attribute(ast.Name("np" | "numpy") as module, "array"), [source], []):
                self._check_standard(module)
                return np.array(of(source), float)
            case ast.Call(ast.Attribute(array, "tolist"), [], []):
                return of(array).tolist()
        raise unreadable(node, f"`{ast.unparse(node)}` is more than arithmetic on literals")


def _size(value: Any) -> int:
    if isinstance(value, dict):
        return _size(list(value.items()))
    if isinstance(value, list | tuple):
        return 1 + sum(map(_size, value))
    if isinstance(value, str | bytes):
        return len(value)
    return int(np.size(value))


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return isinstance(value, list | dict | np.ndarray)


def _as_lists(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_as_lists(item) for item in value]
    return value


def _own_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.expr):
            yield child
            yield from _own_scope(child)


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Not `a = b = []`, which makes an alias."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            if not any(isinstance(each, ast.Starred) for each in (*targets, *values)):
                yield from zip(targets, values, strict=False)
        case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
            yield target, value


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return name
        case ast.alias(module, other):
            return other or module.partition(".")[0]
        case ast.MatchMapping(rest=rest):
            return rest
    return getattr(node, "name", None)  # Of a def, a class, an `except ... as`, or a capture in a pattern.


def _reaches_any_name(node: ast.AST) -> bool:
    match node:
        case (
            ast.alias("*" | "__main__" | "builtins" | "inspect")
            | ast.Name("exec" | "eval" | "globals" | "locals" | "__import__" | "__builtins__")
            | ast.Call(ast.Name("vars"), [])
            | ast.Attribute(ast.Name("sys"), "modules")
            | ast.Attribute(_, "__globals__" | "f_globals" | "f_locals" | "import_module")
        ):
            return True
    return False
