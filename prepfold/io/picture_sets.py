"""Finding the pictures in folders, and in lists such as Rockchip's `dataset.txt`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import isfile
from pathlib import Path

from prepfold.errors import InputError
from prepfold.io.pictures import opens_as_picture
from prepfold.io.reading import PathLike, read_text

Sample = tuple[Path, ...]
"""One picture, or a file for each of the model's inputs."""


@dataclass(frozen=True)
class PictureSet:
    samples: tuple[Sample, ...] = ()
    skipped: tuple[Path, ...] = ()

    @staticmethod
    def of(paths: Iterable[PathLike]) -> "PictureSet":
        samples: list[Sample] = []
        skipped: list[Path] = []
        for path in map(Path, paths):
            if path.is_dir():
                opens = {file: opens_as_picture(file) for file in _files_under(path)}
                if not any(opens.values()):
                    raise InputError(f"{path} holds no pictures. Name a folder with PNG or JPEG files in it.")
                samples += [(file,) for file in opens if opens[file]]
                skipped += [file for file in opens if not opens[file]]
            elif not path.suffix and not path.exists():
                raise InputError(f"There is no folder {path}. Check the path.")
            else:
                samples += _listed(path) if is_picture_set(path) else [(path,)]
        return PictureSet(tuple(samples), tuple(skipped))

    @property
    def files(self) -> list[Path]:
        return [file for sample in self.samples for file in sample]

    @property
    def notes(self) -> list[str]:
        if not self.skipped:
            return []
        count, names = len(self.skipped), ", ".join(file.name for file in self.skipped[:3])
        what = "1 file that is no picture" if count == 1 else f"{count} files that are no pictures"
        return [f"Skipped {what}: {names}{', ...' * (count > 3)}."]


def is_picture_set(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".txt"


def _files_under(folder: Path) -> list[Path]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts))


def _listed(path: Path) -> Iterator[Sample]:
    """A sample on each line. Names start from the list's folder, and spaces part those of several inputs."""
    lines = [line.strip().replace("\\", "/") for line in read_text(path).splitlines()]
    if not any(lines):
        raise InputError(f"{path} lists no pictures. Write one file's name on each line.")
    for number, line in enumerate(lines, 1):
        # os.path takes a name that is too long for no file, where pathlib raises.
        whole = path.parent / line.strip('"')
        sample = (whole,) if isfile(whole) else tuple(path.parent / word for word in line.split())  # noqa: PTH113
        if missing := [file for file in sample if not isfile(file)]:  # noqa: PTH113
            raise InputError(f"Line {number} of {path} names {missing[0]}, which is no file. Paths start at the list.")
        yield from [sample] * bool(sample)
