"""Paddle's files list steps by name, each with its arguments."""

from collections.abc import Iterable, Mapping
from typing import Any

from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.options import values
from prepfold.options.choices import PRESETS
from prepfold.preprocess.imported import Imported, Unfollowed, tidy

_CURE = "Describe the input with flags instead."
NORMALIZE_IMAGE = {"scale": 1 / 255, "order": None} | {key: PRESETS["imagenet"][key] for key in ("mean", "std")}


def transform_ops(text: str) -> list[tuple[str, Any]]:
    """The steps of an inference.yml."""
    listed = values.listed(Fields.of_yaml(text).table("PreProcess").get("transform_ops"))
    return [step for each in listed for step in Fields.of("Each step of transform_ops", each).entries.items()]


def normalize_image(step: Fields) -> Imported:
    [divisor] = tidy([1 / step.positive("scale")])
    return steps.normalizing(divisor, step.numbers("mean"), step.numbers("std"))


def known_steps(listed: Iterable[tuple[str, Any]], known: Mapping[str, Mapping[str, Any]]) -> dict[str, Fields]:
    """In the file's order. `known` has each step's arguments, with their defaults."""
    found: dict[str, Fields] = {}
    for name, arguments in listed:
        if name not in known:
            raise Unfollowed(f"prepfold cannot express the step {name}. {_CURE}")
        if name in found:
            raise Unfollowed(f"prepfold cannot express a second {name}. {_CURE}")
        given = Fields.of(name, arguments or {})
        if unknown := given.besides(known[name]):
            raise Unfollowed(f"prepfold cannot express {name} with {', '.join(unknown)}. {_CURE}")
        found[name] = given.over(known[name])
    return found
