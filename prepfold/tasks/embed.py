"""A vector for each picture, which is compared with those of others."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from prepfold.errors import Refusal
from prepfold.graph import Array
from prepfold.tasks.base import Evidence, Match, Outputs, Task
from prepfold.tasks.ends import last_nodes, rows

_SHORTEST = 32
_NORMS = ("LpNormalization", "ReduceL2", "LayerNormalization")
_POOLS = ("GlobalAveragePool", "ReduceMean", "AveragePool")
_MOST_QUERIES = 256
_NEIGHBOURS = 3


@dataclass(frozen=True)
class Embed(Task):
    kind, metric, needed, pictures = "embed", "the neighbours", 0.95, 48

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Embed":
        if np.asarray(evidence.samples[0][output]).dtype.kind != "f":
            raise Refusal("it holds no floats")
        return cls((output,), evidence)

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        nodes = (node for node in last_nodes(evidence.graph, output) if node.op not in ("Gather", "Slice"))
        op = next((node.op for node in islice(nodes, 1)), "")
        if rows(evidence, output).shape[1] >= _SHORTEST and op in _NORMS:
            return f"it is a vector that ends in {op}"
        return None

    @classmethod
    def shown_by_values(cls, evidence: Evidence, output: str) -> str | None:
        values = rows(evidence, output)
        if values.shape[1] < _SHORTEST:
            return None
        if np.allclose(np.linalg.norm(values, axis=1), 1, atol=1e-2):
            return "it is a vector of length 1"
        is_pooled = any(node.op in _POOLS for node in islice(last_nodes(evidence.graph, output), 1))
        if values.shape[1] % _SHORTEST == 0 and (is_pooled or 0.2 < (values < 0).mean() < 0.8):
            return "it is a vector of a round length in which no value stands out"
        return None

    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        theirs, ours = (_unit(np.ravel(each[self.outputs[0]]).astype(np.float32)) for each in (exact, chip))
        return Match(max(float(theirs @ ours), 0), 1, detail=(theirs, ours))

    def emphasis(self, outputs: Outputs) -> dict[str, Array]:
        """Neighbours are near ties, so they change with a tenth of the noise that changes a class."""
        vector = outputs[self.outputs[0]]
        return {self.outputs[0]: np.asarray(3 / max(float(np.linalg.norm(vector)), 1e-30))}

    def agreement(self, matches: Sequence[Match]) -> float:
        """A few pictures have no close neighbours, so each must also stay nearer to itself than the others are."""
        distinct = list({id(each): each for each in matches}.values())[:_MOST_QUERIES]
        theirs, ours = (np.stack(each) for each in zip(*(match.detail for match in distinct), strict=True))
        if len(theirs) <= _NEIGHBOURS + 1 or not np.ptp(theirs, axis=0).any():
            return float(np.mean([each.kept for each in distinct]))
        steadiness = (_unit(theirs - theirs.mean(axis=0)) * _unit(ours - theirs.mean(axis=0))).sum(axis=1).mean()
        return float(np.clip(min(steadiness, _kept_neighbours(theirs, ours)), 0, 1))


def _kept_neighbours(theirs: Array, ours: Array) -> float:
    """How near the chip's neighbours truly are, beside the float model's. So a near tie that flips costs little."""
    others = ~np.eye(len(theirs), dtype=bool)
    true, found = ((each @ each.T)[others].reshape(len(theirs), -1) for each in (theirs, ours))
    true = true - true.mean(axis=1, keepdims=True)
    best, chosen = (np.take_along_axis(true, np.argsort(-each)[:, :_NEIGHBOURS], 1).sum() for each in (true, found))
    return float(chosen / best) if best > 0 else 1.0


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))
