"""What ATC and the hardware demand of an AIPP file. Writing and auditing ask the same questions."""

from collections.abc import Iterator

from prepfold.targets.files import Chip
from prepfold.vendors.aipp.grammar import DEFAULTS, MATRIX, SIDES, Block, parse
from prepfold.vendors.aipp.reading import output_size
from prepfold.vendors.base import Checking, Port
from prepfold.verdicts import Source, Verdict

Fault = tuple[str, str, str, object]
"""A rule, its status, its reason, and whether it is broken."""

_GUIDE = Source(
    "documented", "The ATC guide, AIPP (docs/zh/user_guides/atc_tools)", "https://github.com/hicann/ge/tree/ffdcbc9f"
)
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
_FRACTIONAL = ("min_chn", "var_reci_chn")


def check(text: str, checking: Checking) -> Iterator[Verdict]:
    blocks = parse(text)
    modes = {block.get("aipp_mode") for block in blocks}
    faults: list[Fault] = [
        (
            "aipp-mode",
            "unsupported",
            "All blocks need one aipp_mode, static or dynamic.",
            modes not in ({"static"}, {"dynamic"}),
        )
    ]
    for block in blocks:
        rank = block.get("related_input_rank", 0)
        if rank in range(len(checking.ports)):
            faults += _dynamic_faults({**DEFAULTS, **block}, checking.ports[rank], checking.atc_dynamic)
            if block.get("aipp_mode") != "dynamic":
                faults += [
                    *block_faults(block, checking.chip),
                    *_size_faults({**DEFAULTS, **block}, checking.ports[rank]),
                ]
    return (Verdict(rule, status, reason, _GUIDE) for rule, status, reason, faulty in faults if faulty)


def block_faults(given: Block, chip: Chip) -> Iterator[Fault]:
    for key, value in given.items():
        for name, (low, high) in _RANGES.items():
            if key.startswith(name):
                yield (
                    "range",
                    "unsupported",
                    f"{key} must be within {low}..{high}; it is {value}.",
                    not low <= value <= high,
                )
                yield (
                    "range",
                    "unsupported",
                    f"{key} must be a whole number; it is {value}.",
                    name not in _FRACTIONAL and value % 1,
                )
    block, is_nnn = {**DEFAULTS, **given}, chip.chip == "OPTG"
    kind, width = block["input_format"], block["src_image_size_w"]
    even = ["src_image_size", *["load_start_pos"] * block["crop"], *["crop_size"] * (block["crop"] and is_nnn)]
    odd = kind == "YUV420SP_U8" and any(block[f"{name}_{axis}"] % 2 for name in even for axis in "wh")
    yield "odd-size", "unsupported", f"With YUV420SP, {' and '.join(even)} must be even.", odd
    multiple = 4 if kind == "XRGB8888_U8" else 16
    yield (
        "row-alignment",
        "unsupported",
        f"On this chip a frame's width must be a multiple of {multiple}; it is {width}.",
        is_nnn and width % multiple,
    )
    outside = any(block[f"load_start_pos_{a}"] + block[f"crop_size_{a}"] > block[f"src_image_size_{a}"] for a in "wh")
    yield "crop", "unsupported", "The crop must lie inside a stated src_image_size.", block["crop"] and outside
    widest = 4096 if chip.chip in ("OPTG", "Ascend310B1") else 1080
    yield (
        "padded-width",
        "unsupported",
        f"With padding, the output is at most {widest} wide.",
        block["padding"] and (output_size(block) or (0,))[0] > widest,
    )
    yield "resize", "unsupported", "This chip's AIPP has no resize.", block["resize"] and not is_nnn
    yield (
        "gray-csc",
        "unsupported",
        "With YUV400, csc_switch must be false.",
        kind == "YUV400_U8" and block["csc_switch"],
    )
    if block["csc_switch"]:
        is_yuv = kind.startswith("YUV")
        missing = [key for key in MATRIX if key not in given and DEFAULTS[key]]
        yield (
            "default-matrix",
            "unknown",
            f"Coefficients that are left out are not 0 but a default matrix's: {', '.join(missing)}.",
            missing,
        )
        yield (
            "default-bias",
            "wrong",
            "output_bias is left out, so it is 16, 128, 128: every value of the first channel is 16 too high. "
            "input_bias acts only on YUV input.",
            not is_yuv and "output_bias_0" not in given and sum(block[key] for key in MATRIX[:3]) >= 250,
        )
        yield (
            "default-bias",
            "wrong",
            "input_bias is left out, so 16 is taken from Y, which is wrong for this full-range matrix.",
            is_yuv and "input_bias_0" not in given and block["matrix_r0c0"] == 256,
        )
    looks_unit = (
        0 < max(block[f"min_chn_{c}"] + block[f"mean_chn_{c}"] for c in range(3)) <= 1 < block["var_reci_chn_0"]
    )
    yield (
        "unit-mean",
        "wrong",
        "The mean and factor look like values for 0..1, but AIPP applies them to 0..255.",
        looks_unit,
    )


def _size_faults(block: Block, port: Port) -> Iterator[Fault]:
    size, model = output_size(block), port.shape[:1:-1]
    differs = size and any(isinstance(ours, int) and ours != theirs for ours, theirs in zip(model, size, strict=False))
    yield (
        "size",
        "unsupported",
        f"AIPP gives {'x'.join(map(str, size or ()))}, but {port.name!r} is {'x'.join(map(str, model))}.",
        differs,
    )


def _dynamic_faults(block: Block, port: Port, shapes: str | None) -> Iterator[Fault]:
    """`shapes` is how ATC is told that the input varies; by default, as the model suggests."""
    shapes = shapes or ("image-size" if any(isinstance(dim, str) for dim in port.shape[2:]) else None)
    yield "dynamic-dims", "unsupported", "AIPP cannot be combined with --dynamic_dims.", shapes == "dims"
    if block["aipp_mode"] == "dynamic":
        frame = 1
        for dim in port.shape:
            frame *= dim if isinstance(dim, int) else 1
        smallest = frame // 2 if port.shape[1:2] == (3,) else frame  # As YUV420SP.
        yield (
            "max-src-image-size",
            "unsupported",
            f"max_src_image_size must hold a whole batch of frames: at least {smallest:,} bytes.",
            block["max_src_image_size"] < smallest,
        )
        yield (
            "dynamic-batch",
            "unknown",
            "With --dynamic_batch_size, set the AIPP parameters for the largest batch.",
            shapes == "batch",
        )
        yield (
            "dynamic-image-size",
            "unknown",
            "With --dynamic_image_size, dynamic AIPP may neither crop nor pad, and must be set to the largest size.",
            shapes == "image-size",
        )
        yield "shape-range", "unknown", "With a shape range, AIPP's output must fall inside it.", shapes == "range"
        return
    fixes_size = block["crop"] or block["padding"] or block["src_image_size_w"] or block["src_image_size_h"]
    yield (
        "dynamic-image-size",
        "unsupported",
        "With --dynamic_image_size, static AIPP may neither crop nor pad, and src_image_size must be 0.",
        shapes == "image-size" and fixes_size,
    )
    yield (
        "shape-range",
        "unsupported",
        "Static AIPP cannot be combined with a shape range on the same input.",
        shapes == "range",
    )
