"""Digests of values, which are equal on any machine where the values are."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path, PurePath

import numpy as np
import onnx
import onnxruntime
import PIL
from google.protobuf.message import Message

from prepfold.frozen import FrozenDict
from prepfold.io.reading import reading, sha256_of


def digest(value: object) -> str:
    """A `Path` counts by its name and content, wherever it lies. Fields with `compare=False` do not count."""
    hashed = hashlib.sha256()
    for part in _parts(value):
        hashed.update(b"%d:" % len(part))
        hashed.update(part)
    return hashed.hexdigest()


@cache
def own_versions() -> dict[str, str]:
    """Two commits may have one version number, so the package's files count too."""
    root = Path(__file__).parents[1]
    files = sorted(path for path in root.rglob("*.*") if "__pycache__" not in path.parts and path.is_file())
    versions = {"prepfold": f"{version('prepfold')}+{digest(files)[:12]}"}
    return versions | {each.__name__: each.__version__ for each in (np, onnx, onnxruntime, PIL)}


def _parts(value: object) -> Iterator[bytes | memoryview]:
    if value is None or isinstance(value, str | int | float):
        yield ascii(value).encode()
        return
    yield type(value).__name__.encode()
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype.name}{value.shape}".encode()
        yield np.ravel(value).view(np.uint8).data
    elif isinstance(value, Message):
        yield value.SerializeToString(deterministic=True)
    elif isinstance(value, Path):
        with reading(value):
            yield from _parts((value.name, sha256_of(value)))
    elif isinstance(value, PurePath | re.Pattern):
        yield ascii(value).encode()
    else:
        items = _items(value)
        yield b"%d" % len(items)
        for item in items:
            yield from _parts(item)


def _items(value: object) -> list[object]:
    if is_dataclass(value):
        return [getattr(value, each.name) for each in fields(value) if each.compare]
    if isinstance(value, FrozenDict):  # Options, which may be given in any order.
        return [(key, value[key]) for key in sorted(value, key=repr)]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, AbstractSet):
        return sorted(value)
    if isinstance(value, list | tuple):
        return list(value)
    raise TypeError(f"{type(value).__name__} has no digest")
