"""Every known mistake: what it is, how each vendor's user fixes it, and how it is replayed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from prepfold.diagnosis import faults
from prepfold.diagnosis.faults import Fault, Scene


@dataclass(frozen=True)
class Mistake:
    id: str
    explanation: str
    fixes: Mapping[str, str]
    """By vendor; "" is for all others."""
    replays: Callable[[Scene], Iterator[Fault]] = lambda scene: iter(())
    telling_image: str = "a colourful photograph"


_SETTINGS = "`prepfold settings` prints the right values"

MISTAKES = [
    Mistake(
        "none", "The board agrees with the model, up to noise such as quantization adds", {"": "Nothing to fix here."}
    ),
    Mistake(
        "unexplained",
        "No known mistake explains this",
        {
            "": "Check that the picture, the model and the description are the board's; then try --board-input "
            "and `prepfold audit`."
        },
    ),
    Mistake(
        "channel-swap",
        "Red and blue are swapped",
        {
            "": "Feed the channels in the other order; OpenCV reads BGR.",
            "rknn": "Feed the channels in the other order. RKNN swaps none for you, not even with quant_img_RGB2BGR.",
            "horizon": "Set input_type_train to what the model was trained on, and input_type_rt to what you feed.",
            "aipp": "For RGB input flip rbuv_swap_switch; for YUV input exchange rows 0 and 2 of the matrix.",
            "svp": "Set input_format to what you feed, and model_format to what the model was trained on.",
            "tnn": "Flip reverse_channel in MatConvertParam.",
        },
        faults.channel_swap,
        "a photograph with strong reds and blues",
    ),
    Mistake(
        "statistics-order",
        "The mean and std are in the other channel order",
        {"": f"List them in the model's channel order; {_SETTINGS}."},
        faults.statistics_reversed,
    ),
    Mistake(
        "int8-wrap",
        "The shift between uint8 and int8 is missed or done twice",
        {
            "": "int8 input is pixel - 128, subtracted once and not merely cast. `prepfold pack` writes it.",
            "horizon": "hrt_model_exec and the .bin take RGB and BGR as int8 pixel - 128, but NV12 as plain uint8. "
            "HB_ONNXRuntime subtracts by itself: give it uint8.",
            "rknn": "With pass_through = 0 feed uint8 and say RKNN_TENSOR_UINT8; with 1, feed `prepfold pack "
            "--native`.",
        },
        faults.int8_wrap,
    ),
    Mistake(
        "normalized-twice",
        "The input is normalized twice",
        {
            "": "Normalize in one place only: the application, the vendor's settings, or the graph.",
            "rknn": "mean_values and std_values in rknn.config already normalize: feed plain 0..255 pixels.",
            "horizon": "mean_value and scale_value already normalize: feed plain pixels, or set norm_type: "
            "no_preprocess.",
            "aipp": "mean_chn, min_chn and var_reci_chn already normalize: feed plain pixels.",
        },
        faults.normalized_twice,
    ),
    Mistake(
        "not-normalized",
        "The input is not normalized",
        {
            "": f"Apply the mean and std; {_SETTINGS}.",
            "rknn": "Set mean_values and std_values in rknn.config. pass_through = 1 skips them.",
            "horizon": "Set mean_value and scale_value, and norm_type: data_mean_and_scale.",
            "aipp": "Set mean_chn, min_chn and var_reci_chn.",
            "tnn": "Set scale and bias in MatConvertParam.",
        },
        faults.not_normalized,
    ),
    Mistake(
        "missing-255",
        "A mean and std for 0..1 are applied to 0..255",
        {"": f"Multiply both by 255; {_SETTINGS}."},
        faults.missing_255,
        "a very dark photograph",
    ),
    Mistake(
        "extra-255",
        "Pixels are divided by 255 although the model or its settings expect 0..255",
        {"": "Feed plain 0..255 pixels."},
        faults.extra_255,
    ),
    Mistake(
        "std-multiplied",
        "The std multiplies instead of dividing",
        {
            "": f"Give 1 / std where a factor is wanted; {_SETTINGS}.",
            "rknn": "std_values divide: give the std itself, not its reciprocal.",
            "horizon": "scale_value multiplies: give 1 / std.",
            "aipp": "var_reci_chn multiplies: give 1 / std.",
        },
        faults.std_multiplied,
    ),
    Mistake(
        "layout",
        "The input's layout is mixed up",
        {
            "": "Transpose the buffer to the layout that the compiled model takes.",
            "rknn": "Feed NHWC and set fmt to RKNN_TENSOR_NHWC, although the ONNX input is NCHW.",
            "horizon": "Feed the layout that input_layout_rt names.",
            "aipp": "With AIPP the input is packed NHWC, although the ONNX input is NCHW.",
        },
        faults.layout,
    ),
    Mistake(
        "row-stride",
        "The rows are not as far apart as the board takes them to be, which shears the picture",
        {
            "": "Copy row by row into a buffer with the stride that the runtime reports.",
            "rknn": "With pass_through = 1, query RKNN_QUERY_NATIVE_INPUT_ATTR, allocate size_with_stride and pad each "
            "row to w_stride (`prepfold pack --native`). With 0, feed dense rows.",
        },
        faults.row_stride,
        "a photograph with vertical edges",
    ),
    Mistake(
        "uv-swap",
        "U and V are swapped: NV12 and NV21 are mixed up",
        {"": "Feed the other of NV12 and NV21.", "aipp": "Flip rbuv_swap_switch."},
        faults.uv_swap,
    ),
    Mistake(
        "yuv-range",
        "Full and video range are mixed up",
        {
            "": "Name the frames' range with --yuv. OpenCV's own conversion makes video range.",
            "horizon": "Set input_space_and_range: bt601_video for frames from OpenCV or video, regular for full "
            "range.",
            "aipp": f"Use the matrix and input_bias_0 of the frames' range; {_SETTINGS}.",
        },
        partial(faults.other_standard, pair=("full", "video")),
        "a photograph with deep blacks and bright whites",
    ),
    Mistake(
        "yuv-matrix",
        "BT.601 and BT.709 are mixed up",
        {"": "Name the frames' standard with --yuv; HD video is mostly BT.709."},
        partial(faults.other_standard, pair=("601", "709")),
        "a photograph with saturated greens and reds",
    ),
    Mistake(
        "stretch-letterbox",
        "The picture is fitted to the input in another way",
        {"": "Fit it as the model was trained; `prepfold pack --fit` shows how."},
        faults.stretched,
        "a photograph that is much wider than high",
    ),
    Mistake(
        "resize-coordinates",
        "A Resize is computed by another rule",
        {"": "`prepfold convert --target` rewrites it exactly; add --lowering if its rules do not object."},
        faults.resize_coordinates,
        "a photograph with fine detail",
    ),
    Mistake(
        "blocked-output",
        "The output is still in the chip's own layout",
        {
            "": "Reorder it to NCHW; `prepfold unpack` does.",
            "rknn": "Use rknn_outputs_get, or reorder the native NC1HWC2 or NHWC output; `prepfold unpack` does.",
        },
    ),
    Mistake(
        "not-dequantized",
        "The output is still quantized",
        {
            "": "Apply (q - zero_point) * scale, or give them with --board-quant.",
            "rknn": "Set want_float = 1, or apply (q - zp) * scale.",
        },
    ),
    Mistake(
        "output-range",
        "One int8 scale serves parts of very different ranges, such as boxes and scores",
        {"": "End the NPU's model before they are joined: `prepfold convert --cut auto`."},
    ),
    Mistake(
        "sigmoid-twice",
        "A sigmoid is applied once too often",
        {"": "The numbers are probabilities already: take the sigmoid out of your own code."},
    ),
    Mistake(
        "sigmoid-missing",
        "The numbers are logits where the model gives probabilities",
        {"": "The board's model ends before the sigmoid: apply it in your own code, or run the model's tail."},
    ),
]
BY_ID = {mistake.id: mistake for mistake in MISTAKES}


def ways_to_err(scene: Scene) -> Iterator[tuple[str, Fault]]:
    """Every way of making a mistake that suits a scene, with the mistake's id."""
    for mistake in MISTAKES:
        for fault in mistake.replays(scene):
            yield mistake.id, fault
            if fault.stage:
                yield mistake.id, replace(fault, saturates=True)
