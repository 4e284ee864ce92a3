"""Putting a graph before a vendor's compiler, and reading the result by the target's rules."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Array, Graph, is_static
from prepfold.graph.patterns import is_quantized
from prepfold.graph.runtime import RunError
from prepfold.graph.sizes import largest_size, shape_at
from prepfold.graph.storage import model_files
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.feeding import Feeding
from prepfold.inputs.stage import spec_for
from prepfold.preprocess.description import Description
from prepfold.quantization.marking import with_all_extremes
from prepfold.quantization.plan import Plan
from prepfold.quantization.qdq import as_qdq
from prepfold.results import CompiledLayer, CompilerReport
from prepfold.targets.findings import Judged
from prepfold.targets.target import Target
from prepfold.vendors.backend import Blob, CompileJob, Tensors, ToolchainRun
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.spec import UNNAMED_MODEL, ModelSpec
from prepfold.vendors.toolchain import Toolchain


def compile_job(graph: Graph, spec: ModelSpec, calibration: Sequence[Blob], samples: Sequence[Blob]) -> CompileJob:
    """The paths in `spec` are bare names."""
    files = {str(path): b"".join(content) for path, content in model_files(graph, Path(spec.model)).items()}
    files[str(spec.file)] = vendor_of(spec.chip).settings(spec).text.encode()
    shapes = [
        tuple(map(int, each)) if each is not None and is_static(each) else None
        for each in map(graph.shape, graph.outputs)
    ]
    return CompileJob(spec, files, [node.label for node in graph.nodes], graph.outputs, shapes, calibration, samples)


def wants_qdq(graph: Graph, target: Target) -> bool:
    return vendor_of(target).reads_qdq and target.precision == "int8" and not is_quantized(graph)


def stored_samples(toolchain: Toolchain, samples: Sequence[Iterable[Array]]) -> tuple[Blob, ...]:
    """For the simulator. Each sample's inputs are made only as it is written."""

    def archive(inputs: Iterable[Array]) -> Iterator[bytes]:
        np.savez(stream := io.BytesIO(), *inputs)
        yield stream.getvalue()

    return toolchain.store({Path(f"{number}.npz"): archive(inputs) for number, inputs in enumerate(samples)})


def explained(run: ToolchainRun, graph: Graph, target: Target) -> ToolchainRun:
    """With each layer's node, or with what the log's lines mean. Some mean that a written model is broken."""
    report = run.report
    rules = (rule for rule in target.log_rules if rule.fails or not report.built)
    meanings = [found[0] for rule in rules if (found := rule.read(run.log))]
    if meanings:
        error = ": ".join(filter(None, (meanings[0], report.error)))
        return replace(run, report=replace(report, built=False, error=error), artifact=None, simulations=())
    return replace(run, report=replace(report, layers=_traced(report.layers, graph, target)))


def compile_on_noise(toolchain: Toolchain, graph: Graph, target: Target) -> CompilerReport:
    """Which is enough to learn what builds, and where each layer lands."""
    return simulate(toolchain, graph, target, [_noise(graph)], []).report


def simulate(
    toolchain: Toolchain, graph: Graph, target: Target, calibration: Sequence[Tensors], inputs: Sequence[Tensors]
) -> ToolchainRun:
    """On tensors as the calibration set holds them, at the quickest level of optimization."""
    graph = handed = with_node_names(graph)
    if wants_qdq(graph, target):
        with suppress(RunError):  # Then the compiler has its say on the float model.
            handed = as_qdq(graph, target.scheme, with_all_extremes(Plan.of(graph), graph, calibration))
    spec = spec_for(handed, target, UNNAMED_MODEL, UNNAMED_MODEL.with_suffix(vendor_of(target).suffix))
    spec = replace(spec, optimize=toolchain.backend.quick_level, values_matter=bool(inputs))
    arrays = [
        tuple(toolchain.scratch / f"{n}.{k}.npy" for k in range(len(spec.ports))) for n in range(len(calibration))
    ]
    for files, tensors in zip(arrays, calibration, strict=True):
        for file, name in zip(files, graph.inputs, strict=True):
            np.save(file, tensors[name])
    as_they_are = [Feeding(port.name, ("any",), port.dtype, None, None, Description()) for port in spec.ports]
    stored = toolchain.store(CalibrationSet(as_they_are, target, arrays).files(Path(spec.calibration)))
    convert = toolchain.backend.simulator_input
    samples = [[convert(port, each[port.name], each[port.name]) for port in spec.ports] for each in inputs]
    return explained(
        toolchain.run(compile_job(handed, spec, stored, stored_samples(toolchain, samples))), graph, target
    )


def with_node_names(graph: Graph) -> Graph:
    """So that the compiler's layers can be traced back."""
    return replace(graph, body=graph.body.substituted(lambda node: [replace(node, name=node.label)]))


def _noise(graph: Graph) -> Tensors:
    samples = {}
    for number, name in enumerate(graph.inputs):
        shape = shape_at(graph.shape(name), largest_size(graph))
        if shape is None or not is_static(shape):
            raise InputError(f"The compiler needs the shape of input {name!r}. Pin it with --input-shape.")
        highest = 255 if graph.is_float(name) else 1  # 0 is an index that always exists.
        values = np.random.default_rng(number).uniform(0, highest, list(map(int, shape)))
        samples[name] = np.asarray(values).astype(graph.dtype(name))
    return samples


def _traced(layers: Sequence[CompiledLayer], graph: Graph, target: Target) -> tuple[CompiledLayer, ...]:
    """Each with the node that it came from, and what the rules expected."""
    nodes = {name: node for node in graph.nodes for name in node.outputs} | {node.label: node for node in graph.nodes}
    verdicts, traced = Judged(graph, replace(target, observed={})).verdicts, []
    for layer in layers:
        # A compiler appends to the name of a node or of its output when it rewrites the node.
        node = next((nodes[name] for end in range(len(layer.name), 0, -1) if (name := layer.name[:end]) in nodes), None)
        verdict = verdicts.get(node) if node else None
        expected = verdict.status if verdict and verdict.status in ("cpu", "unsupported", "unknown") else "npu"
        traced.append(replace(layer, node=node.label if node else None, expected=expected))
    return tuple(traced)
