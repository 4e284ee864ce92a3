"""Holding a vendor's file against the model's inputs and the flags, and saying what is in doubt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from prepfold.errors import InputError
from prepfold.options.choices import PRESETS, YUV_FORMATS
from prepfold.options.request import Request
from prepfold.options.vocabulary import parse_preprocessing
from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import Imported, Misfit, SilentMisfit, Unfollowed
from prepfold.preprocess.resolve import image_layouts
from prepfold.targets.files import Chip
from prepfold.vendors.registry import VendorFile
from prepfold.vendors.spec import Checking, Port

Said = Mapping[str, Any]
Shape = tuple[int | str, ...]

_ENDS = ("source_format", "model_color")
_KNOWN_MEANS = [np.multiply(each["mean"], each["divisor"]) for each in map(PRESETS.__getitem__, ("imagenet", "clip"))]
"""In pixel levels and RGB order. Caffe's are within a level of ImageNet's."""
_ROUNDING = 1.5


def by_input(file: VendorFile, shapes: Mapping[str, Shape], request: Request) -> dict[str, Imported]:
    found: dict[str, Imported] = {}
    for each in (each for each in file.inputs() if each.said):
        name = _selected(each, list(shapes), file.path)
        if name in found:
            raise Misfit(f"{file.path} describes input {name!r} twice. Keep one of the two.")
        _check_fit(each, name, shapes[name], request)
        found[name] = each
    # A file may have a mean and a std for every input, be it no image.
    idle = {name for name, each in found.items() if not image_layouts(shapes[name]) and not _normalizes(each.said)}
    if idle == set(found):
        return found
    return {name: each for name, each in found.items() if name not in idle}


def _normalizes(said: Said) -> bool:
    return any(said["mean"]) or set(said["std"]) != {1}


def _selected(each: Imported, names: Sequence[str], path: str) -> str:
    name = dict(enumerate(names)).get(each.selector) if isinstance(each.selector, int) else each.selector
    if name is None or name not in names:
        raise Misfit(f"{path} is about input {each.selector!r}, but the model has {list(names)}. Fix the file.")
    return name


def _check_fit(each: Imported, name: str, shape: Shape, request: Request) -> None:
    path, cure = request.from_file, "Use the model that it was written for, or fix"
    if each.shape and any(isinstance(a, int) and a != b for a, b in zip(shape[2:], each.shape[2:], strict=False)):
        raise Misfit(
            f"{path} is for a model with input {list(each.shape)}, but {name!r} is {list(shape)}. {cure} its sizes."
        )
    if not (layouts := image_layouts(shape)):
        return
    flagged = {key for said in request.descriptions.values() for key in said}
    channels, is_gray = shape[layouts[0].index("c")], each.said.get("model_color") == "gray"
    if "model_color" in each.said and "model_color" not in flagged and is_gray != (channels == 1):
        raise SilentMisfit(
            f"{path} makes a {'gray' if is_gray else 'colour'} picture, but {name!r} is {list(shape)}. "
            f"{cure} its colour conversion."
        )
    for key in {"mean", "std"} - flagged if "preset" not in flagged else ():
        if (count := len(each.said[key])) not in (1, channels):
            raise Misfit(f"{path} has a {key} of {count} values, but {name!r} is {list(shape)}. {cure} its values.")


def check_crop(each: Imported, flags: Said, d: Description, path: str) -> None:
    """A crop of no stated size has the model's, so only now can it be held against the frame."""
    only_crops = "fit" in each.said and "pad_value" not in each.said
    if (
        only_crops
        and not flags.keys() & {"fit", "anchor", "source_size"}
        and d.geometry
        and max(d.geometry.margins) > 0
    ):
        raise Misfit(f"The crop in {path} reaches outside the frame. Fix its start, or the frame's size.")


def options_from(each: Imported, flags: Said, path: str) -> dict[str, Any]:
    """What the file says, as the flags have it read."""
    try:
        said = parse_preprocessing(each.said)
    except InputError as error:
        raise Misfit(f"In {path}: {error}") from None
    normalizes_unasked = ("mean" not in flags and any(said["mean"])) or ("std" not in flags and set(said["std"]) != {1})
    if flags.get("divisor", 1) != 1 and "preset" not in flags and normalizes_unasked:
        raise InputError(
            f"The mean and scale in {path} are for pixels in 0..255, so --divisor would scale twice. "
            "Drop it, or give --mean and --std as well."
        )
    if said.get("source_format") in YUV_FORMATS and "yuv" not in {*said, *flags} and "source_format" not in flags:
        raise Unfollowed(f"{path} takes YUV frames, and its tool does not document the matrix. Name one with --yuv.")
    # The file holds the two ends together: naming one of them the other way round turns both.
    if (key := _settling(each, flags)) and flags[key][:3] != said[key][:3]:
        said |= {end: said[end][2::-1] + said[end][3:] for end in _ENDS}
    return said


def _settling(each: Imported, flags: Said) -> str | None:
    """The flag that says whether red or blue comes first, where the file leaves that to it."""
    keys = [key for key in reversed(_ENDS) if key in each.turned_by and _is_ordered(each.said.get(key))]
    return next((key for key in keys if _is_ordered(flags.get(key))), None)


def _is_ordered(color: str | None) -> bool:
    return (color or "")[:3] in ("rgb", "bgr")


def check_file_is_right(request: Request, ports: Sequence[Port]) -> None:
    """What `audit` calls wrong in a vendor's file would be as wrong in all that is made from it."""
    file = VendorFile.open(str(request.from_file))
    for verdict in file.verdicts(Checking(ports, Chip())):
        if verdict.status == "wrong" and not any(fnmatchcase(verdict.rule, each) for each in request.accept):
            raise InputError(
                f"In {file.path}: {verdict.reason} Fix the file, or describe the input with flags in its place."
            )
    for order in _orders(file, request, [port.name for port in ports]):
        if order.is_assumed and order.clashes:
            raise InputError(
                f"{file.path} does not say whether red or blue comes first, and its means are well-known ones in "
                f"{order.of_means.upper()} order. Say how the model was trained: --model-color {order.of_means}, or "
                f"{order.color}."
            )


def doubts_about_file(request: Request, names: Sequence[str]) -> list[str]:
    """For whoever acts on a `--from` file. `names` are the model's inputs."""
    if not request.from_file:
        return list(request.notes)
    file = VendorFile.open(request.from_file)
    rejections = (each for each in file.verdicts(Checking((), Chip())) if each.status == "unsupported")
    found = [f"Its own tool would reject it. {each.reason}" for each in rejections]
    found += [doubt for each in file.inputs() for doubt in each.doubts]
    found += doubts_about_order(file, request, names, assumptions=True)
    return [f"{file.path}: {doubt}" for doubt in dict.fromkeys(found)]


def doubts_about_order(file: VendorFile, request: Request, names: Sequence[str], assumptions: bool) -> Iterator[str]:
    """Without `assumptions`, only what is doubtful however the file is read."""
    for order in _orders(file, request, names):
        if order.is_assumed and assumptions and order.of_means != order.color:
            settling = " or ".join(f"--{key.replace('_', '-')}" for key in order.settled_by)
            yield (
                f"It does not say whether red or blue comes first. prepfold took the frames for "
                f"{order.source.upper()} and {order.name!r} for {order.color.upper()}; {settling} settles it."
            )
        if order.clashes and not order.is_assumed:
            yield (
                f"Its means are well-known ones in {order.of_means.upper()} order, but {order.name!r} is taken to be "
                f"{order.color.upper()}. If the model was trained on {order.of_means.upper()}, add --model-color "
                f"{order.of_means}."
            )


@dataclass(frozen=True)
class _ChannelOrder:
    name: str
    source: str
    color: str
    of_means: str
    """Empty unless the means are well-known ones."""
    is_assumed: bool
    settled_by: tuple[str, ...]

    @property
    def clashes(self) -> bool:
        return self.of_means not in ("", self.color)


def _orders(file: VendorFile, request: Request, names: Sequence[str]) -> Iterator[_ChannelOrder]:
    for each in file.inputs():
        if not _is_ordered(each.said.get("model_color")):
            continue
        name = _selected(each, names, file.path)
        flags = request.descriptions.get(name, request.descriptions.get("", {}))
        said = {**options_from(each, flags, file.path), **flags}
        of_means = "" if flags.keys() & {"mean", "preset"} else _order_of(said["mean"])
        is_assumed = each.assumes_order and not _settling(each, flags)
        yield _ChannelOrder(name, said["source_format"], said["model_color"], of_means, is_assumed, each.turned_by)


def _order_of(mean: Sequence[float]) -> str:
    for color, values in (("rgb", mean), ("bgr", mean[::-1])):
        if len(values) == 3 and any(np.abs(known - values).max() <= _ROUNDING for known in _KNOWN_MEANS):
            return color
    return ""
