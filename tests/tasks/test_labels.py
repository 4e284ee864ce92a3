"""Label files as users have them, and each metric beside a reference."""

import json

import numpy as np
import pytest
from heads import CLASSES, OBJECTS, SIDE, corners, outputs
from meanings import fields, logits, noise, pictures, sigmoid, steps, task_of
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

from prepfold import InputError
from prepfold.tasks.answers import View

SAME = View((64, 64), (64, 64), (1, 1), (0, 0))


def files(folder, *names, size=(64, 64)):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", size).save(folder / name)
    return [folder / name for name in names]


def scores(task, samples, truths, view=SAME):
    return task.scores([task.against(each, truth, view) for each, truth in zip(samples, truths, strict=True)])


def test_top_1_and_top_5():
    values, truths = noise(60, 10), np.arange(60) % 10
    expected = {f"top-{k}": metrics.top_k_accuracy_score(truths, values, k=k) for k in (1, 5)}
    assert scores(task_of(pictures(values), "classify"), pictures(values), truths) == pytest.approx(expected)


def test_mean_average_precision_with_ties():
    values, flags = sigmoid(noise(50, 6)).round(1), noise(50, 6, seed=1) > 0.5
    found = scores(task_of(pictures(values), "multilabel"), pictures(values), map(np.flatnonzero, flags))
    assert found == pytest.approx({"mAP": metrics.average_precision_score(flags, values)})


@pytest.mark.parametrize(
    "text",
    [
        "a.png 2\nb c.png 0\n",
        "\ufefffile,label\r\na.png,2\r\nb c.png,0\r\n",
        '"val\\a.png";"bird"\n"val\\b c.png";"cat"\nother.png;cat',
        ",file,label\n0,a.png,Bird\n1,b c.png,CAT",
        '"a",2\nb c.png,0',
        "a.png\t2.0\n\nb c.png\tcat",
    ],
)
def test_lists_of_classes(tmp_path, text):
    both = files(tmp_path, "a.png", "b c.png")
    (tmp_path / "labels.txt").write_bytes(text.encode())
    task = task_of(pictures(logits(3, [0])), names=["cat", "dog", "bird"])
    assert task.read_labels(tmp_path / "labels.txt", both) == {both[0]: 2, both[1]: 0}


@pytest.mark.parametrize(
    ("names", "expected"), [((), [1, 0]), (["Dog", "Cat"], [0, 1])], ids=["sorted", "by the model's names"]
)
def test_folders_by_class(tmp_path, names, expected):
    both = files(tmp_path, "dog/1.png", "cat/1.png")
    assert list(task_of(pictures(logits(2, [0])), names=names).read_labels(tmp_path, both).values()) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("a.png 3", "Line 1 .* 0 to 2"), ("a.png x", "'x'"), ("a.png", "0 classes"), ("a.png 1\na.png 2", "second")],
)
def test_broken_lists(tmp_path, text, message):
    (tmp_path / "labels.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        task_of(pictures(logits(3, [0]))).read_labels(tmp_path / "labels.txt", files(tmp_path, "a.png"))


def test_mean_iou_of_palette_masks_with_ignored_pixels(tmp_path):
    values, truths = 4 * fields(5), (fields(5) + fields(5, seed=1) / 2).argmax(axis=1).astype(np.uint8)
    truths[:, :4] = 255
    both = files(tmp_path, "pictures/0.jpg", "pictures/1.jpg")
    (tmp_path / "masks").mkdir()
    for number, truth in enumerate(truths):
        mask = Image.fromarray(truth)
        mask.putpalette(list(range(256)) * 3)
        mask.save(tmp_path / f"masks/{number}.png")
    task = task_of(pictures(values), "segment")
    found = scores(task, pictures(values), task.read_labels(tmp_path / "masks", both).values())
    expected = metrics.jaccard_score(truths[truths < 255], values.argmax(axis=1)[truths < 255], average="macro")
    assert found == pytest.approx({"mean IoU": expected})


def test_a_mask_is_compared_where_the_letterbox_put_its_picture(tmp_path):
    truth, classes = np.zeros((32, 128), np.uint8), np.zeros((1, 32, 32), np.float32)
    truth[:16, 64:], classes[0, 12:16, 16:] = 255, 1
    Image.fromarray(truth).save(tmp_path / "0.png")
    task, view = task_of(pictures(classes), "segment"), View((128, 32), (64, 64), (0.5, 0.5), (0, 24))
    assert scores(task, pictures(classes), [tmp_path / "0.png"], view) == {"mean IoU": 1}


@pytest.mark.parametrize(("mask", "message"), [(("RGB", (8, 8), "red"), "in colour"), (("L", (8, 8), 9), "class 9")])
def test_masks_that_do_not_fit(tmp_path, mask, message):
    Image.new(*mask).save(tmp_path / "0.png")
    with pytest.raises(InputError, match=message):
        task_of(pictures(fields(5)), "segment").read_labels(tmp_path, files(tmp_path, "0.jpg"))


def test_character_error_rate(tmp_path):
    lines = pictures([steps([1, 0, 1, 2, 0, 0]), steps([3, 11, 4, 0, 0, 0]), steps([0, 0, 5, 0, 0, 0])])
    (tmp_path / "labels.txt").write_text("0.png\taab\n1.png\tc dd\n2.png\t字f\n", "utf-8")
    task = task_of(lines, "text", names="abcdefghij")
    truths = task.read_labels(tmp_path / "labels.txt", files(tmp_path, "0.png", "1.png", "2.png"))
    assert scores(task, lines, truths.values()) == pytest.approx({"lines read": 1 / 3, "CER": (0 + 1 + 2) / 9})
    with pytest.raises(InputError, match="--names"):
        task_of(lines, "text").read_labels(tmp_path / "labels.txt", [])


@pytest.mark.parametrize("form", ["labels.json", "yolo"])
@pytest.mark.parametrize("family", ["yolov5", "ssd", "rt-detr"])
def test_coco_map(tmp_path, family, form):
    """The pictures are twice the model's size, and the categories' numbers have gaps."""
    rng, names = np.random.default_rng(0), ["0.png", "1.png", "2.png"]
    annotations, results = [], []
    (tmp_path / "yolo").mkdir()
    for number in range(3):
        lines = []
        for box, label, score in OBJECTS:
            true, ids = box + rng.normal(0, 3, 4), {"image_id": number, "category_id": 2 * label + 1}
            lines.append(" ".join(map(str, [label, *true / SIDE])))
            place = {"bbox": [*2 * corners(true[None])[0, :2], *2 * true[2:]], "area": 1, "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, **ids, **place})
            results.append(
                {**ids, "bbox": [*2 * corners(np.array([box]))[0, :2], 2 * box[2], 2 * box[3]], "score": score}
            )
        (tmp_path / f"yolo/{number}.txt").write_text("\n".join(lines))
    images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
    categories = [{"id": 2 * label + 1, "name": str(label)} for label in range(CLASSES)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (tmp_path / "labels.json").write_text(json.dumps(document))
    truth = COCO(tmp_path / "labels.json")
    reference = COCOeval(truth, truth.loadRes(results), "bbox")
    for step in (reference.evaluate, reference.accumulate, reference.summarize):
        step()
    task, view = task_of([outputs(family)]), View((512, 512), (SIDE, SIDE), (0.5, 0.5), (0, 0))
    truths = task.read_labels(tmp_path / form, files(tmp_path, *names, size=(512, 512)))
    found = scores(task, [outputs(family)] * 3, truths.values(), view)
    assert found == pytest.approx({"mAP": reference.stats[0], "mAP50": reference.stats[1]}, abs=1e-3)
    assert 0.2 < found["mAP"] < 0.9


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("0.txt", "0 10 20 30 40", "Line 1 .* in 0..1"),
        ("0.txt", "\n7 .5 .5 .1 .1", "Line 2 .* class 7"),
        ("coco.json", '{"images": [', "no COCO file"),
        ("coco.json", '{"images": [], "annotations": [], "categories": [{"id": 1}]}', "1 categories .* 5 classes"),
    ],
)
def test_broken_boxes(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        task_of([outputs("yolov8")]).read_labels(tmp_path / name.removesuffix("0.txt"), files(tmp_path, "0.png"))


def test_a_table_of_flags_goes_by_its_heading_and_names_may_have_spaces(tmp_path):
    task, one = task_of(pictures(noise(1, 3)), "multilabel", names=["red fox", "jay", "owl"]), files(tmp_path, "a.png")
    for text in ("file,owl,jay,red fox\na.png,0,1,1", "a.png,jay,red fox"):
        (tmp_path / "labels.csv").write_text(text)
        assert task.read_labels(tmp_path / "labels.csv", one) == {one[0]: [1, 0]}


def test_categories_go_by_name_and_an_unused_parent_does_no_harm(tmp_path):
    categories = [{"id": number, "name": name} for number, name in enumerate(["all", "E", "a"])]
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [1, 2, 3, 4]}]
    document = {"images": [{"id": 0, "file_name": "0.png"}], "categories": categories, "annotations": boxes}
    (tmp_path / "coco.json").write_text(json.dumps(document))
    one = files(tmp_path, "0.png")
    assert task_of([outputs("yolov8")], names="abcde").read_labels(tmp_path / "coco.json", one)[one[0]][0].label == 4
    with pytest.raises(InputError, match="'E' is none"):
        task_of([outputs("yolov8")], names="abcdx").read_labels(tmp_path / "coco.json", one)


def test_a_text_may_hold_a_dot_behind_a_pictures_stem(tmp_path):
    (tmp_path / "labels.txt").write_text("0\twww.abc.com")
    task, one = task_of(pictures([steps([1, 0, 2, 0])]), "text", names="abcdefghij"), files(tmp_path, "0.png")
    assert task.read_labels(tmp_path / "labels.txt", one) == {one[0]: "www.abc.com"}
