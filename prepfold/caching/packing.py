"""Results as JSON and raw bytes. Unlike a pickle, what is unpacked can only be data: no function is named or called."""

import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from prepfold.frozen import FrozenDict

_COLLECTIONS = {each.__name__: each for each in (tuple, list, set, frozenset)}
_MESSAGES = {name: each for name, each in vars(onnx).items() if isinstance(each, type) and issubclass(each, Message)}
_ALIGNMENT = 64


class Packer:
    """Each object is one record, so what graphs share is stored once and is shared again."""

    def __init__(self) -> None:
        self.records: list[list[Any]] = []
        self.chunks: list[bytes | memoryview] = []
        self._length = 0
        self._seen: dict[int, tuple[int, object]] = {}

    def add(self, value: object) -> Any:
        """A plain value as it is; or else the number of its record, in a list."""
        if value is None or type(value) in (str, int, float, bool):
            return value
        if id(value) not in self._seen:
            self.records.append(self._record(value))
            self._seen[id(value)] = len(self.records) - 1, value  # Held, so that no other object gets its id.
        return [self._seen[id(value)][0]]

    def _record(self, value: object) -> list[Any]:
        kind = type(value).__name__
        if isinstance(value, bytes):
            return ["bytes", *self._span(value)]
        if isinstance(value, np.ndarray | np.generic):
            span = self._span(np.ravel(value).view(np.uint8).data)
            return ["array" if isinstance(value, np.ndarray) else "scalar", *span, value.dtype.name, value.shape]
        if isinstance(value, Message):
            return ["message", *self._span(value.SerializeToString()), kind]
        if isinstance(value, Path):
            return ["path", str(value)]
        if is_dataclass(value):
            parts = {each.name: self.add(getattr(value, each.name)) for each in fields(value)}
            return ["dataclass", type(value).__module__, kind, parts]
        if isinstance(value, Mapping):
            return ["mapping", isinstance(value, FrozenDict), [[self.add(k), self.add(v)] for k, v in value.items()]]
        if isinstance(value, tuple | list | set | frozenset):
            return ["collection", kind, [self.add(item) for item in value]]
        raise TypeError(f"{kind} cannot be stored")

    def _span(self, data: bytes | memoryview) -> tuple[int, int]:
        start, padding = self._length, bytes(-len(data) % _ALIGNMENT)
        self.chunks += data, padding
        self._length += len(data) + len(padding)
        return start, start + len(data)


def unpacked(root: Any, records: list[list[Any]], data: memoryview) -> Any:
    """`root` is what `Packer.add` returned. A record refers only to earlier ones."""
    made: list[Any] = []

    def value(item: Any) -> Any:
        return made[item[0]] if isinstance(item, list) else item

    for record in records:
        match record:
            case ["bytes", start, end]:
                made.append(bytes(data[start:end]))
            case ["array", start, end, dtype, shape]:
                made.append(np.frombuffer(data[start:end], dtype).reshape(shape))
            case ["scalar", start, end, dtype, _]:
                made.append(np.frombuffer(data[start:end], dtype)[0])
            case ["message", start, end, kind]:
                made.append(_MESSAGES[kind].FromString(bytes(data[start:end])))
            case ["path", text]:
                made.append(Path(text))
            case ["dataclass", module, kind, parts]:
                made.append(_instance(module, kind, {name: value(item) for name, item in parts.items()}))
            case ["mapping", is_frozen, pairs]:
                made.append((FrozenDict if is_frozen else dict)((value(k), value(v)) for k, v in pairs))
            case ["collection", kind, items]:
                made.append(_COLLECTIONS[kind](map(value, items)))
            case _:
                raise ValueError("unknown record")
    return value(root)


def _instance(module: str, name: str, parts: dict[str, Any]) -> object:
    """Of one of this package's dataclasses that is loaded already. Not even its constructor runs."""
    kind = vars(sys.modules[module])[name]
    if not (isinstance(kind, type) and is_dataclass(kind) and kind.__module__.startswith("prepfold.")):
        raise ValueError("not one of prepfold's values")
    instance = object.__new__(kind)
    vars(instance).update({each.name: parts[each.name] for each in fields(kind)})
    return instance
