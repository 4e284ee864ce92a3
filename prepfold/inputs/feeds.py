"""The user's samples as a model's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.feeding import feedings
from prepfold.io.picture_sets import Sample
from prepfold.options.request import Request
from prepfold.targets.files import Chip
from prepfold.verification.probes import Probes


def calibration_set(body: Graph, chip: Chip, samples: Sequence[Sample]) -> CalibrationSet:
    """For every input of a converted model."""
    found = CalibrationSet(list(feedings(body, Request(), chip, samples).values()), chip, samples)
    if any(each.description and each.description.source_planes == 2 for each in found.inputs):
        raise InputError("A build calibrates on whole frames, not on two planes. Use --source-planes 1.")
    if missing := [name for name in body.inputs if name not in {each.name for each in found.chosen}]:
        raise InputError(
            f"Pictures alone do not feed the model's input {missing[0]!r}. Give a dataset.txt with a file for each "
            "input on every line; an .npy for what is no image."
        )
    return found


class Feeds:
    """For any version of the model. A picture is read each time that it is asked for, so none stays in memory."""

    def __init__(self, samples: CalibrationSet, probes: Probes, graph: Graph) -> None:
        self._samples, self._probes, self._graph = samples, probes, graph
        # Inputs that only the tail reads get a probe's values.
        has_others = set(graph.inputs) - {each.name for each in samples.chosen}
        self._others = replace(probes, images=()).typical(graph)[0][0] if has_others else {}

    def __len__(self) -> int:
        return len(self._samples.samples)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> dict[str, Array]:
        frames = {}
        for each in self._samples.chosen:
            frame = self._samples.frame(each, number)
            frames[each.name] = frame if each.name in self._probes.descriptions else each.graph_input(frame)
        return self._others | self._probes.feeds(frames, self._graph)
