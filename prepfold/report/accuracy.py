"""Phrases and tables about int8 accuracy, for a terminal and a page alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from prepfold.report.wording import abridged, counted
from prepfold.results import (
    Accuracy,
    Candidate,
    Forecast,
    Judgement,
    LayerLoss,
    OutputAccuracy,
    OutputJudgement,
    TaskAgreement,
    TuningStep,
)

CANDIDATES_TITLE = "Candidates, in the vendor's simulator; cost is memory traffic over the plain build's"
STEPS_TITLE = "What tuning did, and what each step won on the host; an adjustment changes the float model"
LAYERS_TITLE = "The layers to blame, by what keeping each alone in 16 bits would win back"
_LEAST_GAIN_DB = 0.05


def title(accuracy: Accuracy) -> str:
    return f"Signal to noise against the float model, on {_pictures(accuracy.pictures, accuracy.judged_on)}"


def verdict_title(verdict: Judgement) -> str:
    pictures = _pictures(verdict.pictures, verdict.judged_on)
    if verdict.copies and verdict.judged_on != "altered":
        pictures += f" and {verdict.copies} altered copies"
    return f"The verdict, on {pictures}"


def _pictures(count: int, source: str) -> str:
    return {
        "images": counted(count, "picture"),
        "altered": f"{count} altered copies of the calibration pictures (--images takes others)",
        "held-out": f"{counted(count, 'picture')} held out of the calibration",
        "synthetic": "a synthetic picture (--images takes real ones)",
    }[source]


def verdict_rows(verdict: Judgement) -> list[tuple[str, OutputJudgement, list[str]]]:
    """For each task: its outputs, their judgement, and that in lines."""
    alike = defaultdict(list)
    for each in () if verdict.shapes else verdict.outputs:
        alike["", replace(each, name="")].append(each.name)
    for size in verdict.shapes:
        place = " at " + ", ".join("x".join(map(str, shape)) for shape in size.inputs.values())
        for each in size.outputs:
            alike[place, replace(each, name="")].append(each.name)
    return [(abridged(names, 3) + place, each, list(_judgement_lines(each))) for (place, each), names in alike.items()]


def _judgement_lines(each: OutputJudgement) -> Iterator[str]:
    if not each.is_finite:
        yield "has NaN or infinity"
    elif each.value is None:
        yield "the float model finds nothing on these pictures, so they prove nothing"
    else:
        margin = max(each.margin, 0.01)
        yield f"keeps {_share(each.value)} (give or take {margin:.0%}) of {each.metric}; needs {each.needed:.0%}"
        if abs(each.value - each.needed) < each.margin and each.needed:
            yield "so few pictures cannot show which side of that it is on: give more --images"
    for score in each.labels:
        figures = f"{score.float_model:.1%} in float, {score.chip:.1%} on the chip"
        yield f"{score.metric} on {counted(score.pictures, 'labelled picture')}: {figures}"
    yield f"taken as {each.task}: {each.reason}"


def of_output(each: OutputAccuracy) -> str:
    if each.task and (each.agreement is not None or each.snr_db is None):
        return task(each.task)
    if each.agreement is not None:
        return f"{_share(each.agreement)} of its integers are equal"
    if each.snr_db is None:
        return "not comparable: it is all 0, or its shape differs"
    parts = [f"{each.snr_db:.1f} dB"]
    if each.small_part_snr_db is not None:
        parts.append(f"its small channels alone {each.small_part_snr_db:.1f} dB")
    if each.task:
        parts.append(task(each.task))
    return "; ".join(parts)


def task(each: TaskAgreement) -> str:
    if each.kind == "classes":
        return f"the same top class on {each.kept} of {counted(each.total, 'picture')}"
    if each.kind == "lines":
        return f"the same text on {each.kept} of {counted(each.total, 'line')}"
    if each.kind == "mask":
        return f"{_share(each.kept / each.total)} of the pixels keep their class"
    if not each.total:
        return f"the float model detects nothing here, and int8 invents {each.invented:,}"
    return f"keeps {each.kept:,} of {counted(each.total, 'detection')} and invents {each.invented:,}"


def in_brief(accuracy: Accuracy) -> str:
    """The worst figure, and what the outputs mean for their tasks."""
    floats = [each for each in accuracy.outputs if each.agreement is None]
    figures = [db for each in floats for db in (each.snr_db, each.small_part_snr_db) if db is not None]
    worst = [f"{db:.1f} dB" for db in figures]
    if len(figures) > 1:
        worst = [f"{min(figures):.1f} dB at worst"]
    others = [task(each.task) for each in accuracy.outputs if each.task]
    others += [of_output(each) for each in accuracy.outputs if each.agreement is not None and not each.task]
    return "; ".join([*worst, *others[:2]]) or "not comparable"


def verdict(result: Forecast) -> str:
    outcome = "would pass" if result.verdict.passed else "would FAIL without tuning"
    return f"Forecast for {result.target} in int8: it {outcome}; {in_brief(result)}."


def basis(result: Forecast) -> list[tuple[str, str]]:
    return [("scheme", result.scheme), ("calibration", counted(result.calibration_pictures, "picture"))]


def to_blame(result: Forecast, most: int) -> list[LayerLoss]:
    """The worst layer always, and others that would win something back."""
    return [*result.layers[:1], *(each for each in result.layers[1:most] if each.gain_db >= _LEAST_GAIN_DB)]


def candidate_rows(candidates: Sequence[Candidate]) -> list[tuple[str, str, str, str, str]]:
    """Change, accuracy, cost, time and outcome."""
    return [
        (
            each.change,
            in_brief(each.accuracy) if each.accuracy else "no result",
            "" if each.cost is None else f"{each.cost:.2f}x",
            f"{each.seconds:.0f} s",
            _outcome(each),
        )
        for each in candidates
    ]


def step_rows(steps: Sequence[TuningStep]) -> list[tuple[str, str, str]]:
    """Gain, kind and change."""
    return [(f"{each.gain_db:+.1f} dB", "exact" if each.exact else "adjustment", each.change) for each in steps]


def _outcome(each: Candidate) -> str:
    if each.chosen:
        return "chosen"
    return f"refused: {each.refused}" if each.refused else ""


def _share(share: float) -> str:
    """Only all is 100%."""
    return f"{min(share, 0.999) if share < 1 else share:.1%}"
