import numpy as np
import pytest
from heads import CLASSES, FAMILIES, OBJECTS, SIDE, anchors, corners, outputs

from benchmarks import detections as judge
from prepfold.results import TaskAgreement
from prepfold.tasks.boxes import Columns, box_layout
from prepfold.tasks.detections import detections
from prepfold.tasks.fidelity import fidelity


def tasks(exact, rounded):
    return {each.name: each.task for each in fidelity(zip(exact, rounded, strict=True)) if each.task}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_objects_that_were_placed_are_read_back(family):
    layout = box_layout([outputs(family)])
    found = detections(layout, outputs(family))
    boxes, labels, scores = map(np.array, zip(*OBJECTS, strict=True))
    np.testing.assert_allclose(found.corners * (SIDE if layout.normalized else 1), corners(boxes), atol=1e-3)
    np.testing.assert_allclose(found.scores, scores, atol=0.01)
    if family == "ssd":  # Its class 0 is the background.
        labels += 1
    assert found.labels.tolist() == labels.tolist()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("last", "kept", "invented"),
    [
        ([((134, 193, 90, 80), 1, 0.3)], 3, 0),
        ([((130, 190, 90, 80), 1, 0.2)], 2, 0),
        ([((130, 190, 90, 80), 2, 0.6)], 2, 1),
        ([((170, 190, 90, 80), 1, 0.6)], 2, 1),
        ([OBJECTS[2], ((30, 200, 20, 20), 4, 0.5), ((220, 130, 20, 20), 4, 0.3)], 3, 1),
        ([], 2, 0),
    ],
    ids=["fainter", "too faint", "another class", "elsewhere", "invented", "lost"],
)
def test_detections_are_found_again_or_invented(family, last, kept, invented):
    assert tasks([outputs(family)] * 2, [outputs(family), outputs(family, OBJECTS[:2] + last)]) == {
        "boxes": TaskAgreement(kind="boxes", kept=3 + kept, total=6, invented=invented)
    }


def test_the_layout_says_where_the_numbers_are():
    layout = box_layout([outputs("yolov8 with masks")])
    assert (layout.boxes, layout.form, layout.normalized) == (Columns("boxes", -2, 0, 4), "centre", False)
    assert (layout.scoring.scores, layout.scoring.objectness) == (Columns("boxes", -2, 4, 4 + CLASSES), None)
    layout = box_layout([outputs("ssd")])
    assert (layout.form, layout.normalized, layout.scoring.background) == ("corners", True, 0)


@pytest.mark.parametrize("family", ["yolov5", "yolov8", "yolov8 in rows"])
def test_objectness_is_told_from_a_first_class_that_never_occurs(family):
    for objects in (OBJECTS[1:], []):
        assert bool(box_layout([outputs(family, objects)]).scoring.objectness) == (family == "yolov5")


@pytest.mark.parametrize("rows", [300, len(anchors())])
@pytest.mark.parametrize(
    "raw",
    [
        lambda rng, n: rng.normal(size=(n, 4)),
        lambda rng, n: rng.exponential(3, (n, 4)),
        lambda rng, n: rng.uniform(size=(n, 4)),
        lambda rng, n: np.sort(rng.uniform(size=(n, 4)) ** 8) / 10,
    ],
    ids=["offsets", "distances", "sigmoids", "scores"],
)
def test_a_raw_head_has_no_boxes(raw, rows):
    rng = np.random.default_rng(0)
    boxes, scores = raw(rng, rows)[None], rng.uniform(size=(1, rows, 3)) ** 20
    assert box_layout([{"boxes": boxes, "scores": scores}]) is None
    assert box_layout([{"rows": np.concatenate([boxes, scores], axis=2)}]) is None


def test_rotated_boxes_and_two_sets_of_boxes_are_left_alone():
    rows = outputs("yolov8")["boxes"]
    assert box_layout([{"boxes": np.concatenate([rows, np.full_like(rows[:, :1], -0.5)], axis=1)}]) is None
    assert box_layout([{"one": rows, "other": rows}]) is None


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_ruined_output_keeps_nothing(family, value):
    ruined = {name: np.full_like(each, value) for name, each in outputs(family).items()}
    assert tasks([outputs(family)], [ruined])["boxes"].kept == 0


def test_an_output_of_another_shape_is_not_judged():
    assert not tasks([outputs("yolov5")], [{"boxes": outputs("yolov5")["boxes"][..., :3]}])


@pytest.mark.parametrize("family", ["yolov5", "ssd"])
def test_hundreds_of_boxes_from_noise_are_counted_as_the_benchmark_counts_them(family):
    rng, exact = np.random.default_rng(0), outputs(family)
    noisy = {name: each * rng.uniform(0.97, 1.03, each.shape).astype(np.float32) for name, each in exact.items()}
    scores = noisy["scores"][..., 1] if family == "ssd" else noisy["boxes"][..., 4]
    scores[:] = np.maximum(scores, np.round(rng.uniform(size=scores.shape) ** 10, 1))
    theirs, ours = list(exact.values()), list(noisy.values())
    sure, claimed = (judge.boxes_in(each, judge.SURE) for each in (theirs, ours))
    task = tasks([exact], [noisy])["boxes"]
    assert (task.kept, task.total) == (judge.matched(sure, judge.boxes_in(ours)), len(sure))
    assert task.invented == len(claimed) - judge.matched(claimed, judge.boxes_in(theirs)) > 50


def test_a_box_without_an_area_is_invented_unless_the_float_model_has_it_too():
    flat = outputs("end to end", [*OBJECTS, ((20, 20, 0, 10), 1, 0.8)])
    assert tasks([flat], [flat])["boxes"] == TaskAgreement(kind="boxes", kept=4, total=4)
    assert tasks([outputs("end to end")], [flat])["boxes"].invented == 1
