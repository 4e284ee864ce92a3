"""Running the model on the host with some mistakes made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from prepfold.diagnosis.twists import Twist
from prepfold.errors import Refusal
from prepfold.graph import Array, Builder, Graph
from prepfold.graph.build import apply_edits
from prepfold.graph.runtime import Session
from prepfold.images import Picture
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import as_graph_inputs, framed, model_input
from prepfold.resize.lowerings import LOWERINGS
from prepfold.resize.method import Method
from prepfold.resize.planner import Planner
from prepfold.resize.reading import read_resize
from prepfold.targets.target import Target


@dataclass(frozen=True)
class Camera:
    """The way from a picture to one input of the graph."""

    description: Description
    stage: Description | None
    fitting: Description
    """How the application makes a frame of a picture."""

    _frames: dict[int, Array] = field(default_factory=dict, compare=False)

    def frame(self, picture: Picture, twists: Sequence[Twist]) -> Array:
        if any(twist.picture or twist.fit or twist.encoding for twist in twists):
            frame = self._framed(picture, twists)
        else:
            if id(picture) not in self._frames:  # Fitting a picture takes as long as running a small model.
                self._frames[id(picture)] = self._framed(picture, ())
            frame = self._frames[id(picture)]
        for twist in twists:
            frame = twist.frame(frame, self.description) if twist.frame else frame
        return np.ascontiguousarray(frame)

    def _framed(self, picture: Picture, twists: Sequence[Twist]) -> Array:
        d, fitting = self.description, self.fitting
        for twist in twists:
            picture = twist.picture(picture) if twist.picture else picture
            fitting = replace(fitting, fit=twist.fit, anchor=None) if twist.fit else fitting
            d = twist.encoding(d) if twist.encoding else d
        return framed(picture, d, fitting)

    @property
    def stage_or_nothing(self) -> Description:
        d, count = self.description, 1 if self.description.source_format == "gray" else 3
        return self.stage or Description(
            model_color=d.source_format,
            source_format=d.source_format,
            model_layout=d.source_layout,
            source_layout=d.source_layout,
            model_dtype=d.source_dtype,
            source_dtype=d.source_dtype,
            mean=(0.0,) * count,
            std=(1.0,) * count,
        )

    def graph_input(self, picture: Picture, twists: Sequence[Twist], as_int8: bool) -> Array:
        frame, stage = self.frame(picture, twists), self.stage_or_nothing
        edits = [twist.stage for twist in twists if twist.stage]
        if not self.stage and not edits:
            return frame
        if not stage.model_dtype.startswith("float") or (
            not self.stage and self.description.source_format not in ("rgb", "bgr", "gray")
        ):
            if edits:
                raise Refusal("the graph's input cannot carry such values")
            return model_input(frame, stage)
        wrong = stage
        for edit in edits:
            wrong = edit(wrong)
        values = model_input(frame, wrong)
        if not as_int8:
            return values
        # An int8 model saturates and rounds its input on the range that it was calibrated for.
        ends = (np.array([[0.0], [255.0]]) / stage.divisor - stage.mean) / stage.std
        low, high = min(ends.min(), 0), max(ends.max(), 0)
        step = (high - low) / 255
        return np.asarray(np.rint(values.clip(low, high) / step) * step, values.dtype)


class Replay:
    def __init__(self, graph: Graph, cameras: Mapping[str, Camera], shots: Sequence[Mapping[str, Array]]) -> None:
        """Each shot has a picture for every camera, and a tensor for every other input."""
        self.graph, self.cameras, self.shots = graph, cameras, shots
        self.session = Session(graph)

    def outputs(self, twists: Sequence[Twist]) -> Iterator[list[dict[str, Array]]]:
        """For all shots. A mistake in the normalization comes out differently on a float and an int8 input."""
        resizes = {name: method for twist in twists for name, method in twist.resizes.items()}
        try:
            session = Session(_with_methods(self.graph, resizes)) if resizes else self.session
            for as_int8 in (False, True)[: 1 + any(twist.stage for twist in twists)]:
                yield [session.run(self.feeds(shot, twists, as_int8)) for shot in self.shots]
        except Refusal:
            return

    def feeds(self, shot: Mapping[str, Array], twists: Sequence[Twist], as_int8: bool) -> dict[str, Array]:
        feeds = dict(shot)
        for name, camera in self.cameras.items():
            values = camera.graph_input(shot[name], twists, as_int8)
            feeds |= {name: values} if camera.stage else as_graph_inputs(name, values, camera.description)
        return feeds


def _with_methods(graph: Graph, methods: Mapping[str, Method]) -> Graph:
    planner = Planner(graph, {name: LOWERINGS[name] for name in ("rename", "gather")}, Target().price)
    edits = {}
    for name, method in methods.items():
        node = graph.producers[name]
        resize = read_resize(graph, node)
        if not resize.matches(method):
            b = edits[node] = Builder(graph, name)
            b.bind(planner.resample(b, node.inputs[0], {i: resize.axis(i, method) for i in resize.axes})[0], name)
    if not edits:
        raise Refusal("that is how they are computed")
    return apply_edits(graph, edits)
