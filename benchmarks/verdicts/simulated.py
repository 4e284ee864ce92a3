"""Any target's rules against its compiler's placement and its simulator's values, on common ops and random Resizes.

Run it after an upgrade of a compiler: each disagreement that it prints is a rule to revise.
"""

import argparse
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np
import onnx
import onnxruntime

import prepfold
from benchmarks.verdicts import horizon_cases
from benchmarks.verdicts.batches import BatchCompiler, Measured, noise
from benchmarks.verdicts.horizon_cases import Case
from benchmarks.verdicts.operators import records
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.simulator import Simulator
from prepfold.quantization.statistics import Collector, over_all
from prepfold.targets.findings import Judged
from prepfold.targets.target import Target
from prepfold.vendors.registry import read_target, vendor_of

COMMON = [
    *[
        "Abs",
        "Elu",
        "Erf",
        "Exp",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Mish",
        "Relu",
        "Sigmoid",
        "Softplus",
        "Tanh",
        "Sqrt",
        "Clip",
        "PRelu",
    ],
    *["BatchNormalization", "GlobalAveragePool", "GlobalMaxPool", "InstanceNormalization", "Gemm", "Tile", "Expand"],
    *(f"{op} {kind}" for op in ("Add", "Mul") for kind in ("scalar", "channels", "plane", "tensor", "pooled", "map")),
    *("Sub tensor", "Div scalar", "Div tensor", "Max tensor", "Min scalar", "Pow 2"),
    *("ReduceMean C", "ReduceMean W", "ReduceMean HW", "ReduceSum C", "ReduceMax C", "ReduceL2 C"),
    *("Softmax C", "Softmax W", "Softmax tokens", "LayerNormalization W"),
    *("MaxPool 3/2", "MaxPool 5/1", "MaxPool 13/1", "MaxPool ceil", "MaxPool dilated"),
    *("AveragePool 2/2", "AveragePool 3/1", "AveragePool 3/1 uncounted", "AveragePool ceil"),
    *("Conv 3/2 in 4", "Conv 7/1 in 32", "Conv 31/1 in 32", "Conv dilated", "Conv patches 16"),
    *("ConvTranspose 2/2 in 1", "ConvTranspose 4/2 in 1", "ConvTranspose 4/2 in 32", "ConvTranspose 3/3 in 1"),
    *("DepthToSpace 2 DCR", "DepthToSpace 2 CRD", "SpaceToDepth 2", "Pad constant", "Pad reflect", "Pad edge"),
    *("Slice C", "Slice H", "Slice W", "Slice HW step", "Gather C", "Gather H", "Gather W", "Concat C", "Concat W"),
    *("Split C", "Transpose 0132", "Transpose 0231", "MatMul by constant", "MatMul of constant", "MatMul tensors"),
]


def _deconvolution(stride: int, kernel: int, pads: int = 0) -> Case:
    attrs = {"group": 4, "strides": [stride, 1], "kernel_shape": [kernel, 1], "pads": [pads, 0] * 2}
    return Case("ConvTranspose", [1, 4, 5, 6], [np.ones((4, 1, kernel, 1), np.float32)], attrs)


def _enlarging(stride: int, kernel: int, pads: tuple[int, int], more: int = 0, group: int = 1) -> Case:
    """`pads` are at the start and the end of both axes, and `more` is the output_padding."""
    weights = np.random.default_rng(0).normal(size=(4, 4 // group, kernel, kernel)).astype(np.float32)
    attrs = {"group": group, "strides": [stride] * 2, "kernel_shape": [kernel] * 2, "output_padding": [more] * 2}
    return Case("ConvTranspose", [1, 4, 5, 6], [weights], attrs | {"pads": np.repeat(pads, 2).tolist()})


def _with_map(op: str, shape: list[int], *of_map: int) -> Case:
    return Case(op, shape, [np.random.default_rng(0).normal(size=of_map).astype(np.float32)], {})


def _resize(
    before: tuple[int, int], after: tuple[int, int], mode: str, coordinates: str, rounding: str = "floor"
) -> Case:
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    return Case("Resize", [1, 4, *before], [*[np.zeros(0, np.float32)] * 2, np.array([1, 4, *after])], attrs)


LIMITS = {
    **{f"depthwise ConvTranspose {n}/{n}": _deconvolution(n, n) for n in (8, 9, 15, 16)},
    **{f"depthwise ConvTranspose 20/8 less {pads}": _deconvolution(8, 20, pads) for pads in (3, 4)},
    **{f"ConvTranspose 4/2 less {a} and {b}": _enlarging(2, 4, (a, b)) for a, b in ((1, 2), (2, 1), (0, 2))},
    **{
        f"ConvTranspose {k}/2 less {pads} plus 1": _enlarging(2, k, (pads, pads), 1)
        for k, pads in ((3, 1), (3, 0), (2, 1))
    },
    "depthwise ConvTranspose 3/2 less 1 plus 1": _enlarging(2, 3, (1, 1), 1, group=4),
    **{f"ConvTranspose {n}/{n}": _enlarging(n, n, (0, 0)) for n in (9, 12)},
    "ConvTranspose 18/9 less 4": _enlarging(9, 18, (4, 4)),
    **{f"{op} by rows": _with_map(op, [1, 8, 12, 16], 1, 1, 12, 1) for op in ("Add", "Mul")},
    "Mul by rows of channels": _with_map("Mul", [1, 8, 12, 16], 1, 8, 12, 1),
    "Resize by 3 and 1": _resize((6, 8), (18, 8), "nearest", "half_pixel", "round_prefer_floor"),
    **{f"Slice from {n}": Case("Slice", [1, 8, 12, 16], [np.array([each]) for each in (n, 10, 2)], {}) for n in (0, 1)},
    "Transpose 0213": Case("Transpose", [1, 8, 12, 16], [], {"perm": [0, 2, 1, 3]}),
    "Transpose 0213 last": Case("Transpose", [1, 8, 12, 16], [], {"perm": [0, 2, 1, 3]}, last=True),
    "Mul that stretches": Case("Mul", [1, 8, 1, 1], [np.ones((1, 1, 2, 3), np.float32)], {}),
    "Add that stretches": Case("Add", [1, 8, 1, 1], [np.ones((1, 1, 2, 3), np.float32)], {}),
    "MatMul by constant of rank 4": Case("MatMul", [1, 4, 8, 8], [np.eye(8, 12, dtype=np.float32)[None, None]], {}),
    **{
        f"MatMul of {n} narrow rows": Case("MatMul", [1, 8, n, 2], [np.eye(2, 3, dtype=np.float32)], {}) for n in (7, 8)
    },
    **{f"Resize of {n} rows cubic": _resize((n, 10), (2 * n + 1, 10), "cubic", "half_pixel") for n in (2, 8)},
    **{f"Resize by {n}": _resize((5, 3), (5 * n, 3 * n), "linear", "half_pixel") for n in (8, 16)},
    **{f"Resize of {n} columns": _resize((2, n), (1, n), "nearest", "asymmetric") for n in (1024, 8192)},
    "Resize of a pixel": _resize((1, 1), (4, 4), "nearest", "asymmetric"),
    "Resize of a row": _resize((1, 8), (5, 8), "linear", "align_corners"),
    "Resize of two columns": _resize((9, 2), (9, 3), "linear", "pytorch_half_pixel"),
}
"""On both sides of limits that random Resizes, or their lowerings, have met."""
NAMED = [*COMMON, *LIMITS]
_VERDICTS = {"unsupported": "fails", "wrong": "wrong", "cpu": "cpu"}
_SHORTFALL_DB, _SOUND_DB = 8, 28
"""Values are wrong if they are so far below what rounding alone gives, and below the second figure too."""


def resizes(seed: int, count: int) -> dict[str, Case]:
    return {f"resize {seed} {n}": case for n, case in enumerate(horizon_cases.draw("resize", count, seed))}


def _drawn(name: str) -> Case:
    _, seed, number = name.split()
    return resizes(int(seed), int(number) + 1)[name]


def model_for(name: str, chip: str) -> onnx.ModelProto:
    if name in records.CASES:
        return records.model_for(name, chip)
    model = horizon_cases.model_of({0: LIMITS.get(name) or _drawn(name)})
    if vendor_of(read_target(chip)[0]).reads_qdq:  # For scales by channel. These nodes mean the same in both.
        model.opset_import[0].version = 13
    return model


def foreseen(model: onnx.ModelProto, target: Target) -> str:
    judged = Judged(infer(from_proto(model)), target)
    statuses = {each.status for each in (*judged.model_findings(), *judged.verdicts.values()) if each}
    return next((verdict for status, verdict in _VERDICTS.items() if status in statuses), "npu")


def agrees(said: str, found: str, target: Target) -> bool:
    """Where a layer on the CPU is fatal, the audit calls it unsupported."""
    return said == found.split()[0] or (target.refuses_cpu_layers and {said, found.split()[0]} == {"fails", "cpu"})


def verdict(model: onnx.ModelProto, result: Measured, target: Target) -> str:
    """With the signal to noise against `model`."""
    if not result.outputs:
        return "fails"
    graph, feeds = infer(from_proto(model)), noise(model)
    [right], [simulated] = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds),
        result.outputs.values(),
    )
    quantized = QuantizedGraph(graph, target.scheme)
    ranges = over_all(Collector(graph, quantized.tensors).ranges([feeds]))
    [rounded] = (
        Simulator(quantized, dict(zip(quantized.tensors, ranges, strict=True))).rounded(feeds, graph.outputs).values()
    )
    found, usual = (_decibels(right, each) for each in (simulated, rounded))
    return f"{'wrong' if found < min(usual - _SHORTFALL_DB, _SOUND_DB) else result.verdict} {found:.0f} dB"


def _decibels(right: np.ndarray, other: np.ndarray) -> float:
    if other.size != right.size:
        return 0
    error = np.sum((np.nan_to_num(other).astype(float).reshape(right.shape) - right) ** 2)
    return min(10 * np.log10(np.sum(right**2) / max(error, 1e-30)), 99)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with the vendor's compiler")
    parser.add_argument("--target", required=True)
    parser.add_argument("--cases", nargs="+", default=[], help="names of the common ops, which may use *")
    parser.add_argument("--resizes", type=int, default=0, help="so many random ones")
    parser.add_argument("--seed", type=int, default=2026)
    parser.add_argument("--converted", action="store_true", help="measure what `convert` makes of the cases instead")
    parser.add_argument("--batch", type=int, default=8, help="how many cases go into one model")
    args = parser.parse_args()
    drawn = resizes(args.seed, args.resizes)
    names = [*(name for name in NAMED if any(fnmatchcase(name, each) for each in args.cases)), *drawn]
    models = given = {name: model_for(name, args.target) for name in names}
    if args.converted:
        given = {name: prepfold.convert(model, target=args.target).model for name, model in models.items()}
    with BatchCompiler(args.python, args.target, 120, simulating=True) as compiler:
        target = compiler.target
        said = {name: foreseen(model, target) for name, model in given.items()}
        # One that fails would have its batch taken apart.
        results = compiler.measure({name: given[name] for name in names if said[name] == "fails"})
        results |= compiler.measure(given, args.batch)
    found = {name: verdict(models[name], results[name], target) for name in names}
    wanted = dict.fromkeys(names, "npu") if args.converted else said
    odd = [name for name in names if not agrees(wanted[name], found[name], target)]
    for name in odd:
        ops = " ".join(node.op_type for node in given[name].graph.node) if args.converted else ""
        why = results[name].compilation.error or " ".join(each.op_type for each in results[name].on_cpu)
        print(f"{name}: {found[name]}, not {wanted[name]}. {drawn.get(name, '')} {ops} {why[:200]}")
    counts = dict(Counter(each.split()[0] for each in found.values()))
    print(f"{args.target}: {len(names) - len(odd)} of {len(names)} as expected; {counts}")
    stem = f"{args.target}.{'converted' if args.converted else 'simulated'}"
    records.write(stem, records.read(stem) | found)
