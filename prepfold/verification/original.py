"""Running the original model: on the probes that it takes, and again with its rounding disturbed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from prepfold.graph import Array, Graph, Node
from prepfold.graph.ops import FUSED_OPS, LAYERS
from prepfold.graph.parameters import pad_amounts
from prepfold.graph.runtime import RunError, RunTimeout, Session
from prepfold.verification.probes import Probe, Probes, Size
from prepfold.verification.runner import Runner, Tensors


class Original:
    """It yields its results one probe at a time, so that few tensors are alive at once."""

    def __init__(self, runner: Runner, probes: Probes, pinned: Graph) -> None:
        self.runner, self.graph, self.probes, self.pinned = runner, runner.graph, probes, pinned
        self.gaps: list[str] = []
        self._rng = np.random.default_rng(0)

    def results(self) -> Iterator[tuple[Probe, Tensors, Tensors]]:
        """Each probe, its frames, and what the model gives."""
        for size in self.probes.usual_sizes:
            try:
                return (yield from self._results_at(size))
            except RunError as error:
                if size == self.probes.usual_sizes[-1] or isinstance(error, RunTimeout):
                    raise

    def _results_at(self, size: Size) -> Iterator[tuple[Probe, Tensors, Tensors]]:
        failures: list[RunError] = []
        series = list(self.probes.series(self.pinned, size))
        for probe in self.probes.progress(series):
            frames = self.probes.frames(probe, self.pinned)
            try:
                expected = dict(self.runner.run(self.probes.feeds(frames, self.graph)))
            except RunTimeout as error:
                self.gaps.append(f"the {probe.name} probe, on which the original does not finish")
                failures.append(error)
            except RunError as error:  # Later on, that only means that the model does not take such an input.
                if probe is series[0] or (probe.size.lengths and not probe.optional):
                    raise
                failures.append(error)
            else:
                is_defined = probe.size == size or _reflections_fit(self.graph, expected)
                if is_defined and all(_is_meant(probe, size, each) for each in expected.values()):
                    yield probe, frames, expected
                expected.clear()
        if len(failures) == len(series):
            raise failures[0]

    def disturbed(self, probe: Probe, jitter: float, draws: int) -> tuple[Tensors, Iterator[Tensors]]:
        """Its results as they are; then with its input moved by `jitter`; and then with its weights moved too.

        Behind layers that all but ignore their input, only the weights make it round differently.
        """
        feeds = self.probes.feeds(self.probes.frames(probe, self.pinned), self.graph)
        inputs = {name: each for name, each in feeds.items() if each.dtype.kind == "f" and each.size > len(each.shape)}

        def moved(values: Array, size: Array | float) -> Array:
            return np.asarray(values + size * self._rng.uniform(-1, 1, values.shape), values.dtype)

        def widely(some: Mapping[str, Array]) -> dict[str, Array]:
            return {name: moved(each, jitter * (np.abs(each).max() or 1)) for name, each in some.items()}

        def runs() -> Iterator[Tensors]:
            for _ in range(draws if inputs else 0):
                yield self.runner.session.run(feeds | widely(inputs))
            for _ in range(draws if self._weights else 0):
                by_a_step = {name: moved(each, np.spacing(each)) for name, each in self._weights.items()}
                yield self._taking_weights.run(feeds | (by_a_step if inputs else widely(self._weights)))

        return self.runner.run(feeds), runs()

    @cached_property
    def _weights(self) -> dict[str, Array]:
        names = (node.input(1) for node in self.graph.body.nodes if node.kind in (*LAYERS, *FUSED_OPS))
        values = {name: self.graph.value(name) for name in names if name in self.graph.constants}
        return {name: each for name, each in values.items() if each is not None and each.dtype.kind == "f"}

    @cached_property
    def _taking_weights(self) -> Session:
        return Session(self.graph.exposing(self.runner.watched).taking(self._weights))


def may_be_empty(graph: Graph) -> list[str]:
    """Slices that are joined again. onnxruntime joins an empty one whatever its shape, and goes on with garbage."""
    joined = (name for node in graph.body.nodes if node.kind == "Concat" for name in node.inputs)
    return [name for name in joined if graph.made_by(name, "Slice")]


def reflections(graph: Graph) -> list[Node]:
    """onnxruntime may read beyond a tensor that is too short to reflect."""
    pads = (node for node in graph.body.nodes if node.kind == "Pad" and node.attrs.get("mode") == "reflect")
    return [node for node in pads if all(graph.value(name) is not None for name in node.inputs[1:] if name)]


def _reflections_fit(graph: Graph, values: Tensors) -> bool:
    for node in reflections(graph):
        if node.output in values and graph.shape(node.inputs[0]) is not None:
            sides = zip(values[node.output].shape, *pad_amounts(graph, node), strict=True)
            if any(0 < max(before, after) >= length - before - after for length, before, after in sides):
                return False
    return True


def _is_meant(probe: Probe, usual: Size, value: Any) -> bool:
    """A size that leaves no pixel, and values that overflow, are beyond what the model is for."""
    if not isinstance(value, np.ndarray):
        return True
    if probe.size != usual:
        return bool(value.size or value.ndim < 4)
    return not probe.is_extreme or value.dtype.kind != "f" or bool(np.isfinite(value).all())
