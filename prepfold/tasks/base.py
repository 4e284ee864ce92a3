"""What every task does: recognize its outputs, decode them, compare the chip with the float model, and score."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from PIL import Image

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.results import TaskAgreement
from prepfold.tasks.answers import Readings, View
from prepfold.tasks.box_decoding import Columns

Outputs = Mapping[str, Array]
"""A model's, on one picture."""
RIVAL = 0.05
"""Of the best answer's probability. One with less is no answer that the float model considered."""


@dataclass(frozen=True)
class Statement:
    """What a model's metadata or its framework's file says."""

    task: str | None = None
    source: str = ""
    class_names: tuple[str, ...] = ()
    """Or a text recognizer's characters, without the blank."""


@dataclass(frozen=True)
class Evidence:
    """What can show the meaning of a model's outputs."""

    graph: Graph
    """The whole float model, with its tail and its metadata."""
    samples: Sequence[Outputs]
    """On a few pictures. There is at least one."""
    size: tuple[int, int] | None = None
    """The width and height of the picture that the model takes."""
    box_layout: str | None = None
    """As `--boxes` gives it."""
    stated: Statement = field(default_factory=Statement)
    moved: Callable[[], Sequence[Outputs]] = list
    """On the same pictures, moved to the right."""


@dataclass(frozen=True)
class Match:
    """The chip beside the float model, on one picture. It is kept for every picture, so it must be small."""

    kept: float
    total: float
    """What the float model answers here, weighed by how sure it is. With 0 the picture proves nothing."""
    count: TaskAgreement | None = None
    """The same in whole answers, for the report."""
    detail: Any = None
    """For a task whose agreement is no plain ratio."""


@dataclass(frozen=True)
class Task(ABC):
    kind: ClassVar[str]
    """As `--task` spells it."""
    metric: ClassVar[str]
    """What the agreement is a share of, as in "it keeps 90% of the lines"."""
    needed: ClassVar[float]
    """The agreement of a build that loses some 5 points of the task's usual metric."""
    pictures: ClassVar[int] = 16
    """So many give a steady figure. Altered copies make up the number."""

    outputs: tuple[str, ...]
    """Those that it judges, the main one first."""
    evidence: Evidence = field(repr=False, compare=False)

    @classmethod
    def of(cls, evidence: Evidence, output: str) -> "Task":
        """Raises Refusal, saying why, if the output cannot be one of this task. It may take other outputs along."""
        return cls((output,), evidence)

    @classmethod
    def shown_by_graph(cls, evidence: Evidence, output: str) -> str | None:
        """Why the graph's last ops show this task, as in "it ends in a Softmax". None unless they do."""
        return None

    @classmethod
    def shown_by_values(cls, evidence: Evidence, output: str) -> str | None:
        return None

    @abstractmethod
    def compare(self, exact: Outputs, chip: Outputs) -> Match:
        """All values are finite."""

    def agreement(self, matches: Sequence[Match]) -> float | None:
        """From 0 to 1. None if the pictures prove nothing. A match may be given several times."""
        total = sum(each.total for each in matches)
        return sum(each.kept for each in matches) / total if total else None

    def readings(self) -> Readings:
        """Where a runner finds its answers."""
        return Readings()

    def columns(self, long_axis: int | None, output: str | None = None) -> Columns:
        """Of the main output, along one of the axes that are longer than 1."""
        name = output or self.outputs[0]
        shape = self.evidence.samples[0][name].shape
        axes = [axis - len(shape) for axis, length in enumerate(shape) if length > 1]
        return Columns(name, None if long_axis is None or not axes else axes[long_axis])

    def emphasis(self, outputs: Outputs) -> dict[str, Array]:
        """A factor on each value's error, where the values do not matter alike. See `weighted_noise` for its scale."""
        return {}

    def show(self, outputs: Outputs, picture: Image.Image) -> str:
        """Draws the answer on the picture, which is RGB and of the model's size, and gives it in a few words."""
        return ""

    def read_labels(self, path: Path, pictures: Sequence[Path]) -> Mapping[Path, Any]:
        """The truth for those pictures that have one. Raises InputError, naming the place, for a broken file."""
        raise InputError(f"--labels is not for the task {self.kind}. Leave it out, or name another with --task.")

    def against(self, outputs: Outputs, truth: Any, view: View) -> Any:
        """What `scores` needs of one picture. It must be small."""
        raise NotImplementedError

    def scores(self, results: Sequence[Any]) -> dict[str, float]:
        """The task's usual metrics as fractions, by name."""
        raise NotImplementedError
