"""`rknn.config`, which computes `(x - mean) / std` and nothing else, and a script around it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prepfold.io.templates import rendered
from prepfold.quantization.plan import Plan
from prepfold.results import Settings
from prepfold.targets.files import Chip
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.rknn.script_reader import TOOLKIT1, arguments, read
from prepfold.vendors.spec import Checking, ModelSpec, Port
from prepfold.vendors.stages import NEEDS_CALIBRATION, mean_and_std, require, require_float_nchw

_API = Source(
    "documented",
    "RKNN-Toolkit2 API reference V2.3.2, config",
    "https://github.com/airockchip/rknn-toolkit2/tree/59a913d/doc",
)
_DEFAULT_CHIP = "rk3588"
AUTO_HYBRID = "auto_hybrid"
"""As a calibrator: the toolkit's own choice of layers for fp16."""


def write(spec: ModelSpec) -> Settings:
    chip = spec.chip or Chip(chip=_DEFAULT_CHIP)
    quantizes = chip.precision == "int8" and not spec.quantized
    calibrator = spec.plan.calibrator if quantizes else None
    config: dict[str, Any] = {}
    if spec.stages:
        config["mean_values"], config["std_values"] = map(list, zip(*map(_values, spec.ports), strict=True))
    config["target_platform"] = chip.chip
    if spec.sizes:
        require(not (spec.plan.wide or spec.plan.ranges), "hybrid quantization would keep only one of its shapes")
        config["dynamic_input"] = [
            [[size.get(str(n), n) for n in port.shape] for port in spec.ports] for size in spec.sizes
        ]
    if spec.optimize:
        config["optimization_level"] = int(spec.optimize)
    if rules := spec.workarounds.get("disable_rules"):
        config["disable_rules"] = list(rules)
    if calibrator not in (None, AUTO_HYBRID):
        config["quantized_algorithm"] = calibrator

    notes, pinned = [], {}
    if not spec.chip:
        notes.append("target_platform is rk3588, since no --target was given.")
    shapes = {port.name: port.fixed_shape for port in spec.ports}
    if (
        not spec.sizes
        and None not in shapes.values()
        and any(shapes[port.name] != list(port.shape) for port in spec.ports)
    ):
        pinned = shapes
        notes.append("The script fixes the dynamic batch at 1.")
    if quantizes:
        notes.append(NEEDS_CALIBRATION)

    formats = [port.stage and port.stage.source_format for port in spec.ports]
    text = rendered(
        Path(__file__).with_name("build_script.py.j2"),
        formats=formats,
        config=config,
        model=spec.model_from_file,
        pinned=pinned,
        wide=spec.wide_nodes if quantizes else (),
        ranges=_ranges(spec.plan) if quantizes else {},
        dataset=f"{spec.calibration}/dataset.txt" if quantizes else None,
        auto_hybrid=calibrator == AUTO_HYBRID,
        artifact=artifact_name(spec),
    )
    command = spec.script_command(".rknn.py")
    fields = {**config, "input_formats": formats}
    return Settings(vendor="rknn", fields=fields, text=text, command=command, notes=tuple(notes))


def _ranges(plan: Plan) -> dict[str, tuple[float, ...]]:
    rows = {name: (*plan.extremes.get(name, (0, 0)), *span) for name, span in plan.ranges.items()}
    return {name: tuple(float(f"{each:.7g}") for each in row) for name, row in rows.items() if row[3] > row[2]}


def artifact_name(spec: ModelSpec) -> str:
    return spec.artifact_name(".rknn")


def _values(port: Port) -> tuple[list[float], list[float]]:
    if (d := port.stage) is None:
        count = port.shape[1] if len(port.shape) > 1 and isinstance(port.shape[1], int) else 1
        return [0.0] * count, [1.0] * count
    require_float_nchw(d, "rknn.config")
    require(d.source_format == d.model_color, "RKNN's runtime neither swaps channels nor converts colours")
    require(not d.geometry, "RKNN's runtime neither resizes, crops nor pads")
    return mean_and_std(d)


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
