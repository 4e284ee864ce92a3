"""Asking a vendor's real compiler, whose answer overrides the rules."""

from collections.abc import Sequence

from prepfold.conversion.compiling import compile_on_noise
from prepfold.errors import InputError
from prepfold.graph import Graph
from prepfold.options.request import Request
from prepfold.results import CompilerReport, Finding
from prepfold.targets.findings import finding
from prepfold.targets.target import Target
from prepfold.targets.verdicts import Source, Verdict
from prepfold.vendors.registry import backend_of, builtin_names, read_target
from prepfold.vendors.toolchain import started


def check_compiler(targets: Sequence[Target], request: Request) -> None:
    if request.toolchain and not any(map(backend_of, targets)):
        able = ", ".join(name for name in builtin_names() if backend_of(read_target(name)[0]))
        raise InputError(f"--toolchain runs the real compiler for {able}. Name such a chip with --target.")


def ask_compiler(graph: Graph, target: Target, request: Request) -> CompilerReport | None:
    if not (request.toolchain and (backend := backend_of(target))):
        return None
    with started(backend, request.toolchain, request.timeout) as toolchain:
        return compile_on_noise(toolchain, graph, target)


def overruled(target: Target, compilation: CompilerReport, findings: Sequence[Finding]) -> list[Finding]:
    """Without what the compiler has refuted, and with what it has shown. Doubts about values stay."""
    source = Source("measured", f"{compilation.tool} {compilation.version}, in this run")
    if not compilation.built:
        verdict = Verdict("compiler", "unsupported", f"The build fails: {compilation.error}.", source)
        return [*findings, finding(target, "model", "Model", verdict)]
    if not compilation.layers and compilation.places_layers:
        verdict = Verdict("compiler", "unknown", "It builds, but the log does not show where the layers are.", source)
        return [*findings, finding(target, "model", "Model", verdict)]
    on_cpu = [layer for layer in compilation.layers if layer.device != "npu"]
    placing = {rule.verdict.rule for rule in target.rules if rule.verdict.status == "cpu"}
    placing |= {each.rule for each in findings if each.status == "cpu"}

    def stands(each: Finding) -> bool:
        if each.rule not in {rule.verdict.rule for rule in target.rules} | {"unlisted"}:
            return True  # It is about ranges, or about a settings file.
        if each.rule in placing:
            return any(layer.node == each.node for layer in on_cpu)
        # Users' reports of what fails on a board are beyond a compiler's word.
        return each.status == "wrong" or (each.status, each.evidence) == ("unsupported", "reported") or _is_doubt(each)

    kept = list(filter(stands, findings))
    foreseen = {each.node for each in kept if each.rule in placing}
    verdict = Verdict("compiler", "cpu", "The compiler puts this layer on the CPU.", source)
    surprises = (layer for layer in on_cpu if layer.node not in foreseen)
    return [*kept, *(finding(target, layer.node or layer.name, layer.op_type, verdict) for layer in surprises)]


def _is_doubt(each: Finding) -> bool:
    """One that no table of layers settles: about the application, or about what the documents promise."""
    return (
        each.status == "unknown"
        and each.rule != "unlisted"
        and (each.op_type == "Input" or each.evidence != "measured")
    )
