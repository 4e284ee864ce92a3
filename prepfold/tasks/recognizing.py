"""Deciding each output's task: by `--task`, then metadata, then the graph's last ops, and only then by values."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from prepfold.errors import InputError, Refusal, unknown_name
from prepfold.tasks.base import Evidence, Task
from prepfold.tasks.boxes import read_boxes
from prepfold.tasks.classify import Classify
from prepfold.tasks.dense import Dense
from prepfold.tasks.detect import DecodedBoxes, Detect
from prepfold.tasks.embed import Embed
from prepfold.tasks.keypoints import Keypoints
from prepfold.tasks.multilabel import Multilabel
from prepfold.tasks.segment import Segment
from prepfold.tasks.text import Text

TASKS: dict[str, type[Task]] = {
    each.kind: each for each in (Detect, Text, Keypoints, Segment, Classify, Multilabel, Embed, Dense)
}
"""Where several fit, the first is taken."""


def recognize(evidence: Evidence, asked: Mapping[str, str]) -> dict[Task, str]:
    """Tasks that cover every output once, each with the reason for it.

    `asked` is `--task` by output, with "" for any.
    """
    outputs = evidence.graph.outputs
    for output, name in asked.items():
        if name not in TASKS:
            if f"{output}:{name}" in outputs:
                raise InputError(f"--task names an output and no task. Add one, as in --task {output}:{name}:dense.")
            raise unknown_name("--task value", name, sorted(TASKS))
        if output and output not in outputs:
            raise unknown_name("output", output, outputs)
    if evidence.box_layout and not read_boxes(evidence):
        raise InputError(
            f"--boxes {evidence.box_layout} fits no output, or several. Check it against the model's rows."
        )
    found: dict[Task, str] = {}
    free = list(outputs)

    def take(kind: type[Task], output: str, reason: str) -> None:
        task = kind.of(evidence, output)
        if not set(task.outputs) <= set(free):
            raise Refusal("an output that goes with it has another task")
        found[task] = reason
        free[:] = [each for each in free if each not in task.outputs]

    for wanted, name in sorted(asked.items(), reverse=True):
        before, refusals, boxes = len(found), [], DecodedBoxes.found_in(evidence)
        if name in ("segment", "keypoints") and boxes and wanted in ("", *boxes.outputs):
            name = "detect"  # Which has its objects' masks and points too.
        for output in [wanted] if wanted else outputs:
            try:
                if output in free:
                    take(TASKS[name], output, "--task says so")
            except Refusal as refusal:
                refusals.append(f"{output!r}, since {refusal}")
        if refusals and len(found) == before:
            raise InputError(f"--task {name} does not fit {refusals[0]}. Name another task, such as dense.")
    for kind, output, reason in _candidates(evidence, free):
        with suppress(Refusal):
            take(kind, output, reason)
    return dict(sorted(found.items(), key=lambda pair: outputs.index(pair[0].outputs[0])))


def _candidates(evidence: Evidence, free: list[str]) -> Iterator[tuple[type[Task], str, str]]:
    """From the best evidence to the worst, for the outputs that are still `free` by then."""

    def remaining() -> Iterator[str]:
        return (each for each in evidence.graph.outputs if each in free)

    stated = evidence.stated
    if stated.task:
        yield from ((TASKS[stated.task], output, f"{stated.source} says so") for output in remaining())
    for shown in ("shown_by_graph", "shown_by_values"):
        for kind in TASKS.values():
            for output in remaining():
                if reason := getattr(kind, shown)(evidence, output):
                    yield kind, output, reason
    yield from ((Dense, output, "nothing shows another task; --task names one") for output in remaining())
