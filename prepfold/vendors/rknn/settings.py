"""`rknn.config`, which computes `(x - mean) / std` and nothing else, and a script around it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import Array, in_layout
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.base import Checking, ModelSpec, Port, per_channel, require, require_float_nchw
from prepfold.vendors.rknn.script_reader import TOOLKIT1, arguments, read

_API = Source(
    "documented",
    "RKNN-Toolkit2 API reference V2.3.2, config",
    "https://github.com/airockchip/rknn-toolkit2/tree/59a913d/doc",
)
_DEFAULT_CHIP = "rk3588"
_AUTO_HYBRID = "auto_hybrid"
"""As a calibrator: the toolkit's own choice of layers for fp16."""
_SCRIPT = '''\
"""Builds an .rknn model. Run it with the python that has rknn-toolkit2; it works in its own folder."""

import os
import sys
{imports}
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # The toolkit loads onnxruntime, which would report its use.

from rknn.api import RKNN

# The channel order to feed, for each input. The runtime swaps no channels.
INPUT_FORMATS = {formats!r}
{wide}
os.chdir(os.path.dirname(os.path.abspath(__file__)))
rknn = RKNN()
rknn.config(
{config})
if rknn.load_onnx(model={model!r}{pinned}) != 0:
    sys.exit("The model did not load.")
{build}if rknn.export_rknn({output!r}) != 0:
    sys.exit("The export failed.")
'''
_BUILD = """\
if rknn.build({}) != 0:
    sys.exit("The build failed.")
"""
_HYBRID_IMPORTS = "import json\nimport tempfile\nfrom pathlib import Path\n\nimport onnx"
_HYBRID = """\

# Hybrid quantization: step 1 writes the toolkit's own graph, and step 2 computes its marked tensors in fp16.
nodes = {{name: node.name for node in onnx.load({model!r}).graph.node for name in (node.name, *node.output)}}
home, dataset = os.getcwd(), os.path.abspath({dataset!r})
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    if rknn.hybrid_quantization_step1(dataset=dataset) != 0:
        sys.exit("The calibration failed.")
    files = {{name.rpartition(".")[2]: name for name in os.listdir()}}
    text, marked = Path(files["cfg"]).read_text("utf-8"), {{}}
    for node in onnx.load(files["model"]).graph.node:
        for tensor in node.output:
            # Where the toolkit rewrites a node, it appends to the name of its result, or else to its own.
            stems = [[name for name in nodes if name and new.startswith(name)] for new in (tensor, node.name)]
            if nodes.get(max(stems[0] or stems[1], key=len, default=None)) in FP16_NODES:
                marked[tensor] = "float16"
    key = "custom_quantize_layers: "
    Path(files["cfg"]).write_text(text.replace(key + "{{}}", key + json.dumps(marked, ensure_ascii=False), 1), "utf-8")
    rknn = RKNN()
    if rknn.hybrid_quantization_step2(files["model"], files["data"], files["cfg"]) != 0:
        sys.exit("The build failed.")
    os.chdir(home)
"""


def write(order: ModelSpec) -> Settings:
    chip = order.chip or Chip(chip=_DEFAULT_CHIP)
    fields: dict[str, Any] = {}
    if order.stages:
        fields["mean_values"], fields["std_values"] = map(list, zip(*map(_values, order.ports), strict=True))
    fields["target_platform"] = chip.chip
    fields |= {"optimization_level": int(order.optimize)} if order.optimize else {}
    fields |= {"disable_rules": list(rules)} if (rules := order.options.get("disable_rules")) else {}
    formats = [port.stage.source_format if port.stage else None for port in order.ports]
    quantized = chip.precision == "int8" and not order.quantized
    calibrator = [None, *order.options.get("calibrator", ())][-1] if quantized else None
    fields |= {"quantized_algorithm": calibrator} if calibrator not in (None, _AUTO_HYBRID) else {}
    wide, dataset = order.options.get("wide", ()) if quantized else (), f"{order.calibration}/dataset.txt"
    build = f"do_quantization=True, dataset={dataset!r}" if quantized else "do_quantization=False"
    build = _BUILD.format(build + f", {_AUTO_HYBRID}=True" * (calibrator == _AUTO_HYBRID))
    shapes = [[dim if isinstance(dim, int) else 1 for dim in port.shape] for port in order.ports]
    batch_only = any(isinstance(port.shape[0], str) for port in order.ports if port.shape) and all(
        isinstance(dim, int) for port in order.ports for dim in port.shape[1:]
    )
    text = _SCRIPT.format(
        formats=formats,
        config="".join(f"    {key}={value!r},\n" for key, value in fields.items()),
        model=order.model_from_file,
        pinned=f", inputs={[port.name for port in order.ports]!r}, input_size_list={shapes}" * batch_only,
        imports=_HYBRID_IMPORTS if wide else "",
        wide="FP16_NODES = {\n" + "".join(f"    {name!r},\n" for name in wide) + "}\n" if wide else "",
        build=_HYBRID.format(model=order.model_from_file, dataset=dataset) if wide else build,
        output=artifact_name(order),
    )
    notes = [] if order.chip else ["target_platform is rk3588, since no --target was given."]
    notes += ["The script fixes the dynamic batch at 1."] * batch_only
    notes += ["It needs a calibration set: `prepfold pack MODEL FOLDER -o calibration`, beside it."] * quantized
    command = ("python", str(order.file or f"{order.model.stem}.rknn.py"))
    return Settings(
        vendor="rknn", fields={**fields, "input_formats": formats}, text=text, command=command, notes=tuple(notes)
    )


def artifact_name(order: ModelSpec) -> str:
    return order.artifact or f"{order.model.stem}.rknn"


def _values(port: Port) -> tuple[list[float], list[float]]:
    if (d := port.stage) is None:
        count = port.shape[1] if len(port.shape) > 1 and isinstance(port.shape[1], int) else 1
        return [0.0] * count, [1.0] * count
    require_float_nchw(d, "rknn.config")
    require(d.source_format == d.model_color, "RKNN's runtime neither swaps channels nor converts colours")
    require(not d.geometry, "RKNN's runtime neither resizes, crops nor pads")
    mean, factor = per_channel(d)
    return mean, [float(f"{1 / each:.8g}") for each in factor]


def simulate(frame: Array, d: Description, chip: Chip) -> Array:
    mean, std = (np.array(each, np.float32)[:, None, None] for each in _values(Port("", (), d)))
    return np.asarray((np.ascontiguousarray(in_layout(frame, d.source_layout, "nchw")) - mean) / std, np.float32)


def check(text: str, checking: Checking) -> Iterator[Verdict]:
    if checking.chip.vendor == "rknn" and (old := [key for key in arguments(text) if key in TOOLKIT1]):
        reason = f"Only the first rknn-toolkit has {' and '.join(old)}. `convert --from` rewrites the script."
        yield Verdict("first-toolkit", "unsupported", reason, _API)
    for each in read(text):
        if each.said and max(map(abs, (*each.said["mean"], *each.said["std"]))) <= 1 and any(each.said["mean"]):
            reason = (
                f"The mean and std of input {each.selector} look like values for 0..1, but RKNN applies them to 0..255."
            )
            yield Verdict("unit-mean", "wrong", f"{reason} Multiply both by 255.", _API)


def assumed_chip(precision: str | None, own_file: str | None) -> Chip | None:
    return Chip(vendor="rknn", chip=_DEFAULT_CHIP, precision=precision) if precision else None
