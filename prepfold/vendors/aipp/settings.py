"""Writing an AIPP file, and simulating one."""

from math import prod
from pathlib import PurePath

import numpy as np

from prepfold.preprocess.description import Description
from prepfold.preprocess.imported import tidy
from prepfold.preprocess.reference import Array, in_layout, yuv_planes
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.vendors.aipp.checks import block_faults
from prepfold.vendors.aipp.grammar import DEFAULTS, MATRIX, SIDES, TO_GRAY, TO_RGB, Block, render, rows_reversed
from prepfold.vendors.aipp.reader import FORMATS, SOURCE_COMMENT
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import (
    for_each_input,
    per_channel,
    require,
    require_float_nchw,
    require_packed_bytes,
    swaps,
)

_DEFAULT_CHIP = Chip(chip="Ascend310P3", vendor="aipp")


def write(spec: ModelSpec) -> Settings:
    chip, blocks, parts = spec.chip or _DEFAULT_CHIP, [], []
    for number, port, d in spec.stages:
        block = {"aipp_mode": "static", "related_input_rank": number, **static_block(d, chip)}
        comments = [SOURCE_COMMENT + d.source_format]
        if spec.dynamic:
            require(d.frame_size, "dynamic AIPP needs the largest frame: add --input-shape or --source-size")
            require(not block.pop("padding_value", 0), "dynamic AIPP has no setting for the value that it pads with")
            frames = prod(dim if isinstance(dim, int) else 1 for dim in d.frame_shape(port.shape))
            comments = ["Set these for each inference, with aclmdlSetInputAIPP:", *render(block).splitlines()[3:-1]]
            head = {"aipp_mode": "dynamic", "related_input_rank": number, "max_src_image_size": frames}
            parts.append(render(head, comments=comments))
            block |= head
        else:
            parts.append(render(block, comments=comments))
        blocks.append(block)
    notes = [] if spec.chip else ["soc_version is Ascend310P3, since no --target was given."]
    if spec.dynamic and any(block.get("padding") for block in blocks):
        notes.append("Dynamic AIPP takes no pad value. Check that it pads with 0, which these settings need.")
    command = atc_command(spec, chip, "aipp")
    return Settings(
        vendor="aipp", fields=for_each_input(blocks), text="".join(parts), command=command, notes=tuple(notes)
    )


def atc_command(spec: ModelSpec, chip: Chip, dialect: str) -> tuple[str, ...]:
    output = spec.model.parent / PurePath(spec.artifact).stem if spec.artifact else spec.model.stem
    words = [
        "atc",
        "--framework=5",
        f"--model={spec.model}",
        f"--output={output}",
        f"--soc_version={chip.chip}",
    ]
    if all(port.fixed_shape is not None for port in spec.ports):
        shapes = (f"{port.name}:{','.join(map(str, port.fixed_shape or ()))}" for port in spec.ports)
        words.append(f"--input_shape={';'.join(shapes)}")
    if spec.stages:
        words.append(f"--insert_op_conf={spec.file or f'{spec.model.stem}.{dialect}.cfg'}")
    return tuple(words)


def static_block(d: Description, chip: Chip) -> Block:
    require_float_nchw(d, "AIPP")
    require_packed_bytes(d, "AIPP")
    require(d.source_format in FORMATS, f"AIPP has no input format for {d.source_format}")
    require(d.model_color in ("rgb", "bgr", "gray"), "AIPP gives one or three channels")
    require(d.source_format != "gray" or d.model_color == "gray", "AIPP does not spread gray over three channels")
    require(not (d.yuv and d.source_quant), "AIPP converts colours before it scales")
    block: Block = {"input_format": FORMATS[d.source_format]}
    block |= _pair("src_image_size", d.frame_size) if d.frame_size else {}
    block |= _geometry(d) | _colors(d)
    mean, factor = per_channel(d)
    # mean_chn holds only whole numbers, and the fraction loses least in fp16 when it stands alone.
    block |= {f"mean_chn_{c}": int(np.floor(each)) for c, each in enumerate(mean)}
    block |= {f"min_chn_{c}": round(each % 1, 7) for c, each in enumerate(mean)}
    block |= {f"var_reci_chn_{c}": each for c, each in enumerate(factor)}
    for fault in block_faults(block, chip):
        require(fault.status != "unsupported", fault.reason[0].lower() + fault.reason[1:].rstrip("."))
    return block


def _pair(name: str, values: tuple[int, int]) -> Block:
    return {f"{name}_w": values[0], f"{name}_h": values[1]}


def _geometry(d: Description) -> Block:
    if (geometry := d.geometry) is None:
        return {}
    require(geometry.scaled == geometry.source, "AIPP does not resize by any documented filter")
    left, top, right, bottom = (max(-margin, 0) for margin in geometry.margins)
    block: Block = {}
    if left or top or right or bottom or max(geometry.margins) > 0:
        size = geometry.source[0] - left - right, geometry.source[1] - top - bottom
        block |= {"crop": True, **_pair("load_start_pos", (left, top)), **_pair("crop_size", size)}
    if max(geometry.margins) > 0:
        padding = tidy((np.array(d.pad_value) / d.divisor - d.mean) / d.std)
        require(np.ptp(padding) < 1e-6, "AIPP pads after normalizing, with one value for all channels")
        block |= {"padding": True, **{side: max(m, 0) for side, m in zip(SIDES, geometry.margins, strict=True)}}
        block["padding_value"] = padding[0]
    return block


def _colors(d: Description) -> Block:
    """Every coefficient and bias is spelt out, since each one that is left out has a default of its own."""
    if d.yuv:
        matrix = {"rgb": TO_RGB[d.yuv], "bgr": rows_reversed(TO_RGB[d.yuv]), "gray": [TO_RGB[d.yuv][0], *[0] * 8]}[
            d.model_color
        ]
        biases = {"input_bias_0": 16 if d.yuv.endswith("video") else 0, "input_bias_1": 128, "input_bias_2": 128}
        swap = d.source_format == "nv21"
    elif d.model_color == "gray" != d.source_format:
        matrix, biases, swap = TO_GRAY, {f"output_bias_{c}": 0 for c in range(3)}, d.source_format.startswith("bgr")
    else:
        return {"csc_switch": False, "rbuv_swap_switch": swaps(d)}
    return {"csc_switch": True, "rbuv_swap_switch": swap, **dict(zip(MATRIX, matrix, strict=True)), **biases}


def simulate(frame: Array, d: Description, chip: Chip) -> Array:
    """Swap, crop, convert, normalize, pad. The matrix rounds to nearest, as Huawei's software AIPP does."""
    block = {**DEFAULTS, **static_block(d, chip)}
    is_yuv = block["input_format"] == "YUV420SP_U8"
    packed = in_layout(frame, d.source_layout, "nhwc")
    pixels = (np.stack(yuv_planes(packed, "nv12"), axis=-1) if is_yuv else packed[..., :3]).astype(np.int32)
    if block["rbuv_swap_switch"]:
        pixels = pixels[..., [0, 2, 1] if is_yuv else [2, 1, 0]]
    if block["crop"]:
        top, left = block["load_start_pos_h"], block["load_start_pos_w"]
        pixels = pixels[:, top : top + block["crop_size_h"], left : left + block["crop_size_w"]]

    def channels(name: str, count: int = 3) -> Array:
        return np.array([block[f"{name}_{c}"] for c in range(count)])

    if block["csc_switch"]:
        before, after = (channels("input_bias"), 0) if is_yuv else (0, channels("output_bias"))
        sums = (pixels - before) @ np.array([block[key] for key in MATRIX]).reshape(3, 3).T
        pixels = (((sums + 128) >> 8) + after).clip(0, 255)
    count = len(d.mean)
    mean, least, factor = (channels(name, count).astype(np.float16) for name in ("mean_chn", "min_chn", "var_reci_chn"))
    result = (pixels[..., :count].astype(np.float16) - mean - least) * factor
    left, top, right, bottom = (block[side] for side in SIDES)
    result = np.pad(result, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=block["padding_value"])
    return np.ascontiguousarray(result.transpose(0, 3, 1, 2), np.float32)
