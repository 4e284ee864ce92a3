"""Values that can be hashed and pickled, so that work on them can be cached or sent to another process."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


class FrozenDict(dict[Any, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclass(frozen=True)
class Frozen:
    """A dataclass that keeps frozen copies of the mappings and lists that it is given."""

    def __post_init__(self) -> None:
        for each in fields(self):
            object.__setattr__(self, each.name, _frozen(getattr(self, each.name)))


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping) and not isinstance(value, FrozenDict):
        return FrozenDict({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return value
