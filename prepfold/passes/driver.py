"""Legalizing: rewrites offer exact drafts, and the driver chains them and keeps the cheapest that the target takes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from prepfold.errors import Refusal
from prepfold.graph import Builder, Graph, Node
from prepfold.passes.base import Outcome, rewrite_each
from prepfold.passes.job import Job
from prepfold.results import Change
from prepfold.targets.verdicts import ILLEGAL, STATUSES, Price

Draft = Callable[[Builder], str]
"""Writes a node's exact replacement and describes it, or refuses."""

_LONGEST_CHAIN = 4
"""As in GroupNormalization, InstanceNormalization, ReduceMean, AveragePool."""


class Rewrite:
    """Other ways to compute some ops. It need not know what the target takes, nor any other rewrite."""

    ops: Collection[str]

    def __init__(self, job: Job) -> None:
        self.job = job

    def draft(self, b: Builder, node: Node) -> str:
        """The one `Draft` of a rewrite that has no more."""
        raise NotImplementedError

    def drafts(self, graph: Graph, node: Node) -> Iterable[Draft]:
        return [partial(self.draft, node=node)]

    def is_called_for(self, graph: Graph, node: Node) -> bool:
        verdict = self.job.target.judge(graph, node)
        return bool(verdict and verdict.is_finding) and not graph.is_constant(node.output)

    def is_worthwhile(self, node: Node, before: Price, after: Price) -> bool:
        # Where nothing is known, standard ops are still the better bet than a custom one.
        return after.severity < before.severity + bool(node.domain)


@dataclass(frozen=True)
class _PricedDraft:
    builder: Builder
    summary: str
    replaced: tuple[Node, ...]
    before: Price
    after: Price
    caveats: tuple[str, ...]

    @property
    def rank(self) -> tuple[int, float]:
        """The lower the better. Drafts replace different nodes, so it is the saving that counts."""
        return 0 if self.after.legal else self.after.severity, self.after.score - self.before.score


def legalize(graph: Graph, job: Job, lead: type[Rewrite], rewrites: Sequence[type[Rewrite]]) -> Outcome:
    """Cure the nodes that `lead` is called for, by any chain of `rewrites`."""
    driver, leader = _Driver(job, rewrites), lead(job)

    def rewrite(b: Builder, node: Node) -> Change | None:
        if not leader.is_called_for(graph, node):
            return None
        return driver.rewrite(b, node)

    return rewrite_each(graph, job, lead.ops, rewrite)


def has_cure(graph: Graph, job: Job, node: Node, rewrites: Sequence[type[Rewrite]]) -> bool:
    """Whether some chain of `rewrites` makes of a node what the compiler does not refuse."""
    try:
        cure = _Driver(job, rewrites).cheapest(graph, node, ())
    except Refusal:
        return False
    return bool(cure and cure.after.severity < STATUSES.index("unsupported"))


class _Driver:
    def __init__(self, job: Job, rewrites: Sequence[type[Rewrite]]) -> None:
        self.target, self.kept = job.target, job.request.keep
        self.rewrites = [each(job) for each in rewrites]
        self.settled: dict[Node, Price] = {}
        """What earlier nodes cost now that they are cured."""

    def rewrite(self, b: Builder, node: Node) -> Change | None:
        if (cure := self.cheapest(b.base, node, ())) is None:
            return None
        b.splice(cure.builder)
        self.settled[node] = cure.after
        return Change(
            node=node.label,
            summary=cure.summary,
            cost_before=self.target.price(b.base, cure.replaced).cost,
            cost_after=cure.after.cost,
            caveats=cure.caveats,
        )

    def cheapest(
        self, graph: Graph, node: Node, chain: tuple[str, ...], parent: Builder | None = None
    ) -> _PricedDraft | None:
        """None if no rewrite is called for. `chain` has the kinds whose rewriting led to this node of `parent`."""
        cures: list[_PricedDraft] = []
        reasons: list[str] = []
        for rewrite in self.rewrites:
            if node.kind in rewrite.ops and rewrite.is_called_for(graph, node):
                attempts = list(self.attempts(rewrite, graph, node, chain, parent))
                cures += [each for each in attempts if isinstance(each, _PricedDraft)]
                # A rewrite's later drafts are variations on its first, whose refusal says the most.
                reasons += [str(each) for each in attempts if isinstance(each, Refusal)][:1]
        if reasons and not cures:
            raise Refusal("; ".join(dict.fromkeys(reasons)))
        return min(cures, key=lambda cure: cure.rank, default=None)

    def attempts(
        self, rewrite: Rewrite, graph: Graph, node: Node, chain: tuple[str, ...], parent: Builder | None
    ) -> Iterator[_PricedDraft | Refusal]:
        try:
            drafts = list(rewrite.drafts(graph, node))
        except Refusal as refusal:
            yield refusal
            return
        for draft in drafts:
            try:
                b = Builder(graph, node.output, parent)
                summary = draft(b)
                self.check_reach(b, node, parent)
                cure = self.legalized(b, node, summary, (*chain, node.kind))
                if not rewrite.is_worthwhile(node, cure.before, cure.after):
                    why = " ".join(cure.caveats) or "It costs too much more."
                    raise Refusal(f"what could replace it is no better: {why.rstrip('.')}")
                yield cure
            except Refusal as refusal:
                yield refusal

    def check_reach(self, b: Builder, node: Node, parent: Builder | None) -> None:
        for block in b.base.body.wiring.inner_blocks:
            if node not in block.nodes and any(later in block.nodes for later in b.superseded):
                raise Refusal("its reader is in a branch or loop, and would then run for every input")
        for other in (*b.bypassed, *b.superseded):
            if parent and other not in parent.nodes:
                raise Refusal(f"it would change {other.label} too")
            if other.label in self.kept:
                raise Refusal(f"--keep asks to leave {other.label}")

    def legalized(self, b: Builder, node: Node, summary: str, chain: tuple[str, ...]) -> _PricedDraft:
        """A draft, with its own nodes cured in turn."""
        steps, refusals, graph = [summary], {}, b.in_context(node)
        for inner in b.working_nodes:
            if len(chain) >= _LONGEST_CHAIN or inner.kind in chain or inner not in b.nodes:
                continue
            try:
                if cure := self.cheapest(graph, inner, chain, b):
                    b.splice(cure.builder, inner)
                    steps.append(cure.summary)
                    graph = b.in_context(node)
            except Refusal as refusal:
                refusals[inner] = f" It stays, since {refusal}."
        prices = {inner: self.target.price(graph, [inner]) for inner in b.working_nodes}
        caveats = []
        for inner, price in prices.items():
            for verdict in price.objections:
                prefix = f"{inner.op}: " if verdict.status in ILLEGAL else ""
                caveats.append(prefix + verdict.reason + refusals.get(inner, ""))
        replaced = (*b.bypassed, node, *b.superseded)
        before = sum((self.settled.get(each) or self.target.price(b.base, [each]) for each in replaced), Price())
        summary, after = "; ".join(dict.fromkeys(steps)), sum(prices.values(), Price())
        return _PricedDraft(b, summary, replaced, before, after, tuple(dict.fromkeys(caveats)))
