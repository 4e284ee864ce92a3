"""Running the model, or a twin of it, with some mistakes made."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from prepfold.diagnosis.camera import Camera
from prepfold.diagnosis.twins import FLOAT, Rounding, Twin
from prepfold.diagnosis.twists import Twist
from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph
from prepfold.graph.build import apply_edits
from prepfold.graph.runtime import Session
from prepfold.preprocess.reference import as_graph_inputs
from prepfold.resize.lowerings import LOWERINGS
from prepfold.resize.method import Method
from prepfold.resize.planner import Planner
from prepfold.resize.reading import read_resize
from prepfold.targets.target import Target

Shot = Mapping[str, Array]
"""One run: a picture for every camera, and a tensor for every other input."""
Methods = tuple[tuple[str, Method], ...]

_SESSIONS_KEPT = 16


class Replay:
    def __init__(self, graph: Graph, cameras: Mapping[str, Camera], shots: Sequence[Shot]) -> None:
        self.graph, self.cameras, self.shots = graph, cameras, shots
        self.rounding = Rounding(graph)
        self._session = lru_cache(_SESSIONS_KEPT)(self._new_session)
        self._ranges = lru_cache(None)(self._calibrate)

    def outputs(self, twists: Sequence[Twist], twin: Twin) -> list[dict[str, Array]]:
        """For each shot. Refuses mistakes that cannot be made here."""
        session = self._session(tuple(pair for twist in twists for pair in twist.resizes.items()), twin.weights)
        in_settings = tuple(twist for twist in twists if twist.stage and not twist.saturates)
        steps = self.rounding.steps(self._ranges(in_settings), twin) if twin.weights else {}
        return [session.run(feeds(self.cameras, shot, twists, twin) | steps) for shot in self.shots]

    def _calibrate(self, in_settings: tuple[Twist, ...]) -> Array:
        """A converter calibrates through its own settings, right or wrong."""
        return self.rounding.ranges(feeds(self.cameras, self.shots[0], in_settings))

    def _new_session(self, methods: Methods, weights: str | None) -> Session:
        graph = _with_methods(self.graph, methods) if methods else self.graph
        return Session(self.rounding.applied(graph, weights) if weights else graph)


def feeds(cameras: Mapping[str, Camera], shot: Shot, twists: Sequence[Twist], twin: Twin = FLOAT) -> dict[str, Array]:
    found = dict(shot)
    for name, camera in cameras.items():
        values = camera.graph_input(shot[name], twists, twin)
        found |= {name: values} if camera.own_stage else as_graph_inputs(name, values, camera.description)
    return found


def _with_methods(graph: Graph, methods: Methods) -> Graph:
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
