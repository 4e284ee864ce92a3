"""From a file in SVP_NNN's dialect of AIPP to the options that say the same."""

from prepfold.preprocess.imported import Imported, Unfollowed, as_options
from prepfold.vendors.aipp.grammar import DEFAULTS, SWITCHES, parse

_UNREAD = (*SWITCHES, *(f"min_chn_{channel}" for channel in range(4)))
"""Ascend's steps, which this dialect lacks."""


def read(text: str) -> list[Imported]:
    found = []
    for given in parse(text):
        if unread := [key for key in _UNREAD if given.get(key)]:
            raise Unfollowed(f"SVP_NNN has no {unread[0]}. Remove it, or describe the input with flags.")
        block = {**DEFAULTS, **given}
        kind, _, packing = block["input_format"].lower().replace("x", "a").partition("_")
        source = {"yuv400": "gray", "yuv420sp": "nv12", "yvu420sp": "nv21"}.get(kind, kind)
        color = "gray" if source == "gray" else block["model_format"].lower() or "bgr"
        if source not in ("gray", "nv12", "nv21", "rgb", "bgr", "rgba", "bgra"):
            raise Unfollowed(
                f"input_format {block['input_format']!r} is not one that prepfold reads. Describe the input with flags."
            )
        if color not in ("gray", "rgb", "bgr"):
            raise Unfollowed(
                f"model_format {block['model_format']!r} has four channels, and prepfold reads one or three."
            )
        mean, factor = (
            [block[f"{name}_{c}"] for c in range(1 if color == "gray" else 3)] for name in ("mean_chn", "var_reci_chn")
        )
        said = {
            "source_format": source,
            "model_color": color,
            "source_layout": "nchw" if packing == "planar" else "nhwc",
        }
        found.append(
            Imported(block["related_input_rank"], {**said, "source_dtype": "uint8", **as_options(mean, factor)})
        )
    return found
