"""Filling the templates of C. A name reaches code only as a literal of plain ASCII, and never a comment."""

import re
import zlib
from pathlib import Path
from typing import Any

_TEMPLATES = Path(__file__).with_name("templates")
SIGNATURE = "Written by prepfold"
"""Near the top of every file, by which one that an earlier run left is known."""


def rendered(template: str, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # Only runners need it.

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["c"] = c_string
    return environment.get_template(template).render(signature=SIGNATURE, **values)


def c_string(text: str) -> str:
    """UTF-8. Octal escapes end after three digits, as hexadecimal ones do not; and `?` could start a trigraph."""
    data = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb"[^\w ./:,()\[\]+-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def c_prefix(stem: str) -> str:
    """For a model's identifiers, so that several can be in one program."""
    words = re.findall("[a-z0-9]+", stem.lower())
    if not words or not words[0][0].isalpha():
        words.insert(0, "model")
    if not stem.isascii():  # Names in another script would otherwise all come to the same.
        words.append(f"{zlib.crc32(c_string(stem).encode()):08x}")
    return "_".join(words)
