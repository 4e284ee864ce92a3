"""Many models through one vendor's compiler: small ones side by side, and none twice."""

import hashlib
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx.compose

from benchmarks.toolchains import Compiler, Tensors
from prepfold.caching.keys import digest
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto
from prepfold.quantization import qdq
from prepfold.results import CompiledLayer, CompilerReport
from prepfold.vendors.registry import vendor_of

CACHE = Path.home() / ".cache/prepfold/compiled"
"""By the interpreter's path, the chip and the model. Empty it after upgrading a toolkit in place."""


@dataclass(frozen=True)
class Measured:
    compilation: CompilerReport
    outputs: Tensors
    """The simulator's on `noise`, if they were asked for."""

    @property
    def on_cpu(self) -> list[CompiledLayer]:
        """Without Reshapes, which only change the layout for a neighbour."""
        return [each for each in self.compilation.layers if each.device != "npu" and each.op_type != "Reshape"]

    @property
    def verdict(self) -> str:
        return "fails" if not self.compilation.built else "cpu" if self.on_cpu else "npu"

    def __str__(self) -> str:
        return " ".join([self.verdict, *sorted({each.op_type for each in self.on_cpu})])


def noise(model: onnx.ModelProto) -> Tensors:
    graph = from_proto(model)
    shapes = {name: list(map(int, graph.shape(name) or ())) for name in graph.inputs}
    return {
        name: np.random.default_rng(0).normal(size=shape).astype(graph.dtype(name)) for name, shape in shapes.items()
    }


class BatchCompiler(Compiler):
    def __init__(self, python: str, chip: str, seconds: float | None = None, simulating: bool = False) -> None:
        super().__init__(python, chip, seconds=seconds)
        self.simulating = simulating

    def measure(self, models: Mapping[str, onnx.ModelProto], batch: int = 1) -> dict[str, Measured]:
        """Up to `batch` models go into one, and one that fails is taken apart."""
        files = {name: self._file(model) for name, model in models.items()}
        missing = {file: models[name] for name, file in files.items() if not file.exists()}
        kinds = {file: str((model.opset_import, workarounds(model))) for file, model in missing.items()}
        CACHE.mkdir(parents=True, exist_ok=True)
        for kind in dict.fromkeys(kinds.values()):
            alike = [file for file in missing if kinds[file] == kind]
            size = 1 if "run_on_bpu" in kind else batch  # It names nodes, which are renamed side by side.
            for start in range(0, len(alike), size):
                group = alike[start : start + size]
                for file, result in zip(group, self._together([missing[file] for file in group]), strict=True):
                    file.write_bytes(pickle.dumps(result))
        return {name: pickle.loads(file.read_bytes()) for name, file in files.items()}

    def _file(self, model: onnx.ModelProto) -> Path:
        # A pickle names the modules of its classes, and does not load once they move.
        modules = Measured.__module__, CompilerReport.__module__
        how = self.python, self.target.chip, self.simulating
        if vendor_of(self.target).reads_qdq:
            how += (digest((self.target.scheme, Path(qdq.__file__))),)
        key = repr((modules, *how, workarounds(model), model.opset_import))
        return CACHE / hashlib.sha256(key.encode() + model.graph.SerializeToString()).hexdigest()

    def _together(self, models: Sequence[onnx.ModelProto]) -> Iterator[Measured]:
        if len(models) == 1:
            yield self._alone(models[0])
            return
        whole = self._alone(_side_by_side(models))
        owners = [re.search(r"case(\d+)_", each.name) for each in whole.compilation.layers]
        layers = list(zip(owners, whole.compilation.layers, strict=True))
        if not whole.compilation.built or any(not owner and each in whole.on_cpu for owner, each in layers):
            # Halving would wait for a compiler that loops again and again.
            step = 1 if "did not finish" in (whole.compilation.error or "") else -(-len(models) // 2)
            for start in range(0, len(models), step):
                yield from self._together(models[start : start + step])
            return
        parted = {int(owner[1]) for owner, each in layers if owner and each in whole.on_cpu}
        if parted and self.simulating:  # CV181x's runtime mixes up the tensors of cases that are parted by the CPU.
            others = self._together([each for number, each in enumerate(models) if number not in parted])
            yield from (self._alone(each) if number in parted else next(others) for number, each in enumerate(models))
            return
        for number in range(len(models)):
            own, prefix = tuple(each for owner, each in layers if owner and int(owner[1]) == number), f"case{number}_"
            outputs = {
                name.removeprefix(prefix): each for name, each in whole.outputs.items() if name.startswith(prefix)
            }
            yield Measured(replace(whole.compilation, layers=own, estimates={}, input_bytes={}), outputs)

    def _alone(self, model: onnx.ModelProto) -> Measured:
        samples = [noise(model)]
        result = self.simulate(infer(from_proto(model)), samples, samples if self.simulating else [])
        return Measured(result.report, result.outputs[0] if result.outputs else {})


def workarounds(model: onnx.ModelProto) -> list[str]:
    return [each.value for each in model.metadata_props if each.key == "prepfold.workarounds"]


def _side_by_side(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    whole, *others = (onnx.compose.add_prefix(model, f"case{number}_") for number, model in enumerate(models))
    for other in others:
        whole.graph.MergeFrom(other.graph)
    return whole
