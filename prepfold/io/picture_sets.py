"""Finding the pictures in folders, and in lists such as a `dataset.txt`."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from os.path import isfile
from pathlib import Path

from prepfold.errors import InputError
from prepfold.io.pictures import is_picture_file, opens_as_picture, read_picture
from prepfold.io.reading import PathLike, read_bytes, read_text

Sample = tuple[Path, ...]
"""One picture, or a file for each of the model's inputs."""
Content = tuple[bytes, ...]
"""A digest for each file of a sample."""

_LABEL_SUFFIXES = (".txt", ".xml", ".json")


@dataclass(frozen=True)
class PictureSet:
    by_content: dict[Content, Sample] = field(default_factory=dict)
    skipped: tuple[Path, ...] = ()
    """Files that are no pictures."""
    copies: tuple[Sample, ...] = ()
    """Left out, since an earlier sample has the same content."""
    calibrated_on: tuple[Sample, ...] = ()
    """Left out by `without`."""

    @staticmethod
    def of(paths: Iterable[PathLike], is_fed: Sequence[bool] = ()) -> "PictureSet":
        """A list with a file for each of `is_fed` loses those that are not."""
        samples: list[Sample] = []
        skipped: list[Path] = []
        for path in map(Path, paths):
            if path.is_dir():
                pictures, others = _pictures_and_others(path)
                samples += [(file,) for file in pictures]
                skipped += others
            elif not path.suffix and not path.exists():
                raise _no_folder(path)
            elif is_picture_set(path):
                samples += [
                    tuple(compress(each, is_fed)) if len(each) == len(is_fed) else each for each in _listed(path)
                ]
            else:
                samples.append((path,))
        by_content: dict[Content, Sample] = {}
        copies = []
        for sample in samples:
            content = tuple(map(_digest, sample))
            if content in by_content:
                copies.append(sample)
            else:
                by_content[content] = sample
        return PictureSet(by_content, tuple(skipped), tuple(copies))

    def without(self, calibration: "PictureSet") -> "PictureSet":
        """The samples whose content is not in that set. There may be none."""
        kept = {content: each for content, each in self.by_content.items() if content not in calibration.by_content}
        shared = [each for content, each in self.by_content.items() if content not in kept]
        return replace(self, by_content=kept, calibrated_on=(*self.calibrated_on, *shared))

    @property
    def samples(self) -> tuple[Sample, ...]:
        return tuple(self.by_content.values())

    @property
    def files(self) -> list[Path]:
        return [file for sample in self.samples for file in sample]

    @property
    def notes(self) -> list[str]:
        copies, shared = ([sample[0] for sample in each] for each in (self.copies, self.calibrated_on))
        kinds = [
            (self.skipped, "file that is no picture", "files that are no pictures"),
            (copies, "copy of another picture", "copies of other pictures"),
            (shared, "picture that is also for calibration", "pictures that are also for calibration"),
        ]
        return [
            f"Skipped {len(files)} {one if len(files) == 1 else many}: {_some_names(files)}."
            for files, one, many in kinds
            if files
        ]


def files_of(path: Path) -> list[Path]:
    """All that `PictureSet.of` would look at, without opening any."""
    if path.is_dir():
        return sorted(files_under(path))
    if not path.suffix and not path.exists():
        raise _no_folder(path)
    return [path, *(file for sample in _listed(path) for file in sample)] if is_picture_set(path) else [path]


def _no_folder(path: Path) -> InputError:
    return InputError(f"There is no folder {path}. Check the path.")


def is_picture_set(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".txt"


def _digest(file: Path) -> bytes:
    """Of a picture's pixels, since a copy may have other metadata or be in another format."""
    if not is_picture_file(file):
        return hashlib.sha256(read_bytes(file)).digest()
    pixels = read_picture(file)
    return hashlib.sha256(str(pixels.shape).encode() + pixels.tobytes()).digest()


def _some_names(files: Sequence[Path]) -> str:
    names = [file.name for file in files[:3]]
    if len(files) > 3:
        names.append("...")
    return ", ".join(names)


def _pictures_and_others(folder: Path) -> tuple[list[Path], list[Path]]:
    pictures, others = [], []
    for file in sorted(files_under(folder)):
        if opens_as_picture(file):
            pictures.append(file)
        elif is_picture_file(file):
            raise InputError(f"{file} is named as a picture, but does not open as one. Replace it or remove it.")
        else:
            others.append(file)
    if not pictures:
        raise InputError(f"{folder} holds no pictures. Name a folder with PNG or JPEG files in it.")
    strays = _without_labels(others, pictures)
    if len(strays) > len(pictures):
        raise InputError(
            f"Most files in {folder} are no pictures: only {len(pictures)} of {len(pictures) + len(others)} are, and "
            f"not {_some_names(strays)}. Save those as PNG or JPEG, or name a folder or a .txt list of the pictures."
        )
    return pictures, others


def _without_labels(others: Sequence[Path], pictures: Sequence[Path]) -> list[Path]:
    """A label is named after its picture, in any folder. Each picture may have one more, as `gt_1.txt` for `1.jpg`."""
    names = {name for picture in pictures for name in (picture.stem, picture.name)}
    unmatched = [file for file in others if file.stem not in names]
    texts = [file for file in unmatched if file.suffix.lower() in _LABEL_SUFFIXES]
    labels = set(texts[: len(pictures)])
    return [file for file in unmatched if file not in labels]


def files_under(root: Path) -> Iterator[Path]:
    """Through links too, and each folder once. Hidden names are passed over."""
    folders, seen = deque([root]), set()
    while folders:
        folder = folders.popleft()
        real = folder.resolve()
        if real in seen:
            continue
        seen.add(real)
        try:
            for path in sorted(each for each in folder.iterdir() if not each.name.startswith(".")):
                if path.is_file():
                    yield path
                elif not path.exists():
                    raise InputError(f"{path} is a link to {path.readlink()}, which is missing. Mend it or remove it.")
                elif path.is_dir() and not path.is_symlink():
                    folders.appendleft(path)  # Ahead of the links, so that a folder goes by its own name.
                elif path.is_dir() and path.resolve() not in (*real.parents, *root.resolve().parents):
                    folders.append(path)  # A link upwards is a cycle, and would bring in the folder's neighbours.
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error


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
        if sample:
            yield sample
