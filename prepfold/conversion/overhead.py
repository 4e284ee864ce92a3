"""What the preprocessing that became nodes adds to a model's cost."""

from prepfold.passes.job import Job
from prepfold.passes.manager import PassRun

_WORTH_A_WARNING = 0.25


def overhead(run: PassRun, job: Job) -> float:
    """As a share of the rest. It is taken from the final graph, where later passes may have lowered a Resize."""
    graph, inserted = run.graph, run.preprocessing
    added = [node for node in graph.nodes if inserted.issuperset(node.origins)]
    rest = [node for node in graph.nodes if not inserted.issuperset(node.origins)]
    # Cycles miss a Resize or a Transpose, and traffic misses how badly a thin Conv fills the multipliers.
    measures = ((measure(graph, added), measure(graph, rest)) for measure in (job.target.effort, job.target.cycles))
    return max((part / whole for part, whole in measures if whole), default=0.0)


def overhead_warnings(run: PassRun, job: Job) -> tuple[str, ...]:
    if not job.in_graph or (share := overhead(run, job)) <= _WORTH_A_WARNING:
        return ()
    where = f" on {job.target.name}" if job.request.target else ""
    fits, decodes = (any(getattr(d, step) for d in job.in_graph.values()) for step in ("geometry", "yuv"))
    sentences = (
        f"Preprocessing in the graph adds about {share:.0%} to the model's cost{where}.",
        "That is an estimate from memory traffic and arithmetic, not a time.",
        job.target.frame_hardware if fits or decodes else "",
        "Without --source-size, the fit is left to the application." if fits else "",
        "If the application converts the colours, say so with --source-format rgb or bgr." if decodes else "",
    )
    return (" ".join(filter(None, sentences)),)
