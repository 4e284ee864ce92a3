"""Reading users' files."""

import hashlib
import io
import os
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import tomli

from prepfold.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def read_bytes(path: PathLike) -> bytes:
    with reading(path):
        return Path(path).read_bytes()


def read_text(path: PathLike) -> str:
    """Comments are often in a legacy encoding, and mean nothing to us."""
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return "\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines())  # Text copied from a page has those.


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines such as key = "text" or key = [1, 2, 3].'
        ) from error


def read_array(path: PathLike) -> npt.NDArray[Any]:
    return read_arrays(path)[0]


def read_arrays(path: PathLike) -> list[npt.NDArray[Any]]:
    """An .npy file may hold several, one after the other."""
    data = read_bytes(path)
    stream = io.BytesIO(data)
    try:
        arrays = [np.load(stream)]
        while data.startswith(np.lib.format.MAGIC_PREFIX, stream.tell()):
            arrays.append(np.load(stream))
    except (ValueError, EOFError, SyntaxError, TypeError, MemoryError, tokenize.TokenError) as error:
        raise InputError(f"{path} is not an .npy array ({error}). Save it with numpy.save.") from error
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "fiub" for array in arrays):
        raise InputError(f"{path} does not hold one array of numbers. Save it with numpy.save.")
    return arrays


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()
