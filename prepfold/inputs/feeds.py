"""The user's samples as a model's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.graph.sizes import Lengths, at_size
from prepfold.inputs.calibration_set import CalibrationSet
from prepfold.inputs.clips import clip_layout
from prepfold.inputs.feeding import feedings
from prepfold.io.picture_sets import Sample
from prepfold.options.request import Request
from prepfold.targets.files import Chip
from prepfold.verification.probes import Probes


def calibration_set(body: Graph, chip: Chip, samples: Sequence[Sample], size: Lengths | None = None) -> CalibrationSet:
    """For every input of a converted model; of one with several sizes, by default for the largest."""
    found = CalibrationSet(list(feedings(at_size(body, size or {}), Request(), chip, samples).values()), chip, samples)
    if any(each.description and each.description.source_planes == 2 for each in found.inputs):
        raise InputError("A build calibrates on whole frames, not on two planes. Use --source-planes 1.")
    if missing := [name for name in body.inputs if name not in {each.name for each in found.chosen}]:
        cure = f"If it is a setting, fix it with --set-input {missing[0]}=VALUE."
        if clip_layout(body.shape(missing[0])):
            cure = "If it is a clip, say how its frames were normalized, with --preset or --mean and --std."
        raise InputError(
            f"Pictures alone do not feed the model's input {missing[0]!r}. {cure} Otherwise give a dataset.txt with a "
            "file for each input on every line; an .npy for what is no image."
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
