"""The Rockchip rules against the compiler, on random nodes.

Run it after a toolkit upgrade: each disagreement that it prints is a rule to revise.
"""

import argparse
import re
from collections.abc import Sequence

import numpy as np
import onnx

from benchmarks.toolchains import compiled, load_target
from benchmarks.verdicts.rknn_cases import GENERATORS, Case
from models.net import Net
from prepfold.graph import Graph
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto

_BATCH = 10
_SECONDS = 20


def sandwiched(cases: dict[int, Case]) -> Graph:
    """Each node between two Convs, as in a real model: at the graph's edge, placement differs."""
    net = Net(opset=17)
    for number, case in cases.items():
        x = net.input([case.shape[0], 4, *case.shape[2:]], f"case{number}_input")
        x = net.op("Relu", net.conv(x, 4, case.shape[1], 1, name=f"case{number}_head"), name=f"case{number}_relu")
        net.op(case.op, x, *case.operands, name=f"case{number}_node", **case.attrs)
    inner = net.model(*(f"case{number}_node" for number in cases))
    channels = [output.type.tensor_type.shape.dim[1].dim_value for output in inner.graph.output]
    tails = [
        net.conv(f"case{n}_node", count, 4, 1, name=f"case{n}_tail") for n, count in zip(cases, channels, strict=True)
    ]
    model: onnx.ModelProto = net.model(*tails)
    return infer(from_proto(model))


def measure(cases: Sequence[Case], chip: str, precision: str, python: str) -> list[str]:
    """`npu`, `cpu` or `unsupported` for each case. Many go in one model; one that fails is taken apart."""
    risky = [n for n, case in enumerate(cases) if case.attrs.get("mode") == "cubic"]
    rest = [n for n in range(len(cases)) if n not in risky]
    batches = [[n] for n in risky] + [rest[start : start + _BATCH] for start in range(0, len(rest), _BATCH)]
    places = {}
    while batches:
        graphs = [sandwiched({n: cases[n] for n in batch}) for batch in batches]
        failed = []
        for batch, result in zip(batches, compiled(graphs, python, chip, precision, _SECONDS), strict=True):
            on_cpu = {re.findall(r"case(\d+)_", layer.name)[0] for layer in result.layers if layer.device != "npu"}
            if result.built or len(batch) == 1:
                places |= {
                    n: "unsupported" if not result.built else "cpu" if str(n) in on_cpu else "npu" for n in batch
                }
            else:
                failed += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        batches = failed
    return [places[n] for n in range(len(cases))]


def predict(case: Case, chip: str, precision: str) -> str:
    graph = sandwiched({0: case})
    verdict = load_target(chip, precision).judge(graph, graph.producers["case0_node"])
    return verdict.status if verdict and verdict.status in ("cpu", "unsupported") else "npu"


def draw(kind: str, count: int, seed: int) -> list[Case]:
    rng = np.random.default_rng(seed)
    return [GENERATORS[kind](rng) for _ in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter with rknn-toolkit2")
    parser.add_argument("--chips", nargs="+", default=["rk3588", "rk3568"])
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--kinds", nargs="+", default=["resize"], choices=GENERATORS)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2026)
    args = parser.parse_args()
    for chip in args.chips:
        for kind in args.kinds:
            cases = draw(kind, args.count, args.seed)
            results = zip(cases, measure(cases, chip, args.precision, args.python), strict=True)
            wrong = [(case, real) for case, real in results if predict(case, chip, args.precision) != real]
            print(f"{chip} {args.precision} {kind}: {len(cases) - len(wrong)} of {len(cases)} agree", flush=True)
            for case, real in wrong:
                print(f"  really {real}: {case}")
