"""Label files that have a line for each picture, and the names of classes."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from prepfold.errors import InputError
from prepfold.io.reading import read_text

_BY_NAME = r"""["']?(?P<name>[^\t]+?\.[A-Za-z0-9]{3,4})["']?(?:[\t,;]|\s+|$)(?P<rest>.*)"""
_BY_STEM = r"""["']?(?P<name>[^\s,;"']+)["']?(?:[\t,;]|\s+|$)(?P<rest>.*)"""
_LINES = [re.compile(each) for each in (_BY_NAME, rf"\d+[\t,;]{_BY_NAME}", _BY_STEM)]
"""The second has a table's index in front."""


class PictureNames:
    """Finds a picture by as much of its path as a label file gives, with or without the suffix."""

    def __init__(self, pictures: Sequence[Path]) -> None:
        self._by_name: dict[str, list[Path]] = {}
        for picture in pictures:
            for name in {picture.name, picture.stem}:
                self._by_name.setdefault(name, []).append(picture)

    def find(self, name: str) -> Path | None:
        *folders, last = PurePosixPath(name.replace("\\", "/")).parts or ("",)
        found = self._by_name.get(last, [])
        for depth, folder in enumerate(reversed(folders), 2):
            if len(found) > 1:
                found = [each for each in found if each.absolute().parts[-depth:][0] == folder]
        if len(found) > 1:
            raise InputError(f"The label for {name} fits both {found[0]} and {found[1]}. Name it with its folder.")
        return found[0] if found else None


def lines_by_picture(path: Path, pictures: Sequence[Path]) -> dict[Path, tuple[str, str]]:
    """What follows each picture's name, and the line's place for messages. A heading names no picture."""
    names, found = PictureNames(pictures), dict[Path, tuple[str, str]]()
    for number, line in enumerate(read_text(path).splitlines(), 1):
        matches = filter(None, (form.fullmatch(line.lstrip()) for form in _LINES))
        match = next((each for each in matches if names.find(each["name"])), None)
        if match and (picture := names.find(match["name"])):
            if picture in found and found[picture][0] != match["rest"]:
                raise InputError(f"Line {number} of {path} gives {picture.name} a second, other label. Keep one.")
            found[picture] = match["rest"], f"Line {number} of {path}"
    return found


def files_by_picture(folder: Path, pictures: Sequence[Path], suffixes: Sequence[str]) -> dict[Path, Path]:
    """The files at any depth that are named as a picture is."""
    names, found = PictureNames(pictures), dict[Path, Path]()
    for file in sorted(folder.rglob("[!.]*")):
        if file.suffix.lower() in suffixes and (picture := names.find(str(file.relative_to(folder).with_suffix("")))):
            if picture in found:
                raise InputError(f"Both {found[picture]} and {file} label {picture.name}. Name one's folder.")
            if file.resolve() != picture.resolve():
                found[picture] = file
    return found


def class_labels(path: Path, pictures: Sequence[Path], count: int, names: Sequence[str]) -> dict[Path, list[int]]:
    """From folders by class, or from a list of pictures with their classes' numbers or names."""
    if names and len(names) != count:
        raise InputError(f"There are {len(names)} names for the model's {count} classes. Give --names one for each.")
    names = folded(names)
    if path.is_dir():
        return _by_folder(path, pictures, count, names)
    found = {}
    for picture, (rest, place) in lines_by_picture(path, pictures).items():
        fields = folded([rest]) if folded([rest])[0] in names else folded(re.split(r"[\t,;]", rest))
        words = [word for field in fields for word in ([field] if field in names else field.split())]
        found[picture] = [_number(word, count, names, place) for word in words]
    return found


def column_classes(path: Path, count: int, names: Sequence[str]) -> list[int]:
    """For a table with a column for each class: by its heading, if that has the model's names."""
    heading, known = folded(re.split(r"[\t,;]", read_text(path).partition("\n")[0]))[-count:], folded(names)
    return list(map(known.index, heading)) if sorted(heading) == sorted(known) else list(range(count))


def folded(names: Iterable[str]) -> list[str]:
    """Without what differs between two people's spellings of a class."""
    return [str(each).strip().strip("\"'").casefold().replace("_", " ") for each in names]


def _by_folder(root: Path, pictures: Sequence[Path], count: int, names: Sequence[str]) -> dict[Path, list[int]]:
    folders = sorted(each.name for each in root.iterdir() if each.is_dir() and not each.name.startswith("."))
    is_spelt_out = set(folded(folders)) <= set(names) or all(each.isdecimal() for each in folders)
    if not is_spelt_out and (strangers := set(folded(folders)) - set(names)) != set(folded(folders)):
        raise InputError(f"The folder {min(strangers)!r} of {root} is none of the model's classes. Rename it.")
    if not is_spelt_out and len(folders) != count:
        raise InputError(
            f"{root} has {len(folders)} folders and the model {count} classes, so their order does not give the "
            "numbers. Name each folder by its class's number, or give a list with a picture and a number on each line."
        )
    by_number = [str(number) for number in range(count)]
    if not names and sorted(by_number) == folders != by_number:
        raise InputError(
            f"The folders of {root} may be the classes' numbers, or be sorted as text, where 10 comes before 2. "
            "Give a list with a picture and a number on each line, or pad the names with zeros."
        )
    found = {}
    for picture in pictures:
        if picture.absolute().parent.is_relative_to(root.absolute()) and picture.absolute().parent != root.absolute():
            folder = picture.absolute().relative_to(root.absolute()).parts[0]
            found[picture] = [
                _number(folded([folder])[0], count, names if is_spelt_out else folded(folders), str(root))
            ]
    return found


def _number(word: str, count: int, names: Sequence[str], place: str) -> int:
    if word in names:
        return names.index(word)
    if not re.fullmatch(r"\d+(\.0*)?", word) or float(word) >= count:
        raise InputError(f"{place} names the class {word!r}, but the model's are 0 to {count - 1}. Correct it.")
    return int(float(word))


def class_name(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"class {number}"
