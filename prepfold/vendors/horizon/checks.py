"""What the vendor's tools demand of a yaml, and the slips that they let through."""

from collections.abc import Iterator
from functools import partial

from prepfold.options import values
from prepfold.preprocess.resolve import image_layouts
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.horizon.reader import Entry, in_force, is_nash, parsed
from prepfold.vendors.spec import Checking, Port

_GUIDE = Source(
    "documented",
    "D-Robotics, post-training quantization (intermediate/ptq_process.md)",
    "https://github.com/D-Robotics/rdk_doc",
)
_fault = partial(Verdict, source=_GUIDE)
PAIRS = {
    # What a model was trained on, and what it can then be fed.
    "rgb": ("nv12", "yuv444", "rgb", "bgr"),
    "bgr": ("nv12", "yuv444", "rgb", "bgr"),
    "yuv444": ("nv12", "yuv444"),
    "gray": ("gray",),
    "featuremap": ("featuremap",),
}
_WORDS = {
    "input_space_and_range": ("regular", "bt601_video"),
    "norm_type": ("no_preprocess", "data_mean", "data_scale", "data_mean_and_scale"),
}


def check(text: str, checking: Checking) -> Iterator[Verdict]:
    march, entries = parsed(text)
    if march != checking.chip.chip and checking.chip.vendor == "horizon":
        yield _fault("march", "unsupported", f"march is {march!r}, but this chip is {checking.chip.chip!r}.")
    ports = {port.name: port for port in checking.ports}
    for entry in entries:
        yield from _faults(entry, march)
    for entry, by_position in zip(entries, checking.ports, strict=False):
        yield from _shape_faults(entry, ports.get(entry.get("input_name", ""), by_position))


def _shape_faults(entry: Entry, port: Port) -> Iterator[Verdict]:
    train, source = (entry.get(key, "").lower() for key in ("input_type_train", "input_type_rt"))
    layout, layouts = entry.get("input_layout_train", "nchw").lower(), image_layouts(port.shape)
    shape = values.lengths("input_shape", entry["input_shape"]) if "input_shape" in entry else port.shape
    sides = [dim for axis, dim in zip(layout, shape, strict=False) if axis in "hw" and isinstance(dim, int)]
    differs = len(shape) != len(port.shape) or any(
        isinstance(a, int) and a != b for a, b in zip(port.shape, shape, strict=False)
    )
    if differs:
        yield _fault(
            "input-shape", "unsupported", f"input_shape is {list(shape)}, but {port.name!r} is {list(port.shape)}."
        )
    if train != "featuremap" and layout not in layouts:
        yield _fault("train-layout", "wrong", f"{port.name!r} is not an {layout.upper()} image.")
    if source in ("nv12", "yuv444") and any(side % 2 for side in sides):
        yield _fault("odd-size", "unsupported", f"{source} needs an even height and width.")


def _faults(entry: Entry, march: str) -> Iterator[Verdict]:
    train, source = (entry.get(key, "").lower() for key in ("input_type_train", "input_type_rt"))
    mean = values.numbers("mean_value", entry.get("mean_value", "0"))
    video = entry.get("input_space_and_range", "").lower() == "bt601_video"
    if source not in PAIRS.get(train, ()):
        yield _fault("type-pair", "unsupported", f"A model trained on {train!r} cannot be fed {source!r}.")
    for key, words in _WORDS.items():
        if key in entry and entry[key].lower() not in words and not (key == "norm_type" and is_nash(march)):
            yield _fault("word", "unsupported", f"{key} is one of {', '.join(words)}; it is {entry[key]!r}.")
    if (march, source, entry.get("input_layout_rt", "").lower()) == ("bernoulli2", "yuv444", "nchw"):
        yield _fault("x3-yuv444", "unsupported", "X3 takes yuv444 only as NHWC.")
    if video and source != "nv12":
        yield _fault("video-range", "unsupported" if is_nash(march) else "wrong", "bt601_video acts only on nv12.")
    if source == "nv12" and "input_space_and_range" not in entry:
        yield _fault(
            "default-range",
            "unknown",
            "nv12 is read as full range. OpenCV's frames, and most video, need input_space_and_range: bt601_video.",
        )
    if source != "featuremap" and 0 < max(mean) <= 1:
        yield _fault(
            "unit-mean", "wrong", "mean_value looks like a value for 0..1, but pixels are 0..255. Multiply it by 255."
        )
    if "std_value" in entry and ("scale_value" in entry or not is_nash(march)):
        yield _fault("std-value", "unsupported", "std_value is for hb_compile alone, and excludes scale_value.")
    for key in ("mean_value", "scale_value"):
        if key in entry and not in_force(entry, key, march):
            yield _fault("norm-type", "wrong", f"{key} is set, but norm_type does not name it, so it is not applied.")
        if key in entry and source == "featuremap" and is_nash(march):
            yield _fault("featuremap", "unsupported", f"hb_compile takes no {key} for a featuremap.")
