"""The files' fields and their defaults. They are protobuf text, so protobuf parses them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from prepfold.errors import InputError
from prepfold.preprocess.imported import Unfollowed

Block = dict[str, Any]

MATRIX = [f"matrix_r{row}c{column}" for row in range(3) for column in range(3)]
SWITCHES = [
    "crop",
    "resize",
    "padding",
    "csc_switch",
    "rbuv_swap_switch",
    "ax_swap_switch",
    "single_line_mode",
    "support_rotation",
]
SIDES = [f"{side}_padding_size" for side in ("left", "top", "right", "bottom")]
_PAIRS = [
    f"{name}_{axis}" for name in ("src_image_size", "load_start_pos", "crop_size", "resize_output") for axis in "wh"
]
_WORDS = ["aipp_mode", "input_format", "model_format", "related_input_name"]
_NUMBERS = [
    *MATRIX, *SIDES, *_PAIRS,
    *(f"{name}_{channel}" for name in ("input_bias", "output_bias") for channel in range(3)),
    *(f"{name}_{channel}" for name in ("mean_chn", "min_chn", "var_reci_chn") for channel in range(4)),
    *("related_input_rank", "max_src_image_size"),
    *("padding_value", "cpadding_value", "raw_rgbir_to_f16_n"),
]  # fmt: skip
_FLOATS = ("min_chn", "var_reci_chn", "padding_value", "cpadding_value")
ENUMS = {
    # In the order of their numbers, from 1. Protobuf takes either.
    "aipp_mode": ["static", "dynamic"],
    "input_format": [
        *("YUV420SP_U8", "XRGB8888_U8", "RGB888_U8", "YUV400_U8", "NC1HWC0DI_FP16", "NC1HWC0DI_S8", "ARGB8888_U8"),
        *("YUYV_U8", "YUV422SP_U8", "AYUV444_U8", "RAW10", "RAW12", "RAW16", "RAW24", "RGB16", "RGB20", "RGB24"),
        *("RGB8_IR", "RGB16_IR", "RGB24_IR"),
    ],
}  # fmt: skip

TO_RGB = {
    # The official matrices: rows R, G, B and columns Y, U, V, with 256 for 1.
    "bt601-full": [256, 0, 359, 256, -88, -183, 256, 454, 0],
    "bt601-video": [298, 0, 409, 298, -100, -208, 298, 516, 0],
    "bt709-full": [256, 0, 403, 256, -48, -120, 256, 475, 0],
    "bt709-video": [298, 0, 459, 298, -55, -136, 298, 541, 0],
}
TO_GRAY = [76, 150, 30, 0, 0, 0, 0, 0, 0]


def rows_reversed(matrix: Sequence[int]) -> list[int]:
    return [*matrix[6:], *matrix[3:6], *matrix[:3]]


DEFAULTS: Mapping[str, Any] = {
    **dict.fromkeys(_NUMBERS, 0),
    **dict.fromkeys(SWITCHES, False),
    **dict.fromkeys(_WORDS, ""),
    **dict(zip(MATRIX, rows_reversed(TO_RGB["bt601-video"]), strict=True)),
    **{
        f"{name}_{channel}": bias
        for name in ("input_bias", "output_bias")
        for channel, bias in enumerate((16, 128, 128))
    },
    **{f"var_reci_chn_{channel}": 1.0 for channel in range(4)},
}


def parse(text: str) -> list[Block]:
    """The fields that each block sets."""
    # Enums become strings, so that one schema reads both dialects and leaves the judging of values to us.
    text = re.sub(r"\b(aipp_mode|input_format|model_format)\s*:\s*(\w+)", _quoted, _code(text))
    text = re.sub(r"\binput_edge_idx\s*:\s*(\d+|\[[\d\s,]*\])[,;]?", "", text)  # ATC makes no use of it.
    # SVP starts the next input by repeating related_input_rank within a block.
    text = re.sub(r"(related_input_rank[^{}]*?)(?=related_input_rank)", r"\1} aipp_op {", text).replace(
        "aapp_op", "aipp_op"
    )
    try:
        message = text_format.Parse(text, _message_class()())
    except text_format.ParseError as error:
        if unknown := re.search(r'no field named "(.*?)"', str(error)):
            raise Unfollowed(
                f"prepfold does not know the field {unknown[1]} on line {error.GetLine()}. "
                "Fix its spelling, or describe the input with flags."
            ) from error
        raise InputError(f"Line {error} Fix it: AIPP fields are written `name: value`.".replace("File.", "")) from error
    blocks = [{field.name: value for field, value in block.ListFields()} for block in message.aipp_op]
    if not blocks or any(
        value != value or abs(value) > 2**31 for block in blocks for key, value in block.items() if key in _NUMBERS
    ):
        raise InputError("It needs an `aipp_op { ... }` block with finite numbers. Fix it.")
    return [
        {key: int(v) if isinstance(v, float) and v.is_integer() else v for key, v in block.items()} for block in blocks
    ]


def _code(text: str) -> str:
    return re.sub(r"#.*", "", unicodedata.normalize("NFKC", text))


def _quoted(field: re.Match[str]) -> str:
    by_number = {str(number): name for number, name in enumerate(ENUMS.get(field[1], ()), 1)}
    return f'{field[1]}: "{by_number.get(field[2], field[2])}"'


def fractions(text: str) -> list[tuple[str, str]]:
    """AIPP's integer fields that are written as floats, with their values. Protobuf rejects even `124.0`."""
    found = re.findall(r"(\w+)\s*:\s*(-?\d*(?:\.|\d[eE])[-+\w]*)", _code(text))
    return [(key, value) for key, value in found if key in _NUMBERS and not key.startswith(_FLOATS)]


def render(block: Mapping[str, Any], comments: Sequence[str] = ()) -> str:
    lines = [f"# {comment}" for comment in comments]
    lines += [f"{key}: {str(value).lower() if isinstance(value, bool) else value}" for key, value in block.items()]
    return "aipp_op {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _message_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="aipp.proto")
    block = file.message_type.add(name="aipp_op")
    for names, kind in ((_WORDS, kinds.TYPE_STRING), (SWITCHES, kinds.TYPE_BOOL), (_NUMBERS, kinds.TYPE_DOUBLE)):
        for name in names:
            block.field.add(name=name, number=len(block.field) + 1, type=kind, label=kinds.LABEL_OPTIONAL)
    top = file.message_type.add(name="file")
    top.field.add(name="aipp_op", number=1, type=kinds.TYPE_MESSAGE, type_name=".aipp_op", label=kinds.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("file"))
