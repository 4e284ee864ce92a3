"""Where the NPU's model ends, and what is left to the host."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from prepfold.graph import Graph
from prepfold.results import BodyOutput
from prepfold.targets.verdicts import Verdict

PASSES_THROUGH = "It needs no tail, and passes through."


@dataclass(frozen=True)
class Cut:
    tail: Graph | None = None
    outputs: tuple[BodyOutput, ...] = ()
    ruin: Mapping[str, Verdict] = field(default_factory=dict)
    """By tensor, in the whole model."""
    would_help: bool = False

    def moved_up(self, later: "Cut") -> "Cut":
        """With a `later` cut of this one's body, whose tail must mean the same at any opset and comes first."""
        first, second = later.tail, self.tail
        if first is None or second is None:
            return replace(later, ruin=self.ruin)
        inputs = (*first.inputs, *second.inputs[len(first.outputs) :])
        tail = replace(
            second,
            body=replace(second.body, nodes=(*first.body.nodes, *second.body.nodes), inputs=inputs),
            constants={**first.constants, **second.constants},
            types={**first.types, **second.types},
        )
        return Cut(tail, tuple(map(_moved_output, self.outputs, later.outputs)), self.ruin)


def body_output(body: Graph, name: str, reason: str) -> BodyOutput:
    shape = tuple(dim if isinstance(dim, int) else None for dim in body.shape(name) or ())
    return BodyOutput(name=name, dtype=str(body.dtype(name)), shape=shape, reason=reason)


def _moved_output(old: BodyOutput, new: BodyOutput) -> BodyOutput:
    if old.name == new.name:
        return old
    if old.reason == PASSES_THROUGH:
        return new
    return replace(new, reason=f"{old.reason} {new.reason}")
