"""Why a layer takes badly to int8."""

from collections.abc import Iterator, Sequence

import numpy as np

from prepfold.graph import Array, Graph
from prepfold.quantization.grids import STEPS, Grid
from prepfold.quantization.layers import Layer, Step
from prepfold.quantization.simulator import Simulator
from prepfold.quantization.statistics import Tensors
from prepfold.results import Weakness

_FEW_LEVELS = 48
"""With more than these, a tensor loses less than 2.5 of its 8 bits."""
_BULK = 99.8
_SAMPLE = 200_000


def weaknesses(simulator: Simulator, layer: Layer, pictures: Sequence[Tensors]) -> tuple[Weakness, ...]:
    """`pictures` are float tensors. Of two findings of a kind, that on the layer's result stands."""
    found = {each.id: each for step in layer.steps for each in _of_step(simulator, step, pictures)}
    return tuple(found.values())


def _of_step(simulator: Simulator, step: Step, pictures: Sequence[Tensors]) -> Iterator[Weakness]:
    graph, name = simulator.model.graph, step.outputs[0]
    if (grid := simulator.grids.get(name)) is None or not all(each[name].size for each in pictures):
        return
    tensors = [np.nan_to_num(each[name], posinf=0, neginf=0) for each in pictures]
    values = np.concatenate([each.ravel() for each in tensors])
    inside = values.clip(*grid.ends)
    rounding = _power(grid.rounded(inside) - inside)
    if parts := _unlike_parts(graph, step, grid, pictures):
        yield parts
    elif (levels := _levels_of_channels(graph, step, grid, tensors)) is not None and np.median(levels) < _FEW_LEVELS:
        text = f"half of its {len(levels)} channels get {_count(np.median(levels))} or less, since others are larger"
        yield Weakness(id="unequal-channels", text=text)
    sample = values[values != 0][:: len(values) // _SAMPLE | 1]
    if len(sample) and not parts:
        bulk = np.ptp(np.percentile(sample, [50 - _BULK / 2, 50 + _BULK / 2])) / grid.step
        if bulk < _FEW_LEVELS:
            yield Weakness(id="outliers", text=f"outliers leave {_BULK}% of its values {_count(bulk)}")
    if _power(values - inside) > rounding and simulator.model.saturation(name) == np.inf:
        low, high = grid.ends
        reach = f"{values.min():.3g} to {values.max():.3g}"
        text = f"its values reach {reach}, and were calibrated to {low:.3g} to {high:.3g}"
        yield Weakness(id="saturation", text=text)
    errors = (simulator.run_step(step, each, rounds_weights=True)[name] - each[name] for each in pictures)
    moved = np.mean(list(map(_power, errors)))
    if moved > 2 * rounding > 0:
        text = f"rounding its weights adds {moved / rounding:.0f} times the noise of rounding its result"
        yield Weakness(id="weights", text=text)


def _unlike_parts(graph: Graph, step: Step, grid: Grid, pictures: Sequence[Tensors]) -> Weakness | None:
    if not any(node.kind == "Concat" for node in step.work):
        return None
    floats = [name for name in step.inputs if graph.is_float(name)]
    ends = {name: [end(each[name], initial=0) for each in pictures for end in (np.min, np.max)] for name in floats}
    part = min((name for name in ends if np.ptp(ends[name])), key=lambda name: np.ptp(ends[name]), default=None)
    if part is None or (levels := np.ptp(ends[part]) / grid.step) >= _FEW_LEVELS:
        return None
    return Weakness(id="unlike-parts", text=f"it joins parts of unlike ranges, and {part!r} gets {_count(levels)}")


def _levels_of_channels(graph: Graph, step: Step, grid: Grid, tensors: Sequence[Array]) -> Array | None:
    """Those of feature maps come second, and those of tokens last. Dead ones lose nothing."""
    if len({each.shape for each in tensors}) > 1 or tensors[0].ndim < 3:
        return None
    is_map = "Conv" in step.work[0].op or (tensors[0].ndim == 4 and step.work[0].op != "MatMul")
    rows = np.moveaxis(np.stack(tensors), 2 if is_map else -1, 0)
    spans = np.ptp(rows.reshape(len(rows), -1), axis=1)
    spans = spans[spans > 0]
    if rows[0].size < _FEW_LEVELS or not spans.size or spans.max() <= 2 * np.median(spans):
        return None
    return np.asarray(spans / grid.step)


def _power(errors: Array) -> float:
    return float(np.mean(np.square(errors, dtype=np.float64)))


def _count(levels: float) -> str:
    if levels < 1:
        return f"less than one of {STEPS + 1} levels"
    return f"{levels:.0f} of {STEPS + 1} levels"
