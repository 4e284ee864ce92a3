"""The cache's folder. An entry is a zip file, which checks itself and arrives by a rename, so readers need no lock.

The usual libraries for this unpickle what they read, and keep an SQLite index, which a network folder cannot share.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np
from filelock import FileLock

from prepfold.caching.keys import digest, own_versions
from prepfold.caching.packing import Packer, unpacked
from prepfold.errors import InputError
from prepfold.io.reading import PathLike
from prepfold.io.writing import writing
from prepfold.options import values

T = TypeVar("T")

FOLDER_VARIABLE, SIZE_VARIABLE = "PREPFOLD_CACHE", "PREPFOLD_CACHE_GB"
_USUAL_GB = 10
_ENTRIES = f"*/{'[0-9a-f]' * 64}*.entry"
"""Drafts too. Nothing else in the folder is ever deleted."""
_FILES = "files/"


@dataclass(frozen=True)
class Cache:
    folder: Path | None = None
    """Without one, nothing is kept."""
    limit: float = 0
    """In bytes."""

    @staticmethod
    def at(given: PathLike | None) -> "Cache":
        """By default the folder that the environment names, or else the user's own."""
        given = given or os.environ.get(FOLDER_VARIABLE)
        if str(given).lower() == "none" and given:
            return Cache()
        limit = 1e9 * values.positive(SIZE_VARIABLE, os.environ.get(SIZE_VARIABLE) or _USUAL_GB)
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "prepfold", "builds")
        folder = Path(given or usual).expanduser().absolute()
        try:
            folder.mkdir(0o777 if given else 0o700, parents=True, exist_ok=True)  # It holds models and pictures.
            TemporaryFile(dir=folder).close()
        except OSError as error:
            if given:
                raise InputError(f"Cannot keep a cache in {given}: {error.strerror}. Name another, or none.") from error
            return Cache()
        return Cache(folder, limit)

    def key(self, kind: str, *dependencies: object) -> str:
        return f"{kind}/{digest((own_versions(), dependencies))}" if self.folder else ""

    def remembered(self, kind: str, dependencies: object, work: Callable[[], T]) -> T:
        key = self.key(kind, dependencies)
        result: T | None = self.get(key)
        if result is None:
            self.put(key, result := work())
        return result

    def get(self, key: str, files_into: Path | None = None) -> Any:
        """None if the entry is missing or damaged."""
        if not (self.folder and key):
            return None
        path = self.folder / f"{key}.entry"
        try:
            with ZipFile(path) as entry:
                stored_key, root, records = json.loads(entry.read("value.json"))
                if stored_key != key:
                    return None
                data = np.frombuffer(entry.read("data"), np.uint8).copy().data  # Writable, as the arrays were.
                for member in entry.infolist():
                    if files_into and member.filename.startswith(_FILES):
                        member.filename = member.filename.removeprefix(_FILES)
                        entry.extract(member, files_into)
            value = unpacked(root, records, data)
        except Exception:  # Damage shows in any number of ways, and all have one cure.
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, key: str, value: object, files: Mapping[str, Path] | None = None) -> None:
        """A full disk costs only the entry."""
        if not (self.folder and key):
            return
        packer, draft = Packer(), self.folder / f"{key}.{uuid.uuid4().hex}.entry"
        text = json.dumps([key, packer.add(value), packer.records])
        try:
            with suppress(OSError):
                draft.parent.mkdir(exist_ok=True)
                with ZipFile(draft, "w") as entry:
                    entry.writestr("value.json", text)
                    with entry.open("data", "w", force_zip64=True) as data:
                        data.writelines(packer.chunks)
                    for name, path in (files or {}).items():
                        with path.open("rb") as file, entry.open(_FILES + name, "w", force_zip64=True) as member:
                            shutil.copyfileobj(file, member, 2**20)
                if draft.stat().st_size <= self.limit:
                    draft.replace(self.folder / f"{key}.entry")
        finally:
            with suppress(OSError):
                draft.unlink()
        self._trim(self.folder)

    @contextmanager
    def locked(self, path: PathLike) -> Iterator[None]:
        """Among all that use this cache, for an output. The lock ends with its process, however that ends."""
        with ExitStack() as held:
            if self.folder:
                lock = self.folder / "locks" / f"{digest(os.path.realpath(path))}.lock"
                with writing(lock):
                    held.enter_context(FileLock(lock, mode=0o666))
            yield

    def _trim(self, folder: Path) -> None:
        """What was used longest ago goes first."""
        found = []
        for path in folder.glob(_ENTRIES):
            with suppress(OSError):  # Another process may be trimming too.
                found.append((path.stat(), path))
        room = self.limit
        for status, path in sorted(found, key=lambda each: -each[0].st_mtime_ns):
            room -= status.st_size
            if room < 0:
                with suppress(OSError):
                    path.unlink()
