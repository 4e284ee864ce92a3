"""Reading users' text files, and writing files whole or not at all."""

import io
import os
import tokenize
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import tomli

from prepfold.errors import InputError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def read_text(path: PathLike) -> str:
    """Comments are often in a legacy encoding, and mean nothing to us."""
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return "\n".join(text.splitlines())


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines such as key = "text" or key = [1, 2, 3].'
        ) from error


def read_array(path: PathLike) -> npt.NDArray[Any]:
    try:
        array = np.load(io.BytesIO(read_bytes(path)))
    except (ValueError, EOFError, SyntaxError, TypeError, MemoryError, tokenize.TokenError) as error:
        raise InputError(f"{path} is not an .npy array ({error}). Save it with numpy.save.") from error
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub":
        raise InputError(f"{path} does not hold one array of numbers. Save it with numpy.save.")
    return array


def refuse_overwriting(output: PathLike, *inputs: object) -> None:
    if Path(output).is_dir():
        raise InputError(f"The output {output} is a folder. Name a file.")
    for each in inputs:
        if isinstance(each, str | os.PathLike) and Path(output).exists() and Path(output).samefile(each):
            raise InputError(f"The output {output} is an input, which prepfold never overwrites. Name another file.")


def write_files(contents: Mapping[Path, Iterable[bytes | memoryview]]) -> None:
    """Write every file beside its destination, and only then move them all into place."""
    drafts = {path: path.parent / f".prepfold-{uuid.uuid4().hex}.tmp" for path in contents}
    try:
        for path, chunks in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafts[path].open("wb") as draft:
                draft.writelines(chunks)
        for path in contents:
            drafts[path].replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Name a file in a writable folder with free space."
        ) from error
    finally:
        for leftover in filter(Path.exists, drafts.values()):
            leftover.unlink()
