"""Numbers in text: a dump, a spreadsheet's export, a printed array, or lines from a log."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Array

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?f?|nan|inf(?:inity)?)"
_DECORATION = r"\x1b\[[\d;]*m|[\w.]*(?:\[\d+\])+\s*[:=]|\b(?:array|tensor|np\.\w+)\(|,?\s*\b(?:dtype|device|shape)=.*"
_DECIMAL_COMMA = r"[-+]?\d+,\d+(?:e[-+]?\d+)?"


@dataclass(frozen=True)
class _Line:
    number: int
    words: list[str]
    labelled: bool
    is_data: bool


def is_pasted(text: str) -> bool:
    """As opposed to the name of a file."""
    return any(line.is_data for line in _lines(text)) and not re.search(r"\.[a-df-z]\w+$", text.lower())


def read_numbers(text: str, name: str) -> Array:
    """Titles above and below are skipped. Anything else that is no number would shift all that follows it."""
    lines = _lines(text)
    for edge, inward in ((0, 1), (-1, -2)):
        while lines and _is_title(lines[edge], lines[inward % len(lines)]):
            del lines[edge]
    if not lines:
        raise InputError(f"{name} holds no numbers. Give the board's output as .npy, raw binary or text.")
    cells = re.split(r"[\s;]+", text.strip().lower())
    if "." not in text and len(cells) > 1 and _mostly([bool(re.fullmatch(_DECIMAL_COMMA, cell)) for cell in cells]):
        raise InputError(f"{name} seems to have decimal commas. Save it with points, and one number on each line.")
    if stray := next((line for line in lines if not line.is_data), None):
        word = next((word for word in stray.words if not _is_number(word)), "=")
        raise InputError(f"Line {stray.number} of {name} has {word!r} among its numbers. Keep the numbers alone.")
    words = [word for line in lines for word in line.words]
    if len(lines) > 2 and all(line.words[:-1] == [str(n)] for n, line in enumerate(lines)):  # An index on each line.
        words = words[1::2]
    return np.array([re.sub(r"(?<=[\d.])f$", "", word) for word in words], np.float64)


def _lines(text: str) -> list[_Line]:
    plain = unicodedata.normalize("NFKC", text).lower().replace("\N{MINUS SIGN}", "-")
    plain = re.split(r"(?<![a-z])\.\.\.", plain)[0]  # What follows an ellipsis comes from elsewhere in the tensor.
    plain = re.sub(rf'"\s*({_NUMBER})\s*"', r"\1", re.sub(_DECORATION, " ", plain))
    found = []
    for number, line in enumerate(plain.splitlines(), 1):
        *labels, rest = re.split("[:=]", line)
        words = re.split(r"\s*[,;]\s*|\s+", re.sub(r"[\[\](){}]", " ", rest).strip().rstrip(",; \t"))
        if words != [""]:
            found.append(_Line(number, words, bool(labels), line.count("=") < 2 and all(map(_is_number, words))))
    return found


def _is_title(line: _Line, neighbour: _Line) -> bool:
    if line.is_data:  # Such as `size: 4096`, above plain numbers.
        return line.labelled and len(line.words) == 1 and not neighbour.labelled
    return line.labelled or not _mostly([_is_number(word) and "." in word for word in line.words])


def _is_number(word: str) -> bool:
    return re.fullmatch(_NUMBER, word) is not None


def _mostly(truths: list[bool]) -> bool:
    return 2 * sum(truths) > len(truths)
