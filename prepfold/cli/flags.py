"""Flags that several commands share. Their values stay text: `options` parses them, as it does a recipe's."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from prepfold.options.choices import FILTERS, FITS, PRESETS, SOURCE_DTYPES, SOURCE_FORMATS, YUV_STANDARDS
from prepfold.report.saving import check_report_path

F = TypeVar("F", bound=Callable[..., Any])
_TASKS = "classify, multilabel, detect, segment, text, keypoints, embed or dense"


def _group(*flags: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return apply


def _flag(name: str, metavar: str, text: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(name, metavar=metavar, help=text, **settings)


def _checked_reports(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    for path in paths:
        check_report_path(path)
    return paths


description = _group(
    _flag("--recipe", "FILE", "A TOML file with these flags as keys. Flags override it."),
    click.option(
        "--from",
        "from_file",
        metavar="FILE|auto",
        help="Read the description from a framework's or a vendor's file; auto finds the framework's.",
    ),
    _flag("--model-color", "rgb|bgr|gray", "The channel order that the model was trained on. [rgb]"),
    _flag("--model-layout", "nchw|nhwc", "The model's layout, where its shape leaves a doubt."),
    _flag("--divisor", "D", "The model expects (pixel / D - M) / S. [1]"),
    _flag("--mean", "M", "One value, or one a channel in the model's order: 104,117,123. [0]"),
    _flag("--std", "S", "As --mean. It divides: for a scale of 0.017, write 1/0.017. [1]"),
    _flag("--preset", "NAME", f"Named values for D, M and S: {', '.join(PRESETS)}."),
    _flag("--source-format", "FORMAT", f"What the application feeds: {', '.join(SOURCE_FORMATS)}."),
    _flag("--source-layout", "nchw|nhwc", "Its layout. [the model's]"),
    _flag("--source-dtype", "TYPE", f"Its type: {', '.join(SOURCE_DTYPES)}. int8 is pixel - 128. [the model's]"),
    _flag("--source-quant", "SCALE,ZP", "Integer input with pixel = (q - ZP) * SCALE."),
    _flag("--yuv", "STANDARD", f"Required with a YUV source: {', '.join(YUV_STANDARDS)}."),
    _flag("--source-planes", "1|2", "NV12 or NV21 as one tensor, or as Y and UV. [1]"),
    _flag("--source-size", "WxH", "The frames' size, if it is not the model's."),
    _flag("--fit", "HOW", f"How pictures fit: {', '.join(FITS)}. Without --source-size, the application does it."),
    _flag("--resize", "N|WxH", "Resize the shorter side to N, or the whole to WxH; then crop to the model's size."),
    _flag("--filter", "NAME", f"Of the resize: {', '.join(FILTERS)}. [bilinear]"),
    click.option("--antialias/--no-antialias", default=None, help="Resize as Pillow does, and not as OpenCV. [no]"),
    _flag("--rounding", "down|nearest|up", "Of a side that keeps the ratio. [down with --resize, else nearest]"),
    _flag("--centering", "down|even", "Where a crop starts if the excess is odd: torchvision's is even. [down]"),
    _flag("--anchor", "center|top-left|X,Y", "Where the frame's corner goes. [center]"),
    _flag("--pad-value", "V", "The pixel value around a letterboxed frame. [114]"),
    _flag("--input", "NAME", "Which input these flags describe. Repeatable.", multiple=True),
    _flag(
        "--input-shape", "[NAME:]N,C,H,W", "The input's shape. Several give one artifact for them all.", multiple=True
    ),
    _flag(
        "--set-input", "NAME=VALUE", "Make an input a constant: numbers, or an .npy file. Repeatable.", multiple=True
    ),
)
target = _flag("--target", "T", "A chip from `prepfold targets`, or a TOML file. audit takes several.", multiple=True)
precision = _flag("--precision", "int8|fp16", "How the vendor will compile. [int8 where the chip has it]")
attributes = click.option(
    "--attr", "attributes", metavar="LINE", help="The tensor's line, as the vendor's demos print it."
)
rewriting = _group(
    precision,
    _flag("--preprocess", "auto|fold|insert|vendor", "Where the steps go. [auto]"),
    _flag("--border", "auto|add|pad|map", "How a mean is folded into a Conv that pads. [the cheapest]"),
    click.option("--allow-approximate", is_flag=True, help="Permit inexact rewrites; their error is reported."),
    _flag("--cut", "none|auto|TENSOR,...", "End the NPU's model early, and leave the rest to a tail for the host."),
    _flag("--keep", "NODE", "Leave this node as it is. Repeatable.", multiple=True),
    _flag("--lowering", "[NODE:]NAME", "Rewrite this Resize, or all, in this way. Repeatable.", multiple=True),
)
toolchain = _group(
    _flag("--toolchain", "PYTHON", "An interpreter with the vendor's compiler, docker:IMAGE, or a command."),
    _flag("--timeout", "SECONDS", "The time that the compiler may take for one model."),
)
report = _flag(
    "--report", "FILE", "Write a .json or .html report. Repeatable.", multiple=True, callback=_checked_reports
)
judging = _group(
    _flag(
        "--fail-on",
        "STATUS",
        "The mildest finding that fails: unknown, cpu, wrong, unsupported; or never. [audit: cpu]",
    ),
    _flag("--accept", "PATTERN", "A known finding: RULE, OP, NODE or RULE@NODE, with *. Repeatable.", multiple=True),
    report,
)
task = _group(
    _flag("--task", "[OUTPUT:]KIND", f"What the outputs mean: {_TASKS}. Repeatable.", multiple=True),
    _flag("--boxes", "LAYOUT", "A detector's rows, such as xywh,objectness or yxyx, where nothing shows them."),
    _flag("--names", "FILE", "The classes' names or the characters, one on each line."),
)
verdict = _group(
    _flag("--labels", "PATH", "The truth for --images, to give the task's own metric."),
    _flag("--min-agreement", "FRACTION", "What the verdict needs; 0 accepts any finite result. [the task's]"),
)
passes = click.option(
    "--pass", "passes", multiple=True, metavar="FILE.py[:FUNCTION]", help="Your own onnx-graphsurgeon pass. Repeatable."
)
images = _flag("--images", "PATH", "A picture or a folder to run the model on as well. Repeatable.", multiple=True)
test_images = _flag("--images", "PATH", "Other pictures, to judge the result on. Repeatable.", multiple=True)
calibration = _flag(
    "--calibration",
    "PATH",
    "The converter's calibration pictures: a folder or a dataset.txt. Repeatable.",
    multiple=True,
)
runner = _flag(
    "--runner",
    "python|c",
    "Write code for the board: a Python runner, or a C header and tail. Repeatable.",
    multiple=True,
)
cache = _flag("--cache", "DIR|none", "Where results are kept for later runs. [~/.cache/prepfold/builds]")
tail = _flag("--tail", "FILE", "The tail of a model that was cut. [STEM.tail.onnx beside it]")
json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Without the flags that were left out, which must not override a recipe."""
    said = {key: value for key, value in flags.items() if value not in (None, ())}
    return {key: value for key, value in said.items() if value is not False or key in ("antialias", "tune")}


def as_words(flags: dict[str, Any]) -> list[str]:
    """The flags as they would be typed again."""
    words = []
    for key, value in given(flags).items():
        name = "--pass" if key == "passes" else f"--{key.removesuffix('_file').replace('_', '-')}"
        for each in value if isinstance(value, tuple) else [value]:
            if not isinstance(each, bool):
                words += [name, str(each)]
            elif each:
                words.append(name)
            else:
                words.append(name.replace("--", "--no-"))
    return words
