"""From an AIPP file to the options that say the same."""

import re
from typing import Any

import numpy as np

from prepfold.preprocess.imported import Imported, Unfollowed, as_options
from prepfold.vendors.aipp.grammar import DEFAULTS, MATRIX, SIDES, TO_GRAY, TO_RGB, Block, parse, rows_reversed

FORMATS = {
    "rgb": "RGB888_U8",
    "bgr": "RGB888_U8",
    "rgba": "XRGB8888_U8",
    "bgra": "XRGB8888_U8",
    "gray": "YUV400_U8",
    "nv12": "YUV420SP_U8",
    "nv21": "YUV420SP_U8",
}
_RESERVED = ("single_line_mode", "support_rotation", "cpadding_value")
SOURCE_COMMENT = "The frames are "
"""The fields alone do not say whether red or blue comes first."""


def read(text: str) -> list[Imported]:
    blocks, stated = parse(text), re.findall(f"# {SOURCE_COMMENT}(\\w+)", text)
    stated = stated if len(stated) == len(blocks) else [""] * len(blocks)
    return [_imported({**DEFAULTS, **block}, source) for block, source in zip(blocks, stated, strict=True)]


def output_size(block: Block) -> tuple[int, int] | None:
    """The size that the model must have, if the file fixes it."""
    size = [block[f"src_image_size_{axis}"] for axis in "wh"]
    for switch, name in (("crop", "crop_size"), ("resize", "resize_output")):
        size = [block[f"{name}_{axis}"] for axis in "wh"] if block[switch] else size
    left, top, right, bottom = (block[side] if block["padding"] else 0 for side in SIDES)
    return (size[0] + left + right, size[1] + top + bottom) if all(size) else None


def _imported(block: Block, stated: str) -> Imported:
    selector = block["related_input_name"] or block["related_input_rank"]
    if block["aipp_mode"].lower() == "dynamic":
        return Imported(selector, {})
    if reserved := [key for key in _RESERVED if block[key]]:
        raise Unfollowed(
            f"It sets {reserved[0]}, a reserved field whose effect is not documented. "
            "Remove it, or describe the input with flags."
        )
    said, brightening = _colors(block, stated)
    count = 1 if said["model_color"] == "gray" else 3
    mean = [block[f"mean_chn_{c}"] + block[f"min_chn_{c}"] - brightening for c in range(count)]
    factor = [block[f"var_reci_chn_{c}"] for c in range(count)]
    said |= as_options(mean, factor) | {"source_layout": "nhwc", "source_dtype": "uint8"} | _geometry(block)
    if block["padding"] and all(factor):
        said["pad_value"] = tuple(block["padding_value"] / f + m for f, m in zip(factor, mean, strict=True))
    size = output_size(block)
    is_open = not stated and "yuv" not in said and count == 3
    return Imported(
        selector,
        said,
        size and (1, count, size[1], size[0]),
        turned_by=("source_format", "model_color") if is_open else (),
        assumes_order=is_open,
    )


def _colors(block: Block, stated: str) -> tuple[dict[str, Any], int]:
    """The options, and the levels that the conversion adds."""
    kind, swap, matrix = block["input_format"].upper(), block["rbuv_swap_switch"], [block[key] for key in MATRIX]
    if kind not in FORMATS.values():
        raise Unfollowed(f"input_format {kind!r} is not one that prepfold reads. Describe the input with flags.")
    if block["ax_swap_switch"]:
        raise Unfollowed(
            "With ax_swap_switch, alpha comes first, which no --source-format describes. Feed RGBA or BGRA."
        )
    if kind == "YUV420SP_U8" and not block["csc_switch"]:
        raise Unfollowed(
            "Without csc_switch the model gets YUV, and prepfold knows only RGB, BGR and gray models. "
            "If it is one of those, add the conversion."
        )
    if kind == "YUV400_U8":
        return {"source_format": "gray", "model_color": "gray"}, 0
    if kind == "YUV420SP_U8":
        return {"source_format": "nv21" if swap else "nv12", **_yuv_conversion(block, matrix)}, 0
    alpha = "a" if kind == "XRGB8888_U8" else ""
    if not block["csc_switch"]:
        source = stated[:3] or "rgb"
        return {"source_format": source + alpha, "model_color": source[::-1] if swap else source}, 0
    for row, source in ((TO_GRAY[:3], "rgb"), (TO_GRAY[2::-1], "bgr")):
        if _close(matrix[:3], row) and not any(block[key] for key in MATRIX[3:] if block[key] != DEFAULTS[key]):
            return {"source_format": (source[::-1] if swap else source) + alpha, "model_color": "gray"}, block[
                "output_bias_0"
            ]
    raise Unfollowed(
        "Its matrix does not turn RGB into gray, and prepfold knows no model colours but RGB, BGR and gray. Use flags."
    )


def _yuv_conversion(block: Block, matrix: list[int]) -> dict[str, str]:
    biases = [block[f"input_bias_{c}"] for c in range(3)]
    for standard, rows in TO_RGB.items():
        black = 16 if standard.endswith("video") else 0
        if _close(matrix, [rows[0], *[0] * 8]) and biases[0] == black:
            return {"yuv": standard, "model_color": "gray"}
        for color, known in (("rgb", rows), ("bgr", rows_reversed(rows))):
            if _close(matrix, known) and biases == [black, 128, 128]:
                return {"yuv": standard, "model_color": color}
    raise Unfollowed(
        "Its matrix and input_bias are none of BT.601 or BT.709, full or video range, to RGB, BGR or gray. "
        "A field that is left out has a default that is not 0: write all nine coefficients and three biases."
    )


def _close(matrix: list[int], known: list[int]) -> bool:
    return bool(np.abs(np.subtract(matrix, known)).max() <= 1)


def _geometry(block: Block) -> dict[str, Any]:
    source = block["src_image_size_w"], block["src_image_size_h"]
    if block["resize"]:
        raise Unfollowed(
            "It uses AIPP's resize, whose filter is not documented. Describe it with --source-size and --fit."
        )
    if not (block["crop"] or block["padding"]) or not all(source):
        return {"source_size": source} if all(source) else {}
    anchor = []
    for axis, length, sides in zip("wh", source, (SIDES[::2], SIDES[1::2]), strict=True):
        start, size = (block[f"load_start_pos_{axis}"], block[f"crop_size_{axis}"]) if block["crop"] else (0, length)
        before, after = (block[side] if block["padding"] else 0 for side in sides)
        if (before and start) or (after and start + size < length):
            raise Unfollowed("It pads a side that it also crops, which no --fit describes. Crop in the application.")
        anchor.append(before - start)
    return {"source_size": source, "fit": "crop", "anchor": tuple(anchor)}
