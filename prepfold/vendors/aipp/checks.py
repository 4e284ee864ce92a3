"""What ATC and the hardware demand of an AIPP file. Writing and auditing ask the same questions."""

from collections.abc import Iterator
from functools import partial
from math import prod

from prepfold.targets.files import Chip
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.aipp.grammar import DEFAULTS, ENUMS, MATRIX, SIDES, Block, fractions, parse
from prepfold.vendors.aipp.reader import output_size
from prepfold.vendors.spec import Checking, Port

_GUIDE = Source(
    "documented", "The ATC guide, AIPP (docs/zh/user_guides/atc_tools)", "https://github.com/hicann/ge/tree/ffdcbc9f"
)
_fault = partial(Verdict, source=_GUIDE)
_RANGES = {
    "src_image_size": (0, 4096),
    "load_start_pos": (0, 4095),
    "crop_size": (0, 4096),
    "matrix": (-32677, 32676),
    "input_bias": (0, 255),
    "output_bias": (0, 255),
    "mean_chn": (0, 255),
    "min_chn": (0, 255),
    "var_reci_chn": (-65504, 65504),
    **dict.fromkeys(SIDES, (0, 32)),
}


def check(text: str, checking: Checking) -> Iterator[Verdict]:
    blocks = parse(text)
    if {block.get("aipp_mode") for block in blocks} not in ({"static"}, {"dynamic"}):
        yield _fault("aipp-mode", "unsupported", "All blocks need one aipp_mode, static or dynamic.")
    for key, value in fractions(text):
        yield _fault("range", "unsupported", f"{key} must be a whole number, with no point; it is {value}.")
    selectors = [block.get("related_input_name") or block.get("related_input_rank", 0) for block in blocks]
    ports: dict[object, Port] = {key: port for at, port in enumerate(checking.ports) for key in (at, port.name)}
    if len(set(selectors)) < len(selectors):
        yield _fault("same-input", "unsupported", "Two blocks name one input. related_input_rank is 0 by default.")
    if len(set(map(type, selectors))) > 1:
        yield _fault("selectors", "unsupported", "All blocks must name their inputs one way, by rank or by name.")
    for given, selector in zip(blocks, selectors, strict=True):
        block = {**DEFAULTS, **given}
        if block["aipp_mode"] != "dynamic":
            yield from block_faults(given, checking.chip)
        if port := ports.get(selector):
            yield from _dynamic_faults(block, port, checking.options.get("atc_dynamic"))
            yield from _size_faults(block, port) if block["aipp_mode"] != "dynamic" else ()
        elif ports:
            yield _fault("no-such-input", "unsupported", f"The model has no input {selector!r}.")


def block_faults(given: Block, chip: Chip) -> Iterator[Verdict]:
    for key, value in given.items():
        for name, (low, high) in _RANGES.items():
            if key.startswith(name) and not low <= value <= high:
                yield _fault("range", "unsupported", f"{key} must be within {low}..{high}; it is {value}.")
    block, is_nnn = {**DEFAULTS, **given}, chip.chip == "OPTG"
    kind, width = block["input_format"], block["src_image_size_w"]
    if kind not in ENUMS["input_format"]:
        reason = f"input_format must be one of AIPP's, in capitals, such as RGB888_U8 or YUV420SP_U8; it is {kind!r}."
        yield _fault("input-format", "unsupported", reason)
    sizes, even = ["src_image_size"], ["src_image_size"]
    if block["crop"]:
        sizes.append("crop_size")
        even += ["load_start_pos", "crop_size"] if is_nnn else ["load_start_pos"]
    odd = kind == "YUV420SP_U8" and any(block[f"{name}_{axis}"] % 2 for name in even for axis in "wh")
    if odd:
        yield _fault("odd-size", "unsupported", f"With YUV420SP, {' and '.join(even)} must be even.")
    multiple = 4 if kind == "XRGB8888_U8" else 16
    if is_nnn and width % multiple:
        yield _fault(
            "row-alignment",
            "unsupported",
            f"On this chip a frame's width must be a multiple of {multiple}; it is {width}.",
        )
    outside = any(block[f"load_start_pos_{a}"] + block[f"crop_size_{a}"] > block[f"src_image_size_{a}"] for a in "wh")
    if block["crop"] and outside:
        yield _fault("crop", "unsupported", "The crop must lie inside a stated src_image_size.")
    unsized = [f"{name}_{a}" for name in sizes for a in "wh"]
    unsized = [key for key in unsized if not block[key] and (block["padding"] or (block["crop"] and "src" in key))]
    if unsized and not (block["crop"] and outside):
        yield _fault("crop", "unsupported", f"With this crop or padding, {' and '.join(unsized)} must be stated.")
    widest = 4096 if chip.chip in ("OPTG", "Ascend310B1") else 1080
    if block["padding"] and (output_size(block) or (0,))[0] > widest:
        yield _fault("padded-width", "unsupported", f"With padding, the output is at most {widest} wide.")
    if block["resize"] and not is_nnn:
        yield _fault("resize", "unsupported", "This chip's AIPP has no resize.")
    if kind == "YUV400_U8" and block["csc_switch"]:
        yield _fault("gray-csc", "unsupported", "With YUV400, csc_switch must be false.")
    if block["csc_switch"]:
        is_yuv = kind.startswith("YUV")
        missing = [key for key in MATRIX if key not in given and DEFAULTS[key]]
        if missing:
            yield _fault(
                "default-matrix",
                "unknown",
                f"Coefficients that are left out are not 0 but a default matrix's: {', '.join(missing)}.",
            )
        if not is_yuv and "output_bias_0" not in given and sum(block[key] for key in MATRIX[:3]) >= 250:
            yield _fault(
                "default-bias",
                "wrong",
                "output_bias is left out, so it is 16, 128, 128: every value of the first channel is 16 too high. "
                "input_bias acts only on YUV input.",
            )
        if is_yuv and "input_bias_0" not in given and block["matrix_r0c0"] == 256:
            yield _fault(
                "default-bias",
                "wrong",
                "input_bias is left out, so 16 is taken from Y, which is wrong for this full-range matrix.",
            )
    looks_unit = (
        0 < max(block[f"min_chn_{c}"] + block[f"mean_chn_{c}"] for c in range(3)) <= 1 < block["var_reci_chn_0"]
    )
    if looks_unit:
        yield _fault(
            "unit-mean", "wrong", "The mean and factor look like values for 0..1, but AIPP applies them to 0..255."
        )


def _size_faults(block: Block, port: Port) -> Iterator[Verdict]:
    size, model = output_size(block), port.shape[:1:-1]
    for axis, length in zip("wh", model, strict=False) if block["crop"] and not block["resize"] else ():
        start, frame = block[f"load_start_pos_{axis}"], block[f"src_image_size_{axis}"]
        if not block[f"crop_size_{axis}"] and isinstance(length, int) and 0 < frame < start + length:
            reason = f"crop_size_{axis} is the model's, so the crop leaves the frame: {start} + {length} > {frame}."
            yield _fault("crop", "unsupported", reason)
    differs = size and any(isinstance(ours, int) and ours != theirs for ours, theirs in zip(model, size, strict=False))
    if differs:
        yield _fault(
            "size",
            "unsupported",
            f"AIPP gives {'x'.join(map(str, size or ()))}, but {port.name!r} is {'x'.join(map(str, model))}.",
        )


def _dynamic_faults(block: Block, port: Port, shapes: str | None) -> Iterator[Verdict]:
    """`shapes` is how ATC is told that the input varies; by default, as the model suggests."""
    shapes = shapes or ("image-size" if any(isinstance(dim, str) for dim in port.shape[2:]) else None)
    if shapes == "dims":
        yield _fault("dynamic-dims", "unsupported", "AIPP cannot be combined with --dynamic_dims.")
    if block["aipp_mode"] == "dynamic":
        frame = prod(dim for dim in port.shape if isinstance(dim, int))
        smallest = frame // 2 if port.shape[1:2] == (3,) else frame  # As YUV420SP.
        if block["max_src_image_size"] < smallest:
            yield _fault(
                "max-src-image-size",
                "unsupported",
                f"max_src_image_size must hold a whole batch of frames: at least {smallest:,} bytes.",
            )
        if shapes == "batch":
            yield _fault(
                "dynamic-batch", "unknown", "With --dynamic_batch_size, set the AIPP parameters for the largest batch."
            )
        if shapes == "image-size":
            yield _fault(
                "dynamic-image-size",
                "unknown",
                "With --dynamic_image_size, dynamic AIPP may neither crop nor pad, and must have the largest size.",
            )
        if shapes == "range":
            yield _fault("shape-range", "unknown", "With a shape range, AIPP's output must fall inside it.")
        return
    fixes_size = block["crop"] or block["padding"] or block["src_image_size_w"] or block["src_image_size_h"]
    if shapes == "image-size" and fixes_size:
        yield _fault(
            "dynamic-image-size",
            "unsupported",
            "With --dynamic_image_size, static AIPP may neither crop nor pad, and src_image_size must be 0.",
        )
    if shapes == "range":
        yield _fault(
            "shape-range", "unsupported", "Static AIPP cannot be combined with a shape range on the same input."
        )
