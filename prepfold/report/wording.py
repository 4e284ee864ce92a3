"""Phrases that every kind of report uses."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from prepfold.results import (
    Assessment,
    Attempt,
    Audit,
    BodyOutput,
    BoxMapping,
    Build,
    Change,
    Check,
    CompilerReport,
    Conversion,
    Cost,
    Finding,
    Partitioning,
)
from prepfold.targets.verdicts import STATUSES


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def abridged(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def magnitude(number: float) -> str:
    for prefix in ("", "k", "M"):
        if number < 999.5:
            return f"{number:.3g} {prefix}"
        number /= 1000
    return f"{number:.3g} G"


def cost(each: Cost) -> str:
    return f"{magnitude(each.traffic_bytes)}B, {magnitude(each.multiply_adds)}MAC"


def cost_change(change: Change) -> str:
    if change.cost_before and change.cost_after:
        return f"{cost(change.cost_before)} -> {cost(change.cost_after)}"
    return ""


def error(check: Check | None) -> str:
    if check is None:
        return "no change"
    if not check.tensors:
        return "not verified"
    if check.tolerance is None:
        return f"approximate: error {check.max_error:.1e}, {check.output_error or 0:.1e} at the outputs"
    return f"error {check.max_error:.1e}"


def verdict(result: Audit | Conversion) -> str:
    if isinstance(result, Build):
        return _build_verdict(result)
    if isinstance(result, Conversion):
        left = sum(each.status != "unknown" and not each.accepted for each in result.findings)
        rest = f" {counted(left, 'finding')} left for {result.targets[0].name}." if left else ""
        return f"{f'Wrote {result.output}' if result.output else 'Converted'}: {_evidence(result)}.{rest}"
    if len(result.targets) > 1:
        ready = [each.name for each in result.targets if outlook(result, each) == "all on the NPU"]
        return f"After convert, all on the NPU for: {', '.join(ready) or 'none of these'}."
    [target], counts = result.targets, Counter(each.status for each in result.findings)
    found = ", ".join(f"{counts[status]} {status}" for status in STATUSES[::-1] if counts[status])
    cured = sum(each.fixable for each in result.findings)
    return f"{target.name} ({target.precision}): " + (f"{found}; convert cures {cured}." if found else "no findings.")


def _build_verdict(result: Build) -> str:
    [target] = result.targets
    if not result.attempts:
        but = f" But {result.problem}." if result.problem else ""
        return (
            f"NOT compiled: prepfold cannot run the compiler for {target.name}. The files for it are ready: "
            f"{result.output}, {_evidence(result)}.{but}"
        )
    if not result.artifact:
        return f"Failed for {target.name}: {result.problem}."
    place = "all on the NPU"
    if result.cpu_layers is None:
        place = "with its placement unknown, since the compiler's log cannot be read"
    elif result.cpu_layers:
        place = f"{counted(len(result.cpu_layers), 'layer')} on the CPU"
    built = f"Built {result.artifact} for {target.name} ({target.precision}), {place}."
    if target.compiler and not target.compiler.places_layers:
        built = f"Built {result.artifact}, a quantized model for any runtime."
    if result.problem:
        return f"Rejected for {target.name} ({target.precision}): {result.problem}. It is kept as {result.artifact}."
    for each in result.findings:
        if each.status in ("wrong", "unsupported") and not each.accepted:
            return f"{built} But beware: {each.reason}"
    return built


def attempt(each: Attempt) -> str:
    if not each.built:
        outcome = f"failed: {each.error}"
    elif each.cpu_layers is None:
        outcome = "built, placement unknown"
    else:
        outcome = f"built, {counted(each.cpu_layers, 'layer')} on the CPU"
    text = f"{each.change}: {outcome} ({each.seconds:.0f} s)"
    return f"{text}; chosen" if each.chosen else text


def build_rows(result: Build) -> list[tuple[str, str]]:
    """The files, and what the compiler says."""
    compiler, piece = result.targets[0].compiler, result.reproducer
    estimates = compiler.estimates if compiler and compiler.built else {}
    units = {"cycles": "{:,.0f} cycles", "latency_us": "{:,.0f} us", "traffic_kb": "{:,.0f} kB of memory traffic"}
    rows = {
        "model": result.artifact,
        "float body": result.output and f"{result.output}: {_evidence(result)}",
        "adjusted body": result.adjusted and f"{result.adjusted}: it is what was compiled",
        "tail": result.tail and f"{result.tail}: run it on the host, on the model's outputs",
        "settings": result.settings and result.settings.file,
        "code": ", ".join(filter(None, (*result.runners, result.library))),
        "calibration": result.calibration,
        "log": result.log,
        "on the CPU": _on_cpu(result) if result.artifact and compiler and compiler.places_layers else None,
        "estimates": ", ".join(units[key].format(value) for key, value in estimates.items() if key in units),
        "reproducer": piece and f"{piece.file}: {_counted_ops(piece.ops)}, at {abridged(piece.nodes, 8)}",
    }
    return [(label, text) for label, text in rows.items() if text]


def _on_cpu(result: Build) -> str:
    if result.cpu_layers is None:
        return "unknown"
    return _counted_ops(each.op_type for each in result.cpu_layers) or "nothing"


def _evidence(result: Conversion) -> str:
    checks = [each.check for each in result.passes if each.check]
    if not checks:
        return "no pass had anything to change"
    passes = "1 pass" if len(checks) == 1 else f"{len(checks)} passes"
    if any(check.unverified for check in checks):
        return f"{passes}, NOT fully verified"
    kind = "APPROXIMATE" if any(check.tolerance is None for check in checks) else "verified"
    return f"{passes}, {kind}, largest error {max(check.max_error for check in checks):.1e}"


CODE_TITLE = "Code for the board, which has not run on one"


def cut_title(result: Conversion) -> str:
    return f"The body's outputs: feed them in this order, dequantized, to {result.tail or 'the tail'}"


def type_of(output: BodyOutput) -> str:
    return f"{output.dtype} [{', '.join('?' if dim is None else str(dim) for dim in output.shape)}]"


def box_mapping(each: BoxMapping) -> str:
    pairs = zip("xy", each.offset, each.scale, strict=True)
    return "in the frame, " + " and ".join(
        f"{axis} = ({axis} {-offset:+}) / {scale:.6g}" for axis, offset, scale in pairs
    )


def settings_notes(result: Conversion) -> list[str]:
    notes = [f"Wrote {result.settings.file}."] if result.settings and result.settings.file else []
    if rounding := result.vendor_rounding:
        effect = "" if rounding.output_error is None else f", and the outputs by {rounding.output_error:.1e}"
        notes.append(
            f"In simulation, the input stage's own rounding moves pixels by up to {rounding.pixel_levels:.2f} "
            f"levels{effect}."
        )
    return [*notes, *(result.settings.notes if result.settings else ())]


def outlook(result: Audit, target: Assessment) -> str:
    left = {each.after_convert or each.status for each in result.findings if each.target == target.name}
    left |= {each.device for each in target.after.partitions}
    phrases = {"unsupported": "fails", "wrong": "silently wrong", "cpu": "partly on the CPU", "unknown": "in doubt"}
    return next((phrase for status, phrase in phrases.items() if status in left), "all on the NPU")


def grouped(findings: Iterable[Finding], target: str) -> list[list[Finding]]:
    """One target's findings that differ only in their node, the worst group first."""
    groups = defaultdict(list)
    for each in findings:
        if each.target == target:
            groups[each.status, each.reason, each.advice, fate(each)].append(each)
    return sorted(groups.values(), key=lambda group: -STATUSES.index(group[0].status))


def ops_of(group: Iterable[Finding]) -> str:
    return _counted_ops(each.op_type for each in group)


def _counted_ops(ops: Iterable[str]) -> str:
    return ", ".join(f"{op} x{n}" if n > 1 else op for op, n in Counter(ops).most_common())


def fate(finding: Finding) -> str:
    if finding.accepted or finding.fixable:
        return "accepted" if finding.accepted else "convert cures it"
    return f"after convert, {finding.after_convert}" if finding.after_convert not in (None, finding.status) else ""


def partitioning(each: Partitioning) -> str:
    stages = Counter(part.device for part in each.partitions)
    names = {"npu": "NPU", "cpu": "CPU", "unknown": "unknown", "unsupported": "unsupported"}
    text = ", ".join(f"{stages[device]} {name}" for device, name in names.items() if stages[device]) or "empty"
    if each.crossings:
        text += f"; {counted(each.crossings, 'crossing')}, {magnitude(each.crossing_bytes)}B"
    return text


def compilation(each: CompilerReport) -> str:
    if not each.built:
        return f"{each.tool} {each.version} fails: {each.error}"
    if not each.places_layers:
        return f"{each.tool} runs it"
    if not each.layers:
        return f"{each.tool} {each.version} builds it, but its log does not show where the layers are"
    on_npu = sum(layer.device == "npu" for layer in each.layers)
    return f"{each.tool} {each.version} puts {on_npu} of {counted(len(each.layers), 'layer')} on the NPU"


def layers_off_the_npu(each: CompilerReport) -> list[tuple[str, ...]]:
    """A table of the layers that the compiler or the rules put elsewhere; empty if there are none."""
    groups = defaultdict(list)
    for layer in each.layers:
        if layer.device != "npu" or layer.expected in ("cpu", "unsupported"):
            groups[layer.op_type, layer.device, layer.expected or ""].append(layer.node or layer.name)
    rows = [(f"{op} x{len(nodes)}", real, ours, abridged(nodes)) for (op, real, ours), nodes in groups.items()]
    return [("layer", "compiler", "prepfold", "at"), *rows] if rows else []
