"""Filling the templates of C. A name reaches code only as a literal of plain ASCII, and never a comment."""

import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.preprocess.geometry import Fit

_TEMPLATES = Path(__file__).with_name("templates")
LIBRARY = Path(__file__).with_name("library")
"""The static sources in C."""
SIGNATURE = "Written by prepfold"
"""Near the top of every file, by which one that an earlier run left is known."""


def rendered(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # Only runners need it.

    environment = Environment(
        loader=FileSystemLoader([_TEMPLATES, LIBRARY]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(c=c_string, c_float=c_float, c_fit=_c_fit, c_length=lambda text: len(_bytes(text)))
    return environment.get_template(template).render(signature=SIGNATURE, **values)


def c_string(text: str) -> str:
    """UTF-8. Octal escapes end after three digits, as hexadecimal ones do not; and `?` could start a trigraph."""
    data = _bytes(text)
    return '"' + re.sub(rb"[^\w ./:,()\[\]+-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def c_float(value: float) -> str:
    if not np.isfinite(number := np.float32(value)):
        return "NAN" if np.isnan(number) else "INFINITY" if number > 0 else "(-INFINITY)"
    return f"({number!s}f)" if np.signbit(number) else f"{number!s}f"


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _c_fit(rule: Fit) -> str:
    """As a `prepfold_fit_rule`."""
    side, size = (rule.resize, (0, 0)) if isinstance(rule.resize, int) else (0, rule.resize or (0, 0))
    position = "PREPFOLD_ANCHOR" if rule.anchor else f"PREPFOLD_CENTRE_{rule.centering}"
    fields = f"PREPFOLD_FIT_{rule.mode}", f"PREPFOLD_ROUND_{rule.rounding}", side, *size, position
    return "{" + ", ".join(map(str, (*fields, *(rule.anchor or (0, 0))))).upper() + "}"


def c_prefix(stem: str) -> str:
    """For a model's identifiers, so that several can be in one program."""
    words = re.findall("[a-z0-9]+", stem.lower())
    if not words or not words[0][0].isalpha():
        words.insert(0, "model")
    if not stem.isascii():  # Names in another script would otherwise all come to the same.
        words.append(f"{zlib.crc32(c_string(stem).encode()):08x}")
    return "_".join(words)
