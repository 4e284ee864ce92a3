"""Keeping every tensor as a feature map, for a chip that transposes next to nothing.

Reshapes, Transposes and Slices only change which value of a feature map is meant where. Values move when a layer needs
them in another order, and then by the few moves that such a chip has.
"""

from prepfold.errors import Refusal
from prepfold.graph import Graph
from prepfold.graph.inference import infer
from prepfold.graph.ops import REDUCTIONS
from prepfold.passes.base import Outcome, rewrite_in_turn
from prepfold.passes.channels_first.layers import Lowering, Stuck
from prepfold.passes.job import Job
from prepfold.passes.rewrites.cure import dims
from prepfold.passes.rewrites.moves import WIDEST_ROW
from prepfold.passes.versions import move_to_opset
from prepfold.results import Change, Skipped

_MOVING = ("Transpose", "MatMul")
_BOUND_TO_AXES = (*_MOVING, "Softmax", "LayerNormalization", *REDUCTIONS)
_SOFTMAX_ON_ONE_AXIS_SINCE = 13


def hold_channels_first(graph: Graph, job: Job) -> Outcome:
    if not job.target.channels_first or not _is_called_for(graph, job):
        return Outcome(graph)
    raised = graph
    if graph.opset < _SOFTMAX_ON_ONE_AXIS_SINCE:
        raised = move_to_opset(graph, job, _SOFTMAX_ON_ONE_AXIS_SINCE).graph
    try:
        if raised.opset < _SOFTMAX_ON_ONE_AXIS_SINCE or raised.body.wiring.inner_blocks:
            raise Stuck("it has subgraphs, or cannot move to opset 13")
        if kept := [
            node for node in graph.body.nodes if node.kind in _BOUND_TO_AXES and node.label in job.request.keep
        ]:
            raise Stuck(f"--keep leaves {kept[0].label!r} with its axes, which would take more Transposes")
        lowering = Lowering(job.target.lanes, job.request.keep)
        result = infer(rewrite_in_turn(raised, "planes", lowering.rewrite))
        if any(node.kind == "Concat" and dims(result, node.output)[-1] > WIDEST_ROW for node in result.body.nodes):
            raise Stuck("a row of its tokens would overflow the chip's registers")
        if 2 * _objections(result, job, _MOVING) >= max(_objections(graph, job, _MOVING), 1):
            raise Stuck("it would still need many of its Transposes")
    except (Stuck, Refusal) as reason:
        return Outcome(graph, skipped=(Skipped(node=graph.body.name, reason=str(reason)),))
    summary = f"{len(lowering.held)} tensors are held as feature maps, with their channels first"
    return Outcome(result, (Change(node=graph.body.name, summary=summary),))


def _is_called_for(graph: Graph, job: Job) -> bool:
    """It has tokens, or feature maps with their channels last, and some layer on them would leave the NPU."""
    if not any(node.kind == "MatMul" and len(graph.shape(node.output) or ()) > 2 for node in graph.body.nodes):
        return False
    return bool(_objections(graph, job, _BOUND_TO_AXES))


def _objections(graph: Graph, job: Job, ops: tuple[str, ...]) -> int:
    return sum(not job.target.price(graph, [node]).legal for node in graph.body.nodes if node.kind in ops)
