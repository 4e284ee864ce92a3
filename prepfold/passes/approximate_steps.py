"""With `--allow-approximate`: a comparison as a steep ramp, where the target cannot compare."""

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.graph.ops import ORDERINGS, VIEWS
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.job import Job
from prepfold.passes.rewrites.conditions import require_finite
from prepfold.passes.rewrites.cure import dims, shaped
from prepfold.results import Change

_WIDTH = 1e-4


def approximate_steps(graph: Graph, job: Job) -> Outcome:
    def rewrite(b: Builder, node: Node) -> Change | None:
        name = node.inputs[0]
        while view := graph.made_by(name, *VIEWS, "Identity"):
            name = view.inputs[0]
        test = graph.made_by(name, *ORDERINGS)
        if not test or job.target.price(graph, [test]).legal or not graph.is_float(node.output):
            return None
        if graph.dtype(test.inputs[0]) != graph.dtype(node.output):
            return None
        if not job.request.allow_approximate:
            raise Refusal(f"only a steep ramp could replace its {test.op}, which needs --allow-approximate")
        gate = _ramp(b, test)
        if set(b.shape(gate)) != {1} or len(b.shape(gate)) > len(b.shape(node.output)):
            gate = shaped(b, gate, dims(graph, node.inputs[0]))
        b.bind(_blend(b, gate, *node.inputs[1:]) if node.op == "Where" else gate, node.output)
        return Change(node=node.label, summary=f"its {test.op} became a ramp that is {_WIDTH:g} wide", exact=False)

    return rewrite_each(graph, job, ("Where", "Cast"), rewrite)


def _ramp(b: Builder, test: Node) -> str:
    """It is right on the threshold itself too."""
    x, other = sorted(test.inputs, key=b.graph.is_constant)
    slope = 1 / _WIDTH if test.op.startswith("Greater") == (x == test.inputs[0]) else -1 / _WIDTH
    lead = b.op("Mul", b.op("Sub", x, other), b.like(x, slope))
    if test.op.endswith("OrEqual"):
        lead = b.op("Add", lead, b.like(x, 1))
    return b.op("Clip", lead, min=0.0, max=1.0)


def _blend(b: Builder, gate: str, first: str, second: str) -> str:
    for name in (first, second):
        require_finite(b.base, name)
    closed = b.op("Add", b.op("Mul", gate, b.like(gate, -1)), b.like(gate, 1))
    return b.op("Add", b.op("Mul", first, gate), b.op("Mul", second, closed))
