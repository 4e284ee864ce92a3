"""A target with its rules. Unlike the registry, this loads onnx."""

from prepfold.errors import in_file
from prepfold.targets.parsing import parse_target
from prepfold.targets.target import Target
from prepfold.vendors.registry import read_target


def load_target(name: str, precision: str | None = None) -> Target:
    chip, entries = read_target(name, precision)
    with in_file(name):
        return parse_target(chip, entries)
