"""Label files that have a line for each picture, and the names of classes."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from prepfold.errors import InputError
from prepfold.io.reading import read_text

_LINE = re.compile(r"""["']?(?P<name>.+?\.[A-Za-z0-9]{3,4})["']?(?:[\t,;]|\s+|$)(?P<rest>.*)""")
_LINE_BY_STEM = re.compile(r"(?P<name>[^\s,;]+)(?:[\t,;]|\s+|$)(?P<rest>.*)")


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
        match = _LINE.fullmatch(line.lstrip()) or _LINE_BY_STEM.fullmatch(line.lstrip())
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
    if path.is_dir():
        return _by_folder(path, pictures, count, names)
    found = {}
    for picture, (rest, place) in lines_by_picture(path, pictures).items():
        whole = rest.strip().strip("\"'")
        words = [whole] if whole in names else re.findall(r"[^\s,;\"']+", whole)
        found[picture] = [_number(word, count, names, place) for word in words]
    return found


def _by_folder(root: Path, pictures: Sequence[Path], count: int, names: Sequence[str]) -> dict[Path, list[int]]:
    folders = sorted(each.name for each in root.iterdir() if each.is_dir() and not each.name.startswith("."))
    is_spelt_out = all(each in names for each in folders) or all(each.isdecimal() for each in folders)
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
            found[picture] = [_number(folder, count, names if is_spelt_out else folders, f"A folder of {root}")]
    return found


def _number(word: str, count: int, names: Sequence[str], place: str) -> int:
    if word in names:
        return names.index(word)
    if not re.fullmatch(r"\d+(\.0*)?", word) or float(word) >= count:
        raise InputError(f"{place} names the class {word!r}, but the model's are 0 to {count - 1}. Correct it.")
    return int(float(word))


def class_name(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"class {number}"
