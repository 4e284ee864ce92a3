"""Running the model, or a simulation of it, with some mistakes made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from threading import RLock

from prepfold.diagnosis.calibration import RAREST, Calibration, stand_ins
from prepfold.diagnosis.camera import Camera
from prepfold.diagnosis.faults import Fault
from prepfold.diagnosis.simulations import FLOAT, QUANTIZERS, Quantizer, Simulation, surely_on_chip
from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph
from prepfold.graph.build import apply_edits
from prepfold.graph.runtime import Session
from prepfold.io.pictures import Picture
from prepfold.options.keywords import Progress
from prepfold.preprocess.reference import as_graph_inputs
from prepfold.quantization.layers import QuantizedGraph
from prepfold.quantization.simulator import Simulator, StepCache
from prepfold.quantization.statistics import Collector, with_zero
from prepfold.resize.lowerings import LOWERINGS
from prepfold.resize.planner import Planner
from prepfold.sampling.method import Method
from prepfold.sampling.resize_node import read_resize
from prepfold.targets.int8 import Scheme
from prepfold.targets.target import Target

Shot = Mapping[str, Array]
"""One run: a picture for every camera, and a tensor for every other input."""
Methods = tuple[tuple[str, Method], ...]

_SESSIONS_KEPT = 16


class Replay:
    """Several threads may use it at once."""

    def __init__(
        self,
        graph: Graph,
        cameras: Mapping[str, Camera],
        shots: Sequence[Shot],
        calibrated_on: Iterable[Picture],
        progress: Progress,
        tail: Graph | None = None,
    ) -> None:
        """With a `tail`, its outputs come after the graph's own."""
        self._tail = tail and Session(tail, threads=1)
        self.graph, self.cameras, self.shots, self._progress = graph, cameras, shots, progress
        self._calibrated_on = [self._shot_of(each) for each in calibrated_on]
        self._version = lru_cache(_SESSIONS_KEPT)(partial(_with_methods, graph))
        self._session = lru_cache(_SESSIONS_KEPT)(self._new_session)
        self._quantized = lru_cache(_SESSIONS_KEPT * len(QUANTIZERS))(self._quantize)
        self._steps = StepCache()
        self._calibration = cache(self._calibrate)
        self._making = RLock()

    @property
    def quantizers(self) -> list[Quantizer]:
        """Guessed ranges are loose enough to cover those that are trimmed."""
        return [each for each in QUANTIZERS if self._calibrated_on or not each.trims]

    def simulation(self, quantizer: Quantizer, seed: int) -> Simulation:
        calibration = self._calibration(())
        widths = calibration.widths(seed)
        if calibration.is_known:
            widths = widths + calibration.trimming(self._trimmed, seed, quantizer.trims)
        return Simulation(quantizer, seed, tuple(widths))

    def outputs(self, faults: Sequence[Fault], simulation: Simulation) -> list[dict[str, Array]]:
        """For each shot. Refuses mistakes that cannot be made here."""
        with self._making:
            run = self._runner(faults, simulation)
        found = [run(feeds(self.cameras, shot, faults, simulation)) for shot in self.shots]
        if self._tail:
            return [each | self._tail.run(each) for each in found]
        return found

    def _runner(self, faults: Sequence[Fault], simulation: Simulation) -> Callable[[Shot], dict[str, Array]]:
        methods = tuple(pair for fault in faults for pair in fault.resizes.items())
        if not simulation.quantizer:
            return self._session(methods).run
        model = self._quantized(methods, simulation.quantizer.scheme)
        in_settings = tuple(fault for fault in faults if fault.stage and not fault.saturates)
        ranges = self._calibration(in_settings).ranges(simulation.widths)
        simulator = Simulator(model, dict(zip(self._collector.tensors, ranges, strict=True)), cache=self._steps)
        return partial(simulator.rounded, wanted=self.graph.outputs)

    def _calibrate(self, in_settings: tuple[Fault, ...]) -> Calibration:
        """A converter calibrates through its own settings, right or wrong."""
        shots: Iterable[Shot]
        if not self._calibrated_on:
            shots = self._stand_ins
        elif in_settings:
            shots = self._extreme_shots()
        else:
            shots = self._progress(self._calibrated_on)
        return Calibration(self._ranges(shots, in_settings), bool(self._calibrated_on))

    def _extreme_shots(self) -> list[Shot]:
        return [self._calibrated_on[at] for at in self._calibration(()).extremes()]

    @cached_property
    def _collector(self) -> Collector:
        return Collector(self.graph, surely_on_chip(self.graph))

    @cached_property
    def _trimmed(self) -> Array:
        return self._ranges(self._extreme_shots(), (), RAREST)

    def _ranges(self, shots: Iterable[Shot], faults: Sequence[Fault], rarest: float = 0) -> Array:
        cameras = {name: camera.for_calibration for name, camera in self.cameras.items()}
        return with_zero(self._collector.ranges((feeds(cameras, shot, faults) for shot in shots), rarest))

    @cached_property
    def _stand_ins(self) -> list[Shot]:
        shot = self.shots[0]
        made = [stand_ins(camera.fitted(shot[name])) for name, camera in self.cameras.items()]
        return [shot, *({**shot, **dict(zip(self.cameras, each, strict=True))} for each in zip(*made, strict=True))]

    def _shot_of(self, picture: Picture) -> Shot:
        shot = self.shots[0]
        return {**shot, **{name: camera.fitted_like(picture, shot[name]) for name, camera in self.cameras.items()}}

    def _new_session(self, methods: Methods) -> Session:
        return Session(self._version(methods), threads=1)

    def _quantize(self, methods: Methods, scheme: Scheme) -> QuantizedGraph:
        return QuantizedGraph(self._version(methods), scheme)


def feeds(
    cameras: Mapping[str, Camera], shot: Shot, faults: Sequence[Fault], simulation: Simulation = FLOAT
) -> dict[str, Array]:
    found = dict(shot)
    for name, camera in cameras.items():
        values = camera.graph_input(shot[name], faults, simulation)
        if camera.own_stage:
            found[name] = values
        else:
            found |= as_graph_inputs(name, values, camera.description)
    return found


def _with_methods(graph: Graph, methods: Methods) -> Graph:
    if not methods:
        return graph
    planner = Planner(graph, {name: LOWERINGS[name] for name in ("rename", "gather")}, Target().price)
    edits = {}
    for name, method in methods:
        node = graph.producers[name]
        resize = read_resize(graph, node)
        if not resize.matches(method):
            b = edits[node] = Builder(graph, name)
            b.bind(planner.resample(b, node.inputs[0], {i: resize.axis(i, method) for i in resize.axes})[0], name)
    if not edits:
        raise Refusal("that is how they are computed")
    return apply_edits(graph, edits)
