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
from prepfold.vendors.launching import tool_for, toolchain_for


def check_compiler(targets: Sequence[Target], request: Request) -> None:
    if request.rknn_python and not any(_interpreter(target, request) for target in targets):
        raise InputError("--rknn-python runs Rockchip's compiler. Name a Rockchip chip with --target.")
    if request.toolchain and not any(map(tool_for, targets)):
        raise InputError("--toolchain runs Rockchip's compiler or Horizon's hb_mapper. Name such a chip with --target.")


def ask_compiler(graph: Graph, target: Target, request: Request) -> CompilerReport | None:
    if (python := _interpreter(target, request)) is None:
        return None
    with toolchain_for(target, python, request.timeout or request.rknn_timeout) as toolchain:
        return compile_on_noise(toolchain, graph, target)


def overruled(target: Target, compilation: CompilerReport, findings: Sequence[Finding]) -> list[Finding]:
    """Without what the compiler has refuted, and with what it has shown. Doubts about values stay."""
    source = Source("measured", f"{compilation.tool} {compilation.version}, in this run")
    if not compilation.built:
        verdict = Verdict("compiler", "unsupported", f"The build fails: {compilation.error}.", source)
        return [*findings, finding(target, "model", "Model", verdict)]
    if not compilation.layers:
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


def _interpreter(target: Target, request: Request) -> str | None:
    own = request.rknn_python if target.vendor == "rknn" else None
    return (own or request.toolchain) if tool_for(target) else None
