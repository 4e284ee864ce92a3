"""The verdict: whether a chip's outputs, or a simulator's, give the float model's answers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from math import ceil, log10
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.building.examples import Case, WorstPictures
from prepfold.building.picks import Picks
from prepfold.building.pictures import TestSet
from prepfold.conversion.lowered import LoweredModel
from prepfold.conversion.meaning import FloatModel
from prepfold.errors import InputError
from prepfold.graph.runtime import Session
from prepfold.io.picture_sets import Sample
from prepfold.io.pictures import is_picture_file, read_picture
from prepfold.quantization.objective import error_weights, typical, weighted_noise
from prepfold.quantization.statistics import Tensors
from prepfold.results import Accuracy, Judgement, LabelScore, OutputJudgement, ShapeJudgement, TaskAgreement
from prepfold.tasks.answers import View
from prepfold.tasks.base import Match, Outputs, Task
from prepfold.tasks.dense import Dense
from prepfold.tasks.fidelity import Fidelity

_PICTURES_TO_RECOGNIZE = 8
_RESAMPLINGS = 100
_MOST_KEPT_BYTES = 2**28


@dataclass(frozen=True)
class Judge:
    reference: FloatModel
    tasks: Mapping[Task, str]
    """With the reason for each."""
    min_agreement: float | None = None
    truths: Mapping[Task, Mapping[Path, Any]] = field(default_factory=dict)
    others: Sequence["Judge"] = ()
    """For the model's smaller sizes."""
    _known: dict[tuple[tuple[str, ...], Sample], tuple[Tensors, Outputs]] = field(default_factory=dict, init=False)
    """The feeds and float outputs of the first samples, by the body's inputs and the sample."""

    @staticmethod
    def of(model: LoweredModel, tests: TestSet, min_agreement: float | None, labels: Path | None) -> "Judge":
        first, *others = (Judge._of_one_size(each, tests, min_agreement, labels) for each in model.at_each_size)
        return replace(first, others=others)

    @staticmethod
    def _of_one_size(model: LoweredModel, tests: TestSet, min_agreement: float | None, labels: Path | None) -> "Judge":
        reference, some = FloatModel(model), tests.originals[:: ceil(len(tests.originals) / _PICTURES_TO_RECOGNIZE)]
        tasks = reference.tasks(model.feeds(some, reference.graph))
        if tests.source == "synthetic":
            reason, evidence = "there is no real picture, so only the values are compared", next(iter(tasks)).evidence
            tasks = {Dense.of(evidence, output): reason for output in reference.graph.outputs}
        judge = Judge(reference, tasks, min_agreement)
        return replace(judge, truths=judge._read(labels, tests.unseen)) if labels else judge

    @property
    def pictures(self) -> int:
        """How many it wants."""
        return max(task.pictures for task in self.tasks)

    def emphasis(self, outputs: Outputs) -> Tensors:
        if self.reference.batch > 1:
            return {}
        return {name: each for task in self.tasks for name, each in task.emphasis(outputs).items()}

    def prepare(self, model: LoweredModel, tests: TestSet) -> None:
        """Runs the float model ahead of time, on as many samples as are worth their memory."""
        feeds = model.feeds(tests.samples, self.reference.graph)
        for number, sample in enumerate(tests.samples):
            if (model.graph.inputs, sample) not in self._known:
                own = feeds[number]
                exact = self.reference.run(own)
                size = sum(getattr(each, "nbytes", 0) for each in (*own.values(), *exact.values()))
                if self.reference.batch > 1 or size * (len(self._known) + 1) > _MOST_KEPT_BYTES:
                    return
                self._known[model.graph.inputs, sample] = own, exact

    def accuracy(self, model: LoweredModel, tests: TestSet, chip_outputs: Iterable[Tensors]) -> Accuracy:
        """`chip_outputs` are the body's, for each size and sample. Of several sizes, the worst counts."""
        outputs, judges = iter(chip_outputs), list(zip((self, *self.others), model.at_each_size, strict=True))
        every = [judge._accuracy(each, tests, islice(outputs, len(tests.samples))) for judge, each in judges]
        worst = min(every, key=lambda each: (each.verdict.passed, each.verdict.headroom))
        if not self.others:
            return worst
        sizes = tuple(judge._at_size(each.verdict) for (judge, _), each in zip(judges, every, strict=True))
        return replace(worst, verdict=replace(worst.verdict, shapes=sizes))

    def _at_size(self, verdict: Judgement) -> ShapeJudgement:
        graph = self.reference.graph
        shapes = {name: tuple(map(int, graph.shape(name) or ())) for name in graph.inputs}
        return ShapeJudgement(inputs=shapes, passed=verdict.passed, outputs=verdict.outputs)

    def _accuracy(self, model: LoweredModel, tests: TestSet, chip_outputs: Iterable[Tensors]) -> Accuracy:
        matches: defaultdict[Task, list[Match]] = defaultdict(list)
        labelled: defaultdict[Task, list[tuple[Any, Any]]] = defaultdict(list)
        fidelity, worst, broken = Fidelity(), WorstPictures(self.reference), set[str]()
        noises, origins = list[float](), tests.origins
        counted = len(tests.unseen or tests.copies)  # Copies steady the verdict; the other figures do without them.
        plain = [task.outputs[0] for task in self.tasks if isinstance(task, Dense)]
        picks = Picks(
            self.reference.graph,
            model.tail or model.graph,
            [name for name in plain if model.tail and name in model.tail.outputs],
        )
        pairs = zip(tests.samples, self._pairs(model, tests.samples, chip_outputs, picks), strict=True)
        for number, (sample, (exact, chip, not_finite, picked)) in enumerate(pairs):
            broken |= not_finite
            if number < counted:
                fidelity.add(exact, chip)
            noises.append(weighted_noise(exact, chip, error_weights(exact, self.emphasis)))
            picture = self._picture(sample)
            for task in self.tasks:
                if isinstance(task, Dense) and task.outputs[0] in picks.outputs:
                    matches[task].append(replace(task, picked_by=picks.scores).compare(*map(_finite, picked)))
                else:
                    matches[task].append(task.compare(exact, chip))
                if picture and matches[task][-1].total:
                    original = self._picture(tests.originals[origins[number]]) or picture
                    worst.offer(Case(task, matches[task][-1], picture, original, exact, chip))
                if picture and picture in self.truths.get(task, ()):
                    truth, view = self.truths[task][picture], self._view(picture)
                    labelled[task].append((task.against(exact, truth, view), task.against(chip, truth, view)))
        by_output: dict[str, OutputJudgement] = {}
        for task in self.tasks:
            judged = self._judged(task, matches[task], origins, labelled[task], broken.isdisjoint(task.outputs))
            by_output |= {name: replace(judged, name=name) for name in task.outputs}
        outputs = tuple(by_output[name] for name in self.reference.graph.outputs)
        verdict = Judgement(
            passed=all(each.passed for each in outputs),
            pictures=counted,
            copies=len(tests.copies),
            judged_on=tests.source,
            outputs=outputs,
            _examples=worst.drawn(),
        )
        counts = {task.outputs[0]: _summed(matches[task][:counted]) for task in self.tasks}
        figures = tuple(replace(each, task=counts.get(each.name)) for each in fidelity.outputs())
        decibels = -10 * log10(max(typical(noises), 1e-15))
        return Accuracy(
            outputs=figures, pictures=counted, judged_on=tests.source, verdict=verdict, task_snr_db=decibels
        )

    def _pairs(
        self, model: LoweredModel, samples: Sequence[Sample], chip_outputs: Iterable[Tensors], picks: Picks
    ) -> Iterator[tuple[Outputs, Outputs, set[str], tuple[Outputs, Outputs]]]:
        """The float outputs and the chip's, made finite; those that the chip has broken; and both at the picks."""
        body, whole = model.graph, self.reference.graph
        tail = Session(model.tail) if model.tail and model.tail.outputs == whole.outputs else None
        every = model.feeds(samples, whole)
        for number, (sample, outputs) in enumerate(zip(samples, chip_outputs, strict=True)):
            if known := self._known.get((body.inputs, sample)):
                feeds, exact = known
            else:
                exact = self.reference.run(feeds := every[number])
            chip = {name: outputs[name].astype(body.dtype(name)) for name in body.outputs}
            is_body_broken = tail and any(map(_lacks_numbers, chip.values()))  # A tail may hide that.
            picked = picks.run(feeds, chip)
            if tail:
                chip = tail.run({**feeds, **chip})
            chip = dict(self.reference.of_first(chip))
            broken = {n for n in exact if (is_body_broken or _lacks_numbers(chip[n])) and not _is_infinite(exact[n])}
            yield _finite(exact), _finite(chip), broken, picked

    def _judged(
        self, task: Task, matches: Sequence[Match], origins: Sequence[int], labelled: Sequence[Any], is_finite: bool
    ) -> OutputJudgement:
        needed = task.needed if self.min_agreement is None else self.min_agreement
        value, scores = task.agreement(matches) if is_finite else 0.0, []
        if labelled:
            theirs, ours = (task.scores(each) for each in zip(*labelled, strict=True))
            scores = [LabelScore(metric=k, pictures=len(labelled), float_model=theirs[k], chip=ours[k]) for k in theirs]
        return OutputJudgement(
            name=task.outputs[0],
            task=task.kind,
            reason=self.tasks[task],
            metric=task.metric,
            value=value,
            needed=needed,
            margin=_margin(task, matches, origins),
            is_finite=is_finite,
            passed=is_finite and (value or 0) >= needed,
            labels=tuple(scores),
        )

    def _read(self, labels: Path, samples: Sequence[Sample]) -> dict[Task, Mapping[Path, Any]]:
        if not labels.exists():
            raise InputError(f"There are no labels at {labels}. Check the path.")
        pictures = list(filter(None, map(self._picture, samples)))
        if not pictures:
            raise InputError("--labels is for pictures that do not calibrate. Give those as --images.")
        takers = [each for each in self.tasks if type(each).read_labels is not Task.read_labels]
        errors = []
        for task in takers or self.tasks:  # The first that can read them is the one that they are for.
            try:
                if truths := task.read_labels(labels, pictures):
                    return {task: truths}
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[-1]
        raise InputError(
            f"{labels} has no label for any of the {len(pictures)} pictures that are judged. Give them as "
            "--images, apart from the calibration pictures and under the names that the labels use."
        )

    def _picture(self, sample: Sample) -> Path | None:
        return next((file for file in sample if is_picture_file(file)), None) if self.reference.picture else None

    def _view(self, picture: Path | None) -> View:
        assert picture
        height, width, _ = read_picture(picture).shape
        return self.reference.view((width, height))


def _margin(task: Task, matches: Sequence[Match], origins: Sequence[int]) -> float:
    """Two standard errors, by resampling the pictures with their copies; and at least one answer's share."""
    groups: defaultdict[int, list[Match]] = defaultdict(list)
    for origin, match in zip(origins, matches, strict=True):
        groups[origin].append(match)
    draws = np.random.default_rng(0).choice(list(groups), (_RESAMPLINGS, len(groups)))
    values = [task.agreement([match for origin in draw for match in groups[origin]]) for draw in draws]
    spread = np.std([each for each in values if each is not None] or [0])
    answers = sum(each.count.total for each in matches if each.count)
    return max(2 * float(spread), 1 / (1 + answers) if answers else 0)


def _summed(matches: Sequence[Match]) -> TaskAgreement | None:
    counts = [each.count for each in matches if each.count]
    if not counts:
        return None
    sums = {key: sum(getattr(each, key) for each in counts) for key in ("kept", "total", "invented")}
    return TaskAgreement(kind=counts[0].kind, **sums)


def _is_float(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def _lacks_numbers(values: Any) -> bool:
    return _is_float(values) and not np.isfinite(values).all()


def _is_infinite(values: Any) -> bool:
    """On purpose, as the logarithm of 0 is."""
    return _lacks_numbers(values) and not np.isnan(values).any()


def _finite(outputs: Outputs) -> Outputs:
    return {
        name: np.nan_to_num(values, posinf=6e4, neginf=-6e4) if _lacks_numbers(values) else values
        for name, values in outputs.items()
    }
