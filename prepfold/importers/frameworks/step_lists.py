"""Paddle's files list steps by name, each with its arguments."""

from collections.abc import Iterable, Mapping
from typing import Any

from prepfold.importers.base import Unfollowed
from prepfold.importers.frameworks.fields import Fields

_CURE = "Describe the input with flags instead."


def known_steps(listed: Iterable[tuple[str, Any]], known: Mapping[str, Mapping[str, Any]]) -> dict[str, Fields]:
    """In the file's order. `known` has each step's arguments, with their defaults."""
    found: dict[str, Fields] = {}
    for name, arguments in listed:
        if name not in known:
            raise Unfollowed(f"prepfold cannot express the step {name}. {_CURE}")
        if name in found:
            raise Unfollowed(f"prepfold cannot express a second {name}. {_CURE}")
        given = Fields.of(name, arguments or {})
        if unknown := given.besides(known[name]):
            raise Unfollowed(f"prepfold cannot express {name} with {', '.join(unknown)}. {_CURE}")
        found[name] = given.over(known[name])
    return found
