"""Others' rewrites keep a tensor's name when they change its value, as in scaling one layer up and the next down."""

import numpy as np

from prepfold.graph import Builder, Graph
from prepfold.graph.build import with_names
from prepfold.graph.ops import SHAPE_QUERIES
from prepfold.graph.runtime import RunError, Session
from prepfold.verification.compare_points import compare_points
from prepfold.verification.probes import USUAL_SIZES, Probes
from prepfold.verification.statistics import FLOAT32_TOLERANCE


def with_honest_names(reference: Graph, candidate: Graph, probes: Probes) -> Graph | None:
    """With a new name for each tensor that has a new value; None unless later rewrites make up for all of them."""
    changed = _changed(reference, candidate, probes)
    rewritten = set(compare_points(reference, candidate))
    # A difference that ends in an untouched node has merely faded on this probe.
    faded = (
        name in reference.producers and name not in changed | rewritten
        for source in changed
        for reader in candidate.consumers[source]
        for name in reader.outputs
        if reader.kind not in SHAPE_QUERIES
    )
    if not changed or changed & candidate.results or any(faded):
        return None
    return with_names(candidate, {name: Builder(candidate, name).fresh("changed") for name in changed})


def _changed(reference: Graph, candidate: Graph, probes: Probes) -> set[str]:
    theirs, ours = ({name for node in each.body.nodes for name in node.outputs} for each in (reference, candidate))
    shared = sorted(name for name in theirs & ours if candidate.dtype(name) and reference.dtype(name))
    for size in USUAL_SIZES:
        try:
            frames = probes.frames(next(probes.series(reference, size)), reference)
            old, new = (Session(g.exposing(shared)).run(probes.feeds(frames, g)) for g in (reference, candidate))
        except RunError:
            continue
        limits = {name: FLOAT32_TOLERANCE * np.abs(old[name].astype(float)).max(initial=0) for name in shared}
        return {
            name
            for name in shared
            if old[name].shape != new[name].shape or not np.allclose(old[name], new[name], 0, limits[name], True)
        }
    return set()
