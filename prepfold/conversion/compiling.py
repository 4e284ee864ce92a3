"""Laying a model out as its vendor's tool wants it, running that, and reading the result by the target's rules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Graph, is_static
from prepfold.graph.storage import model_files
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.feeding import Feeding
from prepfold.inputs.stage import spec_for
from prepfold.io.writing import write_scratch
from prepfold.preprocess.description import Description
from prepfold.results import CompiledLayer, CompilerReport
from prepfold.targets.findings import Judged
from prepfold.targets.target import Target
from prepfold.vendors.base import Tensors
from prepfold.vendors.registry import vendor_of
from prepfold.vendors.toolchain import Project, Toolchain, ToolchainRun


def run_project(toolchain: Toolchain, project: Project, target: Target) -> ToolchainRun:
    """Writes the model and the settings first. The calibration set must be there."""
    order = project.order
    assert order.file
    settings = {Path(order.file): [vendor_of(target).write(order).text.encode()]}
    write_scratch(settings | model_files(project.graph, Path(order.model)))
    compiled, ending = toolchain.run(project)
    result = compiled.compilation
    meanings = [
        found[0] for rule in target.log_rules if (rule.fails or not result.built) and (found := rule.read(compiled.log))
    ]
    if result.built and not meanings:
        return replace(compiled, compilation=replace(result, layers=_traced(result.layers, project.graph, target)))
    error = ending or ": ".join(filter(None, (*meanings[:1], result.error)))
    return replace(compiled, compilation=replace(result, built=False, error=error), artifact=None, outputs=())


def compile_on_noise(toolchain: Toolchain, graph: Graph, target: Target) -> CompilerReport:
    """Which is enough to learn what builds, and where each layer lands."""
    return simulate(toolchain, graph, target, [_noise(graph)], []).compilation


def simulate(
    toolchain: Toolchain, graph: Graph, target: Target, calibration: Sequence[Tensors], inputs: Sequence[Tensors]
) -> ToolchainRun:
    """On tensors as the calibration set holds them, at the quickest level of optimization."""
    folder, graph = toolchain.new_folder(), with_node_names(graph)
    samples = [tuple(folder / f"{n}.{k}.npy" for k in range(len(graph.inputs))) for n in range(len(calibration))]
    for files, tensors in zip(samples, calibration, strict=True):
        for file, name in zip(files, graph.inputs, strict=True):
            np.save(file, tensors[name])
    as_they_are = [
        Feeding(name, graph.shape(name) or (), str(graph.dtype(name)), None, None, Description())
        for name in graph.inputs
    ]
    order = spec_for(graph, target, folder / "model.onnx", folder / f"model{vendor_of(target).suffix}")
    write_scratch(CalibrationSet(as_they_are, target, samples).files(folder / order.calibration, iter))
    order = replace(order, optimize=toolchain.tool.quick_level, values_matter=bool(inputs))
    return run_project(toolchain, Project(graph, order, inputs, inputs), target)


def with_node_names(graph: Graph) -> Graph:
    """So that the compiler's layers can be traced back."""
    return replace(graph, body=graph.body.substituted(lambda node: [replace(node, name=node.label)]))


def _noise(graph: Graph) -> Tensors:
    samples = {}
    for number, name in enumerate(graph.inputs):
        shape = graph.shape(name)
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
