"""Merging what flags, a recipe and a vendor's file say of each input. Nothing here needs onnx."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from prepfold.errors import InputError, unknown_name
from prepfold.inputs.file_reading import by_input, check_crop, options_from
from prepfold.options.choices import YUV_FORMATS
from prepfold.options.request import Request
from prepfold.options.vocabulary import override
from prepfold.preprocess.description import Description
from prepfold.preprocess.resolve import describe, image_layouts
from prepfold.targets.files import Chip
from prepfold.vendors.registry import VendorFile, vendors


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str, ...] | None
    dtype: str = "float32"
    is_picture: bool = True
    """As far as the model shows."""


def describe_inputs(
    inputs: Mapping[str, Input], request: Request, vendor: str | None = None, chip: Chip | None = None
) -> dict[str, Description]:
    """With a `vendor`, frames are of the type and layout that are usual there, unless the user says otherwise."""
    check_names(inputs, (*request.descriptions, *request.input))
    imported, usual = {}, vendors()[vendor].usual_source(chip) if vendor else {}
    if request.from_file:
        file = VendorFile.open(request.from_file)
        imported = by_input(file, {name: each.shape or () for name, each in inputs.items()}, request)
        if file.vendor == vendor:
            usual = {}
    images = list(imported) or likely_pictures(inputs)
    flagged = {name or the_one(images, "images", "--input NAME"): said for name, said in request.descriptions.items()}
    descriptions = {}
    for name in (name for name in inputs if name in imported or name in flagged):
        flags = flagged.get(name, {})
        base = options_from(imported[name], flags, str(request.from_file)) if name in imported else {}
        is_yuv = {**base, **flags}.get("source_format") in YUV_FORMATS
        if inputs[name].dtype.startswith("float") and not is_yuv:
            base |= usual
        if flags.get("source_format") in YUV_FORMATS:
            base.pop("source_dtype", None)
        d = descriptions[name] = describe(override(base, flags), name, inputs[name].shape, inputs[name].dtype)
        if name in imported:
            check_crop(imported[name], flags, d, str(request.from_file))
        if vendor:
            vendors()[vendor].check_source(d)
    return descriptions


def likely_pictures(inputs: Mapping[str, Input]) -> list[str]:
    """The inputs that a description without a name may be about."""
    pictures = [name for name, each in inputs.items() if each.is_picture]
    shaped = [name for name, each in inputs.items() if image_layouts(each.shape)]
    of_rank_4 = [name for name, each in inputs.items() if len(each.shape or ()) == 4]
    return pictures or shaped or of_rank_4 or list(inputs)


def the_one(names: list[str], kind: str, flag: str) -> str:
    if len(names) != 1:
        raise InputError(
            f"The model has {len(names)} {kind} ({', '.join(map(repr, names))}). Say which is meant with {flag}, "
            "or use a recipe with a table for each."
        )
    return names[0]


def check_names(inputs: Iterable[str], names: Iterable[str]) -> None:
    for name in names:
        if name and name not in inputs:
            raise unknown_name("input", name, inputs)
