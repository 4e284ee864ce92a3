"""Labelled boxes, from YOLO's text files or COCO's JSON, and COCO's mAP."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prepfold.errors import InputError
from prepfold.io.pictures import read_picture
from prepfold.io.reading import read_text
from prepfold.tasks.labels import PictureNames, files_by_picture, folded

_COCO_IDS = (90, 91)
"""Models that keep the gaps in COCO's numbers have so many classes."""


class Box(NamedTuple):
    label: int
    corners: tuple[float, ...]
    """In the picture's own pixels."""
    score: float = 1.0
    is_crowd: bool = False


Pair = tuple[Sequence[Box], Sequence[Box]]
"""The true boxes of a picture, and those that a model finds."""


def read(path: Path, pictures: Sequence[Path], count: int | None, names: Sequence[str]) -> dict[Path, list[Box]]:
    """`count` is the model's number of classes, if that is known."""
    if path.is_dir():
        files = files_by_picture(path, pictures, (".txt",))
        # As in YOLO's own sets, a picture without a file has no objects.
        return {each: _yolo(files[each], each, count) if each in files else [] for each in pictures if files}
    try:
        return _coco(json.loads(read_text(path)), PictureNames(pictures), count, names)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is no COCO file with images, annotations and categories ({type(error).__name__}: {error}). "
            "Give one, or a folder of YOLO text files."
        ) from error


def _yolo(file: Path, picture: Path, count: int | None) -> list[Box]:
    height, width, _ = read_picture(picture).shape
    boxes = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip():
            continue
        try:
            label, *numbers = map(float, line.split())
        except ValueError:
            label, numbers = 0, []
        if len(numbers) < 4 or not label.is_integer() or not all(-0.5 <= each <= 1.5 for each in numbers[:4]):
            raise InputError(f"Line {number} of {file} is no class with a centre and a size in 0..1. Correct it.")
        if not 0 <= label < (count or np.inf):
            raise InputError(f"Line {number} of {file} has the class {label:g}, which the model lacks. Correct it.")
        has_visibilities = len(numbers) % 3 == 1 and set(numbers[6::3]) <= {0, 1, 2}
        if len(numbers) >= 6 and len(numbers) % 2 == 0 and not has_visibilities:  # A mask's outline.
            points = np.reshape(numbers, (-1, 2))
            corners = np.array([points.min(axis=0), points.max(axis=0)])
        else:
            corners = np.add(numbers[:2], np.outer((-0.5, 0.5), numbers[2:4]))
        boxes.append(Box(int(label), tuple((corners * (width, height)).ravel().tolist())))
    return boxes


def _coco(document: Any, pictures: PictureNames, count: int | None, names: Sequence[str]) -> dict[Path, list[Box]]:
    by_id = {each["id"]: found for each in document["images"] if (found := pictures.find(str(each["file_name"])))}
    categories = {each["id"]: each.get("name") for each in document["categories"]}
    labels = _classes(categories, {each["category_id"] for each in document["annotations"]}, count, folded(names))
    boxes: dict[Path, list[Box]] = {picture: [] for picture in by_id.values()}
    for each in document["annotations"]:
        if each["image_id"] in by_id:
            left, top, width, height = map(float, each["bbox"])
            box = Box(
                labels[each["category_id"]], (left, top, left + width, top + height), 1, bool(each.get("iscrowd"))
            )
            boxes[by_id[each["image_id"]]].append(box)
    return boxes


def _classes(categories: Mapping[int, str], used: set[int], count: int | None, names: Sequence[str]) -> dict[int, int]:
    """The model's class for each category."""
    spelt = dict(zip(categories, folded(categories.values()), strict=True))
    if known := {number: names.index(name) for number, name in spelt.items() if name in names}:
        if strangers := used - known.keys():
            name = categories[min(strangers)]
            raise InputError(
                f"The labels' category {name!r} is none of the model's classes. Rename it, or give --names."
            )
        return known
    if count in (None, len(categories)):
        return {number: at for at, number in enumerate(sorted(categories))}
    if count in _COCO_IDS and max(categories) <= 90:
        return {number: number - (91 - count) for number in categories}
    raise InputError(
        f"The labels have {len(categories)} categories and the model {count} classes, so their order does not match "
        "them. Give --names a file with the model's classes, one on each line, spelt as the categories are."
    )


def coco_scores(results: Sequence[Pair]) -> dict[str, float]:
    from pycocotools.cocoeval import COCOeval  # Only labelled boxes need it.

    if not any(truth for truth, _ in results):
        return {}
    labels = sorted({box.label for truth, _ in results for box in truth})
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(*(_data_set(each, labels) for each in zip(*results, strict=True)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {"mAP": float(evaluation.stats[0]), "mAP50": float(evaluation.stats[1])}


def _data_set(pictures: Sequence[Sequence[Box]], labels: Sequence[int]) -> Any:
    from pycocotools.coco import COCO

    annotations: list[dict[str, Any]] = []
    for number, boxes in enumerate(pictures):
        for label, (left, top, right, bottom), score, is_crowd in boxes:
            place = {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": label}
            annotations.append({**ids, **place, "score": score, "iscrowd": int(is_crowd)})
    data: Any = COCO()
    images, categories = ([{"id": each} for each in ids] for ids in (range(len(pictures)), labels))
    data.dataset = {"images": images, "categories": categories, "annotations": annotations}
    data.createIndex()
    return data
