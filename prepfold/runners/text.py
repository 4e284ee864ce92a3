"""Filling templates. A name reaches code only as a literal of plain ASCII, and never a comment."""

import re
import zlib
from pathlib import Path
from typing import Any

TEMPLATES = Path(__file__).with_name("templates")
SIGNATURE = "Written by prepfold"
"""Near the top of every file, by which one that an earlier run left is known."""
C_TYPES = {"float32": "float", "float64": "double", "bool": "_Bool"} | {
    f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


def rendered(template: Path, **values: Any) -> str:
    from jinja2 import Environment, StrictUndefined  # Only runners need it.

    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"py": ascii, "c": c_string}
    return environment.from_string(template.read_text("utf-8")).render(signature=SIGNATURE, c_types=C_TYPES, **values)


def c_string(text: str) -> str:
    """UTF-8. Octal escapes end after three digits, as hexadecimal ones do not; and `?` could start a trigraph."""
    data = text.encode(errors="surrogateescape")
    return '"' + re.sub(rb"[^\w ./:,()\[\]+-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def c_prefix(stem: str) -> str:
    """For a model's identifiers, so that several can be in one program."""
    words = re.findall("[a-z0-9]+", stem.lower())
    words = words if words and words[0][0].isalpha() else ["model", *words]
    # Names in another script would otherwise all come to the same.
    return "_".join(words if stem.isascii() else [*words, f"{zlib.crc32(c_string(stem).encode()):08x}"])
