"""What a converted model's outputs mean, and where a picture lies in its input."""

from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np

from prepfold.conversion.lowered import LoweredModel
from prepfold.graph import Graph
from prepfold.graph.halves import joined
from prepfold.graph.runtime import Session
from prepfold.graph.sizes import at_size
from prepfold.inputs.feeding import Feeding, feedings
from prepfold.inputs.statements import statement
from prepfold.options.request import Request
from prepfold.quantization.statistics import Tensors
from prepfold.tasks.answers import View
from prepfold.tasks.base import Evidence, Outputs, Task
from prepfold.tasks.recognizing import recognize


class FloatModel:
    """The original with its shapes pinned, and with its tail if it came as a body."""

    def __init__(self, model: LoweredModel) -> None:
        self.model = model
        self.graph: Graph = model.prepared
        if model.given_tail and model.given_tail.inputs == model.prepared.outputs:
            self.graph = joined(model.prepared, model.given_tail)
        self._session = Session(self.graph)

    def run(self, feeds: Tensors) -> Outputs:
        return self.of_first(self._session.run(feeds))

    def of_first(self, outputs: Outputs) -> Outputs:
        """A fixed batch is filled with the pictures that follow, and each of those has its own turn."""
        firsts = {n: each[:1] for n, each in outputs.items() if getattr(each, "shape", ())[:1] == (self.batch,)}
        return {**outputs, **firsts}

    @property
    def batch(self) -> int:
        """The frames of a clip have one answer together, and count as one picture."""
        count = self.picture.batch if self.picture else 1
        return count if any((self.graph.shape(name) or ())[:1] != (1,) for name in self.graph.outputs) else 1

    def tasks(self, samples: Iterable[Tensors]) -> dict[Task, str]:
        """With the reason for each."""
        request = self.model.job.request
        size = self.picture.description.model_size if self.picture and self.picture.description else None
        feeds = list(samples)
        stated, moved = (
            statement(request, self.graph.metadata),
            cache(lambda: [self.run(_moved(each)) for each in feeds]),
        )
        evidence = Evidence(self.graph, list(map(self.run, feeds)), size, request.boxes, stated, moved)
        return recognize(evidence, request.task)

    @cached_property
    def picture(self) -> Feeding | None:
        """The first input that takes one."""
        inputs = feedings(at_size(self.model.graph, self.model.size or {}), Request(), self.model.job.target).values()
        return next((each for each in inputs if each.description and each.description.model_size), None)

    def view(self, size: tuple[int, int]) -> View:
        assert self.picture
        d = self.picture.description
        assert d and d.frame_size and d.model_size
        scaled, offset = self.picture.fitting.fit_rule.placement(size, d.frame_size)
        stretch, shift = (1.0, 1.0), (0, 0)
        if geometry := d.geometry:
            stretch = geometry.scaled[0] / d.frame_size[0], geometry.scaled[1] / d.frame_size[1]
            shift = geometry.offset
        scale = scaled[0] / size[0] * stretch[0], scaled[1] / size[1] * stretch[1]
        return View(size, d.model_size, scale, (offset[0] * stretch[0] + shift[0], offset[1] * stretch[1] + shift[1]))


def _moved(feeds: Tensors) -> Tensors:
    """With each picture rolled to the right."""
    moved = dict(feeds)
    for name, values in feeds.items():
        if values.ndim == 4:
            axis = 3 if values.shape[1] <= 4 else 2
            moved[name] = np.roll(values, values.shape[axis] // 10, axis)
    return moved
