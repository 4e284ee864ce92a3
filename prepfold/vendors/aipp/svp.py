"""SVP_NNN's dialect: a source format, a model format, and `(x - mean) * var_reci` in float32."""

from collections.abc import Iterator
from pathlib import PurePath

from prepfold.preprocess.description import Description
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.aipp.grammar import Block, parse, render
from prepfold.vendors.aipp.settings import atc_command
from prepfold.vendors.spec import Checking, ModelSpec
from prepfold.vendors.stages import for_each_input, per_channel, require, require_float_nchw

_GUIDE = Source(
    "documented", "HiSilicon's ATC guide for SVP_NNN (a community copy)", "https://github.com/GitBubble/hi3403-docs"
)
_OWN_FIELDS = ("aipp_mode", "related_input_rank", "input_format", "model_format", "mean_chn", "var_reci_chn")
_YUV = "the matrix and range of SVP_NNN's YUV conversion are not documented"
_ORDERS = ("RGB", "BGR", "XRGB", "ARGB", "XBGR", "ABGR", "RGBX", "RGBA", "BGRX", "BGRA")
_MOSAICS = ("RGGB", "GRBG", "GBRG", "BGGR")
_ENUMS = {
    "input_format": (
        *("YUV420SP", "YVU420SP", "YUV422SP", "YVU422SP", "YUV400"),
        *(f"{order}_{packing}" for order in _ORDERS for packing in ("PLANAR", "PACKAGE")),
        *(f"RAW_{mosaic}" for mosaic in _MOSAICS),
    ),
    "model_format": (*_ORDERS, *_MOSAICS),
}


def write(spec: ModelSpec) -> Settings:
    blocks = [{"related_input_rank": number, **_block(d)} for number, _, d in spec.stages]
    lines = [line for block in blocks for line in render(block).splitlines()[1:-1]]
    command = atc_command(spec, spec.chip or Chip(chip="SS928V100"), "svp")
    folder = (spec.file.parent if spec.file else PurePath()) / spec.calibration
    lists = {port.name: folder / f"input_{number}.txt" for number, port in enumerate(spec.ports)}
    notes = []
    if blocks:
        notes.append("The vendor's guide names the block aapp_op; a file in real use names it aipp_op, as here.")
    notes.append(f"It needs a calibration set: `prepfold pack MODEL FOLDER -o {spec.calibration}`, beside it.")
    return Settings(
        vendor="svp",
        fields=for_each_input(blocks),
        text="\n".join(["aipp_op {", "    aipp_mode: static", *lines, "}\n"]) if blocks else "",
        command=(*command, "--image_list=" + ";".join(f"{name}:{file}" for name, file in lists.items())),
        notes=tuple(notes),
    )


def _block(d: Description) -> Block:
    require_float_nchw(d, "SVP_NNN")
    require(not d.yuv, _YUV)
    require(d.source_dtype == "uint8", "SVP_NNN takes bytes: --source-dtype uint8")
    require(not d.geometry, "SVP_NNN neither resizes, crops nor pads")
    keeps_channels = len(d.source_format) == len(d.model_color) and (d.source_format == "gray") == (
        d.model_color == "gray"
    )
    require(keeps_channels and len(d.mean) < 4, "SVP_NNN neither drops alpha nor converts to or from gray")
    mean, factor = per_channel(d)
    require(min(factor) >= 0 and max(map(abs, mean + factor)) <= 65504, "var_reci_chn must be within 0..65504")
    block: Block = {"input_format": "YUV400"}
    if d.source_format != "gray":
        packing = "PLANAR" if d.source_layout == "nchw" else "PACKAGE"
        block = {"input_format": f"{d.source_format.upper()}_{packing}", "model_format": d.model_color.upper()}
    return (
        block
        | {f"mean_chn_{c}": each for c, each in enumerate(mean)}
        | {f"var_reci_chn_{c}": each for c, each in enumerate(factor)}
    )


def check(text: str, checking: Checking) -> Iterator[Verdict]:
    for block in parse(text):
        for key, words in _ENUMS.items():
            if (word := {"input_format": "", "model_format": "BGR", **block}[key]) not in words:
                reason = f"{key} must be one of SVP_NNN's, in capitals; it is {word!r}."
                yield Verdict("format", "unsupported", reason, _GUIDE)
        if foreign := [key for key in block if not key.startswith(_OWN_FIELDS)]:
            yield Verdict("foreign-fields", "unsupported", f"SVP_NNN has no {', '.join(foreign)}.", _GUIDE)
        if "model_format" not in block and block.get("input_format") != "YUV400":
            yield Verdict(
                "default-model-format", "unknown", "model_format is left out, so the model is taken to be BGR.", _GUIDE
            )
        if any(value < 0 for key, value in block.items() if key.startswith("var_reci")):
            yield Verdict("range", "unsupported", "var_reci_chn must be within 0..65504.", _GUIDE)
