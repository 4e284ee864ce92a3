"""Random Resizes with dynamic height and width, converted and judged by onnxruntime."""

import argparse
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import onnx
import onnxruntime

import prepfold
from models.net import Net

TARGETS = ("no-resize", "no-resize", "no-resize", "rk3588", "rv1106", "horizon-x5", "horizon-x3", "ascend310", "tnn")
SCALES = (2, 2, 2, 3, 4, 8, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 1.5, 0.75, 1 / 3)
COORDINATES = ("half_pixel", "pytorch_half_pixel", "asymmetric") * 2 + ("align_corners", "tf_crop_and_resize")
RARE_COORDINATES = {11: ("tf_half_pixel_for_nn",), 19: ("half_pixel_symmetric",)}
"""By the opset that has them, of those drawn."""
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    target: str
    scales: tuple[float, float]


def draw(seed: int) -> Case:
    rng = np.random.default_rng(seed)

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    opset = pick(10, 11, 11, 13, 13, 18, 19)
    scales = (pick(*SCALES), pick(*SCALES)) if rng.random() < 0.3 else (pick(*(s for s in SCALES if s != 1)),) * 2
    attrs = {"mode": pick(*("nearest", "linear", "linear", "cubic")[: 3 + (opset >= 11)])}
    operands = [np.array([1, 1, *scales], np.float32)]
    if opset >= 11:
        rare = RARE_COORDINATES.get(opset, ())
        attrs |= {"coordinate_transformation_mode": pick(*COORDINATES, *rare), "nearest_mode": pick(*ROUNDINGS)}
        crops = attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
        operands.insert(0, np.array([0, 0, 0.25, 0, 1, 1, 1, 0.75] if crops else [], np.float32))
    if opset >= 18 and attrs["mode"] != "nearest":
        attrs["antialias"] = pick(0, 1)
    if attrs["mode"] == "cubic" or attrs.get("antialias"):
        attrs |= {"exclude_outside": pick(0, 0, 1), "cubic_coeff_a": pick(-0.75, -0.5)}
    net = Net(opset, seed)
    x = net.input([pick(1, "n"), 3, "h", "w"])
    # Behind a stride, as in a real network, a picture of ordinary size gives the Resize a short input.
    x = net.op("Resize", net.conv(x, 3, 3, stride=4), *operands, **attrs)
    model = net.model(pick(lambda: x, lambda: x, lambda: net.conv(x, 3, 2, kernel=pick(1, 3)))())
    return Case(model, pick(*TARGETS), scales)


def sizes(case: Case) -> list[tuple[int, int]]:
    """Pictures that give the Resize its shortest input, the next ones, and longer ones, odd and even."""
    shortest = [ceil(1 / scale) for scale in case.scales]
    rows, columns = ([least, least + 1, 2 * least - 1, 2 * least, 3 * least + 1, 37, 64] for least in shortest)
    pairs = [*zip(rows, columns, strict=True), *zip(rows, columns[::-1], strict=True)]
    return [(4 * height, 4 * width) for height, width in dict.fromkeys(pairs)]


def session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def agree(case: Case, converted: onnx.ModelProto) -> bool:
    old, new, rng = session(case.model), session(converted), np.random.default_rng(0)
    for size in sizes(case):
        feeds = {"image": rng.normal(size=(1, 3, *size)).astype(np.float32)}
        [wanted] = old.run(None, feeds)
        try:
            [got] = new.run(None, feeds)
        except Exception:  # onnxruntime's errors share no base class.
            return False
        if got.shape != wanted.shape or not np.abs(got - wanted).max() <= TOLERANCE * np.abs(wanted).max():
            return False
    return True


def outcome(case: Case) -> str:
    result = prepfold.convert(case.model, target=case.target)
    if not agree(case, result.model):
        return "wrong"
    if any("undone" in each.reason for report in result.passes for each in report.skipped):
        return "undone"
    lowering = next((report for report in result.passes if report.name == "legalize-resize"), None)
    return "not needed" if not lowering else "rewritten" if lowering.changes else "refused"


def measure(seeds: Iterable[int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for seed in seeds:
        found = outcome(case := draw(seed))
        counts[found] += 1
        if found in ("wrong", "undone"):
            print(f"seed {seed} for {case.target}: {found}", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    counts = measure(range(parser.parse_args().count))
    for name in ("rewritten", "refused", "not needed", "undone", "wrong"):
        print(f"| {name} | {counts[name]} |")
    raise SystemExit(counts["wrong"] > 0)
