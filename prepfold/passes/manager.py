"""The order of the passes, and running them with or without verification."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import TypeGuard, cast

from prepfold.errors import InputError, VerificationError
from prepfold.graph import Graph
from prepfold.graph.halves import joined
from prepfold.options.keywords import Progress
from prepfold.passes import approximate_resize, balancing, cutting, prepare, versions
from prepfold.passes.approximate_erf import approximate_erf
from prepfold.passes.base import Outcome, Pass
from prepfold.passes.clip_colors import clip_colors
from prepfold.passes.driver import Rewrite, legalize
from prepfold.passes.end_in_conv import end_in_conv
from prepfold.passes.folding import move_preprocessing
from prepfold.passes.job import Job
from prepfold.passes.plain_names import plain_names
from prepfold.passes.rewrites.attention_gain import AttentionGain
from prepfold.passes.rewrites.blocks import Blocks
from prepfold.passes.rewrites.cancel_transposes import CancelTransposes
from prepfold.passes.rewrites.conv_defaults import ConvDefaults
from prepfold.passes.rewrites.decompose import Decompose
from prepfold.passes.rewrites.einsum import Einsum
from prepfold.passes.rewrites.focus import FuseFocus
from prepfold.passes.rewrites.grid_sample import ConstantGrid
from prepfold.passes.rewrites.large_norms import LargeNorms
from prepfold.passes.rewrites.line_convs import LineConvs
from prepfold.passes.rewrites.lower_resize import LowerResize
from prepfold.passes.rewrites.matmul_ranks import MatMulRanks
from prepfold.passes.rewrites.merge_pad import MergePad
from prepfold.passes.rewrites.no_ops import DropNoOps
from prepfold.passes.rewrites.norms import Norms
from prepfold.passes.rewrites.picking import Picking
from prepfold.passes.rewrites.pointwise import Pointwise
from prepfold.passes.rewrites.pool_counts import PoolCounts
from prepfold.passes.rewrites.ranks import Ranks
from prepfold.passes.rewrites.reductions import Reductions
from prepfold.passes.rewrites.scatter import Scatter
from prepfold.passes.rewrites.softmax import Softmax
from prepfold.passes.rewrites.split_transpose import SplitTranspose
from prepfold.passes.rewrites.strides import Restride
from prepfold.passes.rewrites.sub_div import SubDiv
from prepfold.passes.rewrites.windows import Windows
from prepfold.passes.work_around import work_around
from prepfold.results import Check, Skipped
from prepfold.verification.compare import compare
from prepfold.verification.probes import Probes
from prepfold.verification.soundness import invalidity

Step = Pass | type[Rewrite]
"""A rewrite stands for the driver's turn at its ops, with all the rewrites at hand."""


def _cut(graph: Graph, job: Job) -> Outcome:
    later = list(PASSES.items())[list(PASSES).index("cut") + 1 :]
    return cutting.cut(graph, job, lambda end, job: _run_steps(end, replace(job, balancing=frozenset()), later, {}))


PASSES: dict[str, Step] = {
    "inline-functions": prepare.inline_functions,
    "pin-shapes": prepare.pin_shapes,
    "fold-constants": prepare.fold_constants,
    "cut": _cut,
    "raise-opset": versions.raise_opset,
    "decompose": Decompose,
    "drop-no-ops": DropNoOps,
    "merge-pad": MergePad,
    "fuse-focus": FuseFocus,
    "preprocess": move_preprocessing,
    "clip-colors": clip_colors,
    "pool-counts": PoolCounts,
    "end-in-conv": end_in_conv,
    "approximate-resize": approximate_resize.approximate,
    "legalize-resize": LowerResize,
    "einsum": Einsum,
    "constant-grid": ConstantGrid,
    "scatter": Scatter,
    "picking": Picking,
    "lower-opset": versions.lower_opset,
    "approximate-erf": approximate_erf,
    "norms": Norms,
    "softmax": Softmax,
    "reductions": Reductions,
    "line-convs": LineConvs,
    "windows": Windows,
    "blocks": Blocks,
    "pointwise": Pointwise,
    "ranks": Ranks,
    "cancel-transposes": CancelTransposes,
    "split-transpose": SplitTranspose,
    "sub-div": SubDiv,
    "matmul-ranks": MatMulRanks,
    "attention-gain": AttentionGain,
    "restride": Restride,
    "large-norms": LargeNorms,
    "conv-defaults": ConvDefaults,
    balancing.EQUALIZE: balancing.equalize,
    balancing.SCALE_PARTS: balancing.scale_parts,
    "plain-names": plain_names,
    "tidy-header": versions.tidy_header,
    "work-around": work_around,
}

LAST_PREPARATION = "fold-constants"
"""Up to here, passes do only what every converter does too. An audit judges the model as it then stands."""

WHOLE_PASS = ""
"""In place of a tensor's name: everything that the pass did is undone."""


def run_passes(
    graph: Graph,
    job: Job,
    own: Mapping[str, Pass] | None = None,
    undone: Mapping[str, Mapping[str, str]] | None = None,
    progress: Progress = iter,
) -> dict[str, Outcome]:
    """`own` are the user's passes. `undone` says, by pass and tensor, which rewrites to leave out and why."""
    steps = list(PASSES.items())
    # The user's see the shapes, and still every node of the file that they were written for.
    position = list(PASSES).index(LAST_PREPARATION)
    steps[position:position] = (own or {}).items()
    outcomes = _run_steps(graph, job, progress(steps), undone or {})
    _check_node_names(job, [outcomes[name].graph for name in ("inline-functions", LAST_PREPARATION)])
    return outcomes


def _run_steps(
    graph: Graph, job: Job, steps: Iterable[tuple[str, Step]], undone: Mapping[str, Mapping[str, str]]
) -> dict[str, Outcome]:
    outcomes, reported = dict[str, Outcome](), set[Skipped]()
    for name, step in steps:
        barred = undone.get(name, {})
        if WHOLE_PASS in barred:
            outcomes[name] = Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=barred[WHOLE_PASS]),))
        else:
            outcome = _run(step, graph, replace(job, undone=barred))
            is_second_cut = isinstance(outcome, cutting.Cut) and "cut" in outcomes
            outcomes[name] = the_cut(outcomes).moved_up(cast(cutting.Cut, outcome)) if is_second_cut else outcome
        # Several rewrites may take one op, and then each finds the same reasons.
        fresh = tuple(each for each in outcomes[name].skipped if each not in reported)
        outcomes[name], graph = replace(outcomes[name], skipped=fresh), outcomes[name].graph
        reported.update(fresh)
    return outcomes


def _run(step: Step, graph: Graph, job: Job) -> Outcome:
    if _is_rewrite(step):
        return legalize(graph, job, step, list(filter(_is_rewrite, PASSES.values())))
    return cast(Pass, step)(graph, job)


def _is_rewrite(step: Step) -> TypeGuard[type[Rewrite]]:
    return isinstance(step, type)


def final(outcomes: Mapping[str, Outcome]) -> Graph:
    return list(outcomes.values())[-1].graph


def the_cut(outcomes: Mapping[str, Outcome]) -> cutting.Cut:
    """The latest, which has the whole tail."""
    return next(each for each in reversed(list(outcomes.values())) if isinstance(each, cutting.Cut))


def run_verified(
    original: Graph, job: Job, own: Mapping[str, Pass], progress: Progress = iter
) -> tuple[dict[str, Outcome], dict[str, Check]]:
    """Passes are cheap and inference is not: run them all, check them all, and start over without a failed rewrite."""
    undone: defaultdict[str, dict[str, str]] = defaultdict(dict)
    while True:
        outcomes = run_passes(original, job, own, undone, progress)
        checks = {
            name: replace(check, unverified=tuple(dict.fromkeys(check.unverified + outcomes[name].unverified)))
            for name, check in _checks(original, outcomes, replace(job.probes, progress=progress))
        }
        failures = ((name, check.problem, check.tensor) for name, check in checks.items() if check.problem)
        # Where the probes ran to the end, every version has been loaded already.
        loading = any(check.unverified for check in checks.values())
        if (failure := next(failures, None) or _first_invalid(original, outcomes, loading)) is None:
            return outcomes, checks
        name, problem, tensor = failure
        if name in ("pin-shapes", "cut", *own) or (name == "preprocess" and job.record.inputs):
            raise VerificationError(f"The {name} pass failed verification: {problem}. Nothing was written.")
        undone[name][outcomes[name].separable.get(tensor or "", WHOLE_PASS)] = f"undone, because {problem}"


def _first_invalid(original: Graph, outcomes: dict[str, Outcome], loading: bool) -> tuple[str, str, None] | None:
    """The pass that made a valid model invalid."""
    if not invalidity(final(outcomes), loading) or invalidity(original, loading):
        return None
    if invalidity(outcomes[LAST_PREPARATION].graph, loading):
        # Our shapes are onnxruntime's, which onnx's own inference can miss by a pixel. Then they stay unstated.
        outcomes |= {name: replace(each, graph=_declared_as(original, each.graph)) for name, each in outcomes.items()}
        if not invalidity(final(outcomes), loading):
            return None
    problems = ((name, invalidity(each.graph, loading)) for name, each in outcomes.items() if each.changes)
    return next(((name, problem, None) for name, problem in problems if problem), None)


def _declared_as(original: Graph, graph: Graph) -> Graph:
    types = {name: original.types[name] for name in graph.outputs if name in original.types}
    return replace(graph, types={**graph.types, **types}).with_header(lambda each: each.graph.ClearField("value_info"))


def _checks(reference: Graph, outcomes: Mapping[str, Outcome], probes: Probes) -> Iterator[tuple[str, Check]]:
    """Exact passes answer to the original. An approximate one is measured, and then takes its place."""
    exact: dict[str, Graph] = {}
    tail = None
    for name, outcome in outcomes.items():
        tail = outcome.tail if isinstance(outcome, cutting.Cut) else tail
        if not outcome.changes:
            continue
        whole = joined(outcome.graph, tail) if tail else outcome.graph
        if all(change.exact for change in outcome.changes):
            exact[name] = whole
            continue
        yield from zip(exact, compare(reference, list(exact.values()), probes), strict=True)
        yield name, compare(reference, [whole], probes, approximate=True)[0]
        exact, reference = {}, whole
    yield from zip(exact, compare(reference, list(exact.values()), probes), strict=True)


def _check_node_names(job: Job, graphs: Sequence[Graph]) -> None:
    labels = {node.label: None for graph in graphs for node in graph.nodes}
    for name in (*job.request.keep, *job.request.lowering):
        if name and name not in labels:
            close = "".join(f"Did you mean {each!r}? " for each in get_close_matches(name, labels, n=1))
            raise InputError(f"The model has no node {name!r}. {close}`prepfold audit` shows the names to use.")
