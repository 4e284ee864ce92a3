"""Option values as people type them: as text on a command line, or as TOML or Python values."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from prepfold.errors import InputError, unknown_name

Parser = Callable[[str, Any], Any]
"""Takes the flag's name, for messages, and the value."""

_FLOAT32_MAX = 3.4e38
_LONGEST_SIDE = 16384
_LONGEST_WAIT = 10**6
_TRUTHS = {"true": 1, "false": 0}


def numbers(flag: str, value: Any) -> tuple[float, ...]:
    """`1,2,3`, `[1, 2, 3]`, `1 2 3`, `1/255`, a number or a sequence of them."""
    text = " ".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    words = re.findall(r"[^\s,;\[\](){}]+", re.sub(r"\s*/\s*", "/", text))
    try:
        found = tuple(_quotient(word) for word in words)
    except (ValueError, ZeroDivisionError):
        found = ()
    if not found or not all(abs(number) < _FLOAT32_MAX for number in found):
        raise InputError(f"{flag} needs finite numbers, such as 0.5 or 104,117,123; it got {text!r}.")
    return found


def _quotient(word: str) -> float:
    above, _, below = word.partition("/")
    return float(above) / float(below or 1)


def divisors(flag: str, value: Any) -> tuple[float, ...]:
    found = numbers(flag, value)
    if min(map(abs, found)) < 1 / _FLOAT32_MAX:
        raise InputError(f"{flag} cannot be 0, since pixels are divided by it. Use 1 for no scaling.")
    return found


def divisor(flag: str, value: Any) -> float:
    found = divisors(flag, value)
    if len(found) != 1:
        raise InputError(f"{flag} takes one number, such as 255. Put values for each channel in --std.")
    return found[0]


def number(flag: str, value: Any) -> float:
    found = numbers(flag, value)
    if len(found) != 1:
        raise InputError(f"{flag} takes one number, with a point and no comma; it got {value!r}.")
    return found[0]


def positive(flag: str, value: Any) -> float:
    if (found := number(flag, value)) <= 0:
        raise InputError(f"{flag} must be more than 0; it is {value}.")
    return found


def seconds(flag: str, value: Any) -> float:
    found = numbers(flag, value)
    if len(found) != 1 or not 0 < found[0] <= _LONGEST_WAIT:
        raise InputError(f"{flag} takes one positive number of seconds, up to {_LONGEST_WAIT:,}.")
    return found[0]


def quantization(flag: str, value: Any) -> tuple[float, int]:
    found = numbers(flag, value)
    if len(found) != 2 or found[0] <= 0 or not found[1].is_integer():
        raise InputError(f"{flag} takes SCALE,ZERO_POINT: a positive number and an integer, such as 1,-128.")
    return found[0], int(found[1])


def lengths(flag: str, value: Any) -> tuple[int, ...]:
    """`1,3,256,256` or `1x3x256x256`."""
    found = numbers(flag, re.sub(r"[xX*\N{MULTIPLICATION SIGN}]", ",", value) if isinstance(value, str) else value)
    if not all(number.is_integer() and 0 < number < 2**31 for number in found):
        raise InputError(f"{flag} needs positive whole numbers, such as 1,3,256,256; it got {value!r}.")
    return tuple(map(int, found))


def size(flag: str, value: Any) -> tuple[int, int]:
    found = lengths(flag, value)
    if len(found) != 2 or max(found) > _LONGEST_SIDE:
        raise InputError(f"{flag} takes WIDTHxHEIGHT, each at most {_LONGEST_SIDE}, such as 1920x1080.")
    return found[0], found[1]


def resizing(flag: str, value: Any) -> int | tuple[int, int]:
    found = lengths(flag, value)
    if len(found) > 2 or max(found) > _LONGEST_SIDE:
        raise InputError(f"{flag} takes the shorter side or WIDTHxHEIGHT, at most {_LONGEST_SIDE}, such as 256.")
    return found[0] if len(found) == 1 else (found[0], found[1])


def anchor(flag: str, value: Any) -> tuple[int, int] | None:
    named = {"center": None, "centre": None, "top-left": (0, 0)}
    if isinstance(value, str) and not re.search(r"\d", value):
        return named[choice(named)(flag, value)]
    found = numbers(flag, value)
    if len(found) != 2 or not all(number.is_integer() for number in found):
        raise InputError(f"{flag} takes center, top-left, or whole numbers X,Y.")
    return int(found[0]), int(found[1])


def shapes(flag: str, value: Any) -> dict[str, list[tuple[int, ...]]]:
    """Shapes by input name; "" stands for the input that is meant."""
    if isinstance(value, dict):
        return {name: shapes(flag, each)[""] for name, each in value.items()}
    if isinstance(value, list | tuple) and all(isinstance(item, str | list | tuple) for item in value):
        found: dict[str, list[tuple[int, ...]]] = {}
        for name, some in (pair for item in value for pair in shapes(flag, item).items()):
            found.setdefault(name, []).extend(some)
        return found
    name, _, shape = value.rpartition(":") if isinstance(value, str) else ("", "", value)
    return {name: [lengths(flag, shape)]}


def constants(flag: str, value: Any) -> dict[str, tuple[float, ...] | str]:
    """`NAME=VALUE`, a list of those, or a table. A value is numbers, true or false, or the path of an array."""
    given = value if isinstance(value, dict) else dict(each.rpartition("=")[::2] for each in names(flag, value))
    if "" in given:
        raise InputError(f"{flag} takes NAME=VALUE, such as ratio=0.25.")
    found: dict[str, tuple[float, ...] | str] = {}
    for name, each in given.items():
        word = str(each).strip().lower()
        found[name.strip()] = str(each) if word.endswith(".npy") else numbers(flag, _TRUTHS.get(word, each))
    return found


@dataclass(frozen=True)
class Choice:
    known: tuple[str, ...]

    def __call__(self, flag: str, value: Any) -> str:
        word = unicodedata.normalize("NFKC", str(value)).strip().lower()
        if (word := _SPELLINGS.get(word, word) if word not in self.known else word) not in self.known:
            raise unknown_name(f"{flag} value", value, self.known)
        return word


def choice(known: Iterable[str]) -> Parser:
    return Choice(tuple(known))


_SPELLINGS = {"grey": "gray", "fp16": "float16", "fp32": "float32", "float16": "fp16"}


def listed(given: Any) -> list[Any]:
    """One thing, or a list of them."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def names(flag: str, value: Any) -> tuple[str, ...]:
    found = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in found):
        raise InputError(f"{flag} takes a name or a list of names, in quotes; it got {value!r}.")
    return found


def file(flag: str, value: Any) -> str | None:
    """An empty name takes back one that a recipe or a table above has given."""
    if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
        raise InputError(f"{flag} takes a path, in quotes; it got {value!r}.")
    return os.fspath(value) or None


def files(flag: str, value: Any) -> tuple[str, ...]:
    return tuple(filter(None, (file(flag, each) for each in listed(value))))


def cut(flag: str, value: Any) -> tuple[str, ...]:
    given = names(flag, value)
    words = [name.strip().lower() for name in given]
    if not all(word.strip(",") for word in words):
        raise InputError(f"{flag} takes none, auto, or tensors' names joined by commas.")
    if words == ["none"]:
        return ()
    return ("auto",) if words == ["auto"] else given


def paths(flag: str, value: Any) -> tuple[str, ...]:
    """Names or files. Names may be joined by commas."""
    given = map(str, value if isinstance(value, list | tuple) else [value])
    return tuple(part for each in given for part in ([each] if each.endswith(".toml") else each.split(",")))


def assignments(flag: str, value: Any) -> dict[str, str]:
    """`[NAME:]WORD`, a list of those, or a table."""
    if isinstance(value, dict):
        return {name: str(word) for name, word in value.items()}
    return {name: word.strip().lower() for name, _, word in (each.rpartition(":") for each in names(flag, value))}


def switch(flag: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{flag} is true or false, without quotes; it got {value!r}.")
    return value


def fraction(flag: str, value: Any) -> float:
    found = numbers(flag, str(value).removesuffix("%"))
    share = found[0] / 100 if str(value).endswith("%") else found[0]
    if len(found) != 1 or not 0 <= share <= 1:
        raise InputError(f"{flag} takes one number from 0 to 1, such as 0.9; it got {value}.")
    return share
