import numpy as np
import pytest
from heads import CLASSES, FAMILIES, OBJECTS, anchors, corners, outputs
from meanings import evidence, task_of

from benchmarks import detections as judge
from prepfold import InputError
from prepfold.results import TaskAgreement
from prepfold.tasks.boxes import Columns, read_boxes


def box_layout(samples):
    reading = read_boxes(evidence(samples))
    return reading and reading.layout


def tasks(exact, rounded):
    task = task_of(exact)
    counts = [task.compare(*pair).count for pair in zip(exact, rounded, strict=True)]
    sums = {key: sum(getattr(each, key) for each in counts) for key in ("kept", "total", "invented")}
    return {task.outputs[0]: TaskAgreement(kind="boxes", **sums)}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_objects_that_were_placed_are_read_back(family):
    found = task_of([outputs(family)]).detections(outputs(family))
    boxes, labels, scores = map(np.array, zip(*OBJECTS, strict=True))
    np.testing.assert_allclose(found.corners, corners(boxes), atol=1e-3)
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
@pytest.mark.parametrize("value", [0, 6e4])
def test_a_ruined_output_keeps_nothing(family, value):
    ruined = {name: np.full_like(each, value) for name, each in outputs(family).items()}
    assert tasks([outputs(family)], [ruined])["boxes"].kept == 0


def test_an_output_of_another_shape_keeps_nothing():
    assert tasks([outputs("yolov5")], [{"boxes": outputs("yolov5")["boxes"][..., :3]}])["boxes"].kept == 0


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


def _y_first(family):
    found = outputs(family)
    found["boxes"][..., :4] = found["boxes"][..., [1, 0, 3, 2]]
    return found


def test_the_anchors_show_that_y_comes_first():
    task = task_of([_y_first("ssd")])
    assert (task.layout.y_first, task.doubt) == (True, None)
    np.testing.assert_allclose(task.detections(_y_first("ssd")).corners[0], (40, 45, 80, 95), atol=1e-3)


def test_final_corners_are_not_guessed_to_have_x_first():
    final = outputs("end to end")
    assert "--boxes xyxy" in task_of([final]).doubt
    moved = outputs("end to end", [(np.add(box, (25, 0, 0, 0)), label, score) for box, label, score in OBJECTS])
    for known in ({"boxes": "xyxy"}, {"task": "detect"}, {"moved": lambda: [moved]}):
        task = task_of([final], **known)
        assert (task.layout.y_first, task.doubt) == (False, None)
    assert task_of([final], boxes="yxyx").layout.y_first


def test_a_silent_first_column_among_lively_classes_is_not_guessed():
    rows = outputs("rt-detr", OBJECTS[1:])
    rows["boxes"][..., 5:] += 0.05
    assert "--boxes objectness" in task_of([rows]).doubt
    for known in ({"boxes": "classes"}, {"names": "abcde"}):
        task = task_of([rows], **known)
        assert (task.doubt, task.detections(rows).labels.tolist()) == (None, [3, 1])


@pytest.mark.parametrize(("words", "message"), [("xywz", "xywh"), ("xywh,xyxy", "both"), ("labelled", "fits no")])
def test_a_layout_that_cannot_be(words, message):
    with pytest.raises(InputError, match=message):
        task_of([outputs("yolov8")], boxes=words)
