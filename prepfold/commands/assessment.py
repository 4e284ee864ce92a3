"""What audit and convert both say about a target: the partitions, and the real compiler's word if it is asked."""

from collections.abc import Iterator
from dataclasses import replace

from prepfold.errors import InputError
from prepfold.files import PathLike
from prepfold.graph import Graph
from prepfold.options import Request
from prepfold.results import Assessment, Compilation, Finding
from prepfold.targets.findings import Judged, finding, passes, with_accepted
from prepfold.targets.partitions import partition
from prepfold.targets.target import Target
from prepfold.vendors.rknn.compiler import TIME_LIMIT, compile_graphs
from prepfold.verdicts import Source, Verdict


def assess(
    request: Request,
    before: Judged,
    after: Judged,
    findings: list[Finding],
    compilation: Compilation | None,
) -> tuple[Assessment, tuple[Finding, ...]]:
    """Returns the findings too, with the compiler's own added and the accepted ones marked."""
    target = after.target
    marked = with_accepted(
        [*findings, *(_surprises(target, compilation, findings) if compilation else ())], request.accept
    )
    assessment = Assessment(
        name=target.name,
        title=target.title,
        precision=target.precision,
        passed=passes(marked, request.fail_on),
        before=partition(before),
        after=partition(after),
        compiler=compilation,
    )
    return assessment, marked


def check_compiler(targets: list[Target], python: PathLike | None) -> None:
    if python is not None and not any(target.vendor == "rknn" for target in targets):
        raise InputError("--rknn-python runs Rockchip's compiler. Name a Rockchip chip with --target.")


def ask_compiler(graph: Graph, target: Target, python: PathLike | None, seconds: float | None) -> Compilation | None:
    """Its layers, each with the node that it came from and what the rules expected."""
    if python is None or target.vendor != "rknn":
        return None
    named = graph.with_body(graph.body.substituted(lambda node: [replace(node, name=node.label)]))
    [result] = compile_graphs([named], target.chip, target.precision, python, seconds or TIME_LIMIT)
    nodes = {node.label: node for node in graph.nodes}
    layers = []
    for layer in result.layers:
        # The compiler appends to a node's name when it rewrites the node.
        node = next((nodes[name] for end in range(len(layer.name), 0, -1) if (name := layer.name[:end]) in nodes), None)
        verdict = target.judge(graph, node) if node else None
        expected = verdict.status if verdict and verdict.status in ("cpu", "unsupported", "unknown") else "npu"
        layers.append(replace(layer, node=node.label if node else None, expected=expected))
    return replace(result, layers=tuple(layers))


def _surprises(target: Target, compilation: Compilation, findings: list[Finding]) -> Iterator[Finding]:
    source = Source("measured", f"rknn-toolkit2 {compilation.version}, in this run")
    if not compilation.built:
        yield finding(
            target,
            "model",
            "Model",
            Verdict("compiler", "unsupported", f"The build fails: {compilation.error}", source),
        )
    foreseen = {each.node for each in findings if each.status in ("cpu", "unsupported")}
    for layer in compilation.layers:
        if layer.device != "npu" and layer.node not in foreseen:
            verdict = Verdict("compiler", "cpu", "The compiler puts this layer on the CPU.", source)
            yield finding(target, layer.node or layer.name, layer.op_type, verdict)
