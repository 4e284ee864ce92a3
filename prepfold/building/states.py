"""Samples for a model that hands its state on from frame to frame, where the user gives only pictures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from prepfold.building.pictures import saved
from prepfold.graph import Graph
from prepfold.graph.inference import infer
from prepfold.graph.runtime import Session
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.feeding import Feeding, feedings
from prepfold.io.picture_sets import PictureSet, Sample
from prepfold.options.request import Request
from prepfold.passes.job import Job
from prepfold.targets.files import Chip

_FRAMES_SEEN = (2, 0, 1, 4)
"""In turn. A first frame has a state of zeros."""


@dataclass(frozen=True)
class States:
    graph: Graph
    inputs: Sequence[Feeding]
    handed_on: Mapping[str, str]
    """For each state, the output that it is on the next frame."""

    @staticmethod
    def of(original: Graph, job: Job) -> "States | None":
        """Every input but the pictures must have the type of an output. Those that are alike pair up in order."""
        if len(original.inputs) == 1 or job.sizes:
            return None
        request = replace(job.request, input_shape={}) if job.record.inputs else Request()
        inputs = list(feedings(original, request, None).values())
        graph, handed_on = infer(original), dict[str, str]()
        for name in (each.name for each in inputs if not each.description):
            alike = (
                each
                for each in graph.outputs
                if (graph.shape(each), graph.dtype(each)) == (graph.shape(name), graph.dtype(name))
            )
            output = next((each for each in alike if each not in handed_on.values()), None)
            if output is None or not graph.is_float(name) or len(graph.shape(name) or ()) < 2:
                return None
            handed_on[name] = output
        return States(graph, inputs, handed_on) if 0 < len(handed_on) < len(inputs) else None

    @property
    def note(self) -> str:
        pairs = ", ".join(f"{name!r} as {output!r}" for name, output in self.handed_on.items())
        return f"Took {pairs} of the frame before, and made those states by showing each picture several times."

    def added_to(self, pictures: PictureSet, stem: Path) -> PictureSet:
        session, numbers = Session(self.graph), count()
        samples = {
            key: tuple(self._files(session, each, next(numbers), stem)) for key, each in pictures.by_content.items()
        }
        return replace(pictures, by_content=samples)

    def _files(self, session: Session, sample: Sample, number: int, stem: Path) -> Iterator[Path]:
        alone = CalibrationSet(self.inputs, Chip(), [sample])
        feeds = {each.name: each.graph_input(alone.frame(each, 0)) for each in alone.chosen}
        feeds |= {
            each.name: np.zeros(list(map(int, each.shape)), each.dtype) for each in self.inputs if not each.description
        }
        for _ in range(_FRAMES_SEEN[number % len(_FRAMES_SEEN)]):
            results = session.run(feeds)
            feeds |= {name: results[output] for name, output in self.handed_on.items()}
        for at, each in enumerate(self.inputs):
            yield sample[0] if each.description else saved(Path(f"{stem}-{number}-{at}.npy"), feeds[each.name])
