"""The files that one run leaves. prepfold replaces or deletes only what prepfold wrote.

Beside each output lies a manifest, `.NAME.prepfold`, with the hash of every file that was written with it.
"""

import glob
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from prepfold.errors import InputError
from prepfold.io.reading import PathLike, sha256_of
from prepfold.io.writing import Content, Files, existing_folder, replace_together, writing

_SUFFIX = ".prepfold"


@dataclass(frozen=True)
class Manifest:
    output: Path
    hashes: Mapping[Path, str] = field(default_factory=dict)
    is_build: bool = False
    """Its files make a compiled model again, so no other run may take one while that model exists."""
    provenance: object = None

    @staticmethod
    def of(output: Path) -> "Manifest":
        """Empty if it is missing or damaged: then nothing is known to be prepfold's."""
        output = _absolute(output)
        try:
            stored = json.loads(manifest_path(output).read_bytes())
            hashes = {output.parent / name: digest for name, digest in stored["sha256"].items()}
            inside = {path: digest for path, digest in hashes.items() if _absolute(path).is_relative_to(output.parent)}
            return Manifest(output, inside, stored["build"], stored.get("provenance"))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return Manifest(output)

    def lists(self, path: Path) -> bool:
        """As it is now. A build's own script makes its model again, with other bytes."""
        if self.is_build and path == self.output:
            return True
        return path in self.hashes and self.hashes[path] == sha256_of(path)

    @property
    def by_name(self) -> dict[str, str]:
        """The hashes, by the paths from the output's folder."""
        return {path.relative_to(self.output.parent).as_posix(): digest for path, digest in self.hashes.items()}

    @property
    def is_intact(self) -> bool:
        return all(path.is_file() and sha256_of(path) == digest for path, digest in self.hashes.items())

    def to_bytes(self) -> bytes:
        stored = {"format": 1, "build": self.is_build, "sha256": self.by_name}
        return json.dumps(stored | ({"provenance": self.provenance} if self.provenance else {}), indent=1).encode()


def manifest_path(output: Path) -> Path:
    return output.with_name(f".{output.name}{_SUFFIX}")


class Outputs:
    """An output, and the files that go with it. Claim them before the work, so that a refusal costs no time."""

    def __init__(self, output: PathLike, inputs: Iterable[object] = (), is_build: bool = False) -> None:
        """Inputs that are no paths are passed over."""
        self._output, self._is_build = _absolute(output), is_build
        if not self._output.name:
            raise InputError(f"The output {output} has no name. Name a file or a folder below it.")
        self._inputs = {os.path.realpath(each) for each in inputs if isinstance(each, str | os.PathLike)}
        self._claimed: dict[Path, Path] = {}
        self.provenance: object = None
        """What made the files that `write` is given, for the manifest."""
        with writing(Path(output)):
            self._manifest, self._others = Manifest.of(self._output), list(self._neighbours())
            self.earlier = [path for path in self._manifest.hashes if path.is_file() and not self._is_taken(path)]
            _try_folder(existing_folder(manifest_path(self._output)))
        self.claim(Path(output).parent / path.relative_to(self._output.parent) for path in self.earlier)

    def claim(self, paths: Iterable[Path]) -> None:
        """Each will be written or, if an earlier run left it, removed."""
        folders, foreign = {}, []
        for path in paths:
            with writing(path):
                folders[existing_folder(path)] = self._claimed[_absolute(path)] = path
                if path.exists() and not self._may_replace(path):
                    foreign.append(path)
        if foreign:
            more = f" and {len(foreign) - 5} more" if len(foreign) > 5 else ""
            raise InputError(
                f"The output would replace {', '.join(map(str, foreign[:5]))}{more}, which prepfold has no record "
                "of writing, or which changed since. Move or delete that, or name another output."
            )
        for folder, path in folders.items():
            with writing(path):
                _try_folder(folder)

    def claim_folder(self, folder: Path) -> None:
        """All that it holds, since some vendors' tools read every file in it."""
        with writing(folder):
            _try_folder(existing_folder(folder / "file"))
            held = sorted(folder.iterdir()) if folder.exists() else []
        self.claim(held)

    def write(self, files: Files) -> None:
        """All files change together. Claimed ones that are not among them are removed."""
        self._replace(files, list(self._claimed.values()), {}, self.provenance)

    def add(self, files: Files, instead_of: Collection[Path]) -> None:
        """The earlier run's other files stay."""
        replaced = set(map(_absolute, instead_of))
        kept = {path: digest for path, digest in self._manifest.hashes.items() if path not in replaced}
        self._replace(files, instead_of, kept, self._manifest.provenance)

    def _replace(self, files: Files, old: Collection[Path], hashes: dict[Path, str], provenance: object) -> None:
        self.claim(dict.fromkeys([*files, *old]))  # Much time may have passed.

        def hashed(path: Path) -> Content:
            digest = hashlib.sha256()
            for chunk in files[path]:
                digest.update(chunk)
                yield chunk
            hashes[_absolute(path)] = digest.hexdigest()

        def manifest() -> Content:
            yield Manifest(self._output, dict(sorted(hashes.items())), self._is_build, provenance).to_bytes()

        output_first = sorted(files, key=lambda path: _absolute(path) != self._output)
        contents = {path: hashed(path) for path in output_first} | {manifest_path(self._output): manifest()}
        written = set(map(_absolute, files))
        replace_together(contents, [path for path in map(_absolute, old) if path not in written])

    def _may_replace(self, given: Path) -> bool:
        path = _absolute(given)
        if not path.is_file():
            raise InputError(f"The output would replace {given}, which is a folder or a device. Name another output.")
        if os.path.realpath(path) in self._inputs:
            raise InputError(f"The output would replace {given}, which is an input. Name another output.")
        owners = [each for each in self._others if each.lists(path)]
        for owner in owners:
            if owner.is_build and owner.output.exists():
                raise InputError(
                    f"The output would replace {given}, which belongs to the build {owner.output.name}. "
                    "Name an output that differs from it before the suffix, or delete that build's model."
                )
        is_placeholder = path == self._output and path.stat().st_size == 0  # As `mktemp` makes one.
        return is_placeholder or bool(owners) or self._manifest.lists(path)

    def _is_taken(self, path: Path) -> bool:
        return any(each.lists(path) for each in self._others) and not self._manifest.lists(path)

    def _neighbours(self) -> Iterator[Manifest]:
        """Of the outputs that may share files with this one: those are all named after its stem."""
        stem = glob.escape(self._output.name.partition(".")[0])
        for path in self._output.parent.glob(f".{stem}.*{_SUFFIX[1:]}"):
            if path != manifest_path(self._output) and (name := path.name[1 : -len(_SUFFIX)]):
                yield Manifest.of(path.with_name(name))


def write_output(path: PathLike, data: bytes, inputs: Iterable[object] = ()) -> None:
    """For a run that leaves one file."""
    Outputs(path, inputs).write({Path(path): [data]})


def _absolute(path: PathLike) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, since `resolve` would follow a link out of the folder.


def _try_folder(folder: Path) -> None:
    tempfile.TemporaryFile(dir=folder).close()
