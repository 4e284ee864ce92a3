"""Reading users' text files, and writing files whole or not at all."""

import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli

from prepfold.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines such as key = "text" or key = [1, 2, 3].'
        ) from error


def unreadable(path: PathLike, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.")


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
