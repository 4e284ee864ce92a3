"""Every known mistake: what it is, how to fix it, and how it is replayed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from prepfold.diagnosis import faults
from prepfold.diagnosis.faults import Fault, Scene


@dataclass(frozen=True)
class Mistake:
    id: str
    explanation: str
    fix: str
    """Unless the vendor has its own."""
    replays: Callable[[Scene], Iterator[Fault]] = lambda scene: iter(())
    telling_image: str = "a colourful photograph"


_SETTINGS = "`prepfold settings` prints the right values"

MISTAKES = [
    Mistake("none", "The board agrees with the model, up to noise such as quantization adds", "Nothing to fix here."),
    Mistake(
        "unexplained",
        "No known mistake explains this",
        "Check that the picture, the model and the description are the board's; then try --board-input "
        "and `prepfold audit`.",
    ),
    Mistake(
        "channel-swap",
        "Red and blue are swapped",
        "Feed the channels in the other order; OpenCV reads BGR.",
        faults.channel_swap,
        "a photograph with strong reds and blues",
    ),
    Mistake(
        "statistics-order",
        "The mean and std are in the other channel order",
        f"List them in the model's channel order; {_SETTINGS}.",
        faults.statistics_reversed,
    ),
    Mistake(
        "int8-wrap",
        "The shift between uint8 and int8 is missed or done twice",
        "int8 input is pixel - 128, subtracted once and not merely cast. `prepfold pack` writes it.",
        faults.int8_wrap,
    ),
    Mistake(
        "normalized-twice",
        "The input is normalized twice",
        "Normalize in one place only: the application, the vendor's settings, or the graph.",
        faults.normalized_twice,
    ),
    Mistake(
        "not-normalized",
        "The input is not normalized",
        f"Apply the mean and std; {_SETTINGS}.",
        faults.not_normalized,
    ),
    Mistake(
        "missing-255",
        "A mean and std for 0..1 are applied to 0..255",
        f"Multiply both by 255; {_SETTINGS}.",
        faults.missing_255,
        "a very dark photograph",
    ),
    Mistake(
        "extra-255",
        "Pixels are divided by 255 although the model or its settings expect 0..255",
        "Feed plain 0..255 pixels.",
        faults.extra_255,
    ),
    Mistake(
        "std-multiplied",
        "The std multiplies instead of dividing",
        f"Give 1 / std where a factor is wanted; {_SETTINGS}.",
        faults.std_multiplied,
    ),
    Mistake(
        "layout",
        "The input's layout is mixed up",
        "Transpose the buffer to the layout that the compiled model takes.",
        faults.layout,
    ),
    Mistake(
        "row-stride",
        "The rows are not as far apart as the board takes them to be, which shears the picture",
        "Copy row by row into a buffer with the stride that the runtime reports.",
        faults.row_stride,
        "a photograph with vertical edges",
    ),
    Mistake(
        "uv-swap",
        "U and V are swapped: NV12 and NV21 are mixed up",
        "Feed the other of NV12 and NV21.",
        faults.uv_swap,
    ),
    Mistake(
        "yuv-range",
        "Full and video range are mixed up",
        "Name the frames' range with --yuv. OpenCV's own conversion makes video range.",
        partial(faults.other_standard, pair=("full", "video")),
        "a photograph with deep blacks and bright whites",
    ),
    Mistake(
        "yuv-matrix",
        "BT.601 and BT.709 are mixed up",
        "Name the frames' standard with --yuv; HD video is mostly BT.709.",
        partial(faults.other_standard, pair=("601", "709")),
        "a photograph with saturated greens and reds",
    ),
    Mistake(
        "stretch-letterbox",
        "The picture is fitted to the input in another way",
        "Fit it as the model was trained; `prepfold pack --fit` shows how.",
        faults.stretched,
        "a photograph that is much wider than high",
    ),
    Mistake(
        "resize-coordinates",
        "A Resize is computed by another rule",
        "`prepfold convert --target` rewrites it exactly; add --lowering if its rules do not object.",
        faults.resize_coordinates,
        "a photograph with fine detail",
    ),
    Mistake(
        "blocked-output",
        "The output is still in the chip's own layout",
        "Reorder it to NCHW; `prepfold unpack` does.",
    ),
    Mistake(
        "not-dequantized",
        "The output is still quantized",
        "Apply (q - zero_point) * scale, or give them with --board-quant.",
    ),
    Mistake(
        "output-range",
        "One int8 scale serves parts of very different ranges, such as boxes and scores",
        "End the NPU's model before they are joined: `prepfold convert --cut auto`.",
    ),
    Mistake(
        "sigmoid-twice",
        "A sigmoid is applied once too often",
        "The numbers are probabilities already: take the sigmoid out of your own code.",
    ),
    Mistake(
        "sigmoid-missing",
        "The numbers are logits where the model gives probabilities",
        "The board's model ends before the sigmoid: apply it in your own code, or run the model's tail.",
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
