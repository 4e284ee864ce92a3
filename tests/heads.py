"""The outputs of detectors of several families, for objects that a test places."""

import numpy as np

SIDE, CLASSES = 256, 5
OBJECTS = [((60, 70, 40, 50), 0, 0.9), ((180, 60, 60, 30), 3, 0.7), ((130, 190, 90, 80), 1, 0.6)]
"""Centre and size, class, score."""


def anchors(strides=(8, 16, 32)):
    cells = [(x + 0.5, y + 0.5, 2, 2, s) for s in strides for y in range(SIDE // s) for x in range(SIDE // s)]
    cells = np.array(cells)
    return cells[:, :4] * cells[:, 4:]


def corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _placed(boxes, objects, copies):
    """Copies of each object, for NMS to drop."""
    rng = np.random.default_rng(0)
    boxes, scores = boxes * rng.uniform(0.97, 1.03, boxes.shape), rng.uniform(0, 0.004, (len(boxes), CLASSES))
    for number, (box, label, score) in enumerate(objects):
        for copy in range(copies):
            boxes[at := 40 + 7 * number + copy] = np.add(box, copy)
            scores[at, label] = score - 0.05 * copy
    return boxes, scores


def _dense(objects):
    return _placed(anchors(), objects, 3)


def _queries(objects):
    rng = np.random.default_rng(1)
    return _placed(np.hstack([rng.uniform(30, 220, (100, 2)), rng.uniform(5, 50, (100, 2))]), objects, 1)


def _with_objectness(objects):
    boxes, scores = _dense(objects)
    best = scores.max(axis=1, keepdims=True)
    return np.hstack([boxes, best, scores / best * 0.99])


def _with_background(scores):
    return np.hstack([1 - scores.sum(axis=1, keepdims=True), scores])


def _final(objects, rows):
    found = [[*corners(np.array([box], float))[0], score, label] for box, label, score in objects]
    return np.array(found + [[0] * 6] * (rows - len(found))).reshape(-1, 6)


def _extras(count):
    return np.random.default_rng(2).normal(size=(len(anchors()), count))


def _ssd(objects):
    boxes, scores = _dense(objects)
    return {"scores": _with_background(scores), "boxes": corners(boxes) / SIDE}


def _detr(objects):
    boxes, scores = _queries(objects)
    return {"logits": np.log(np.roll(_with_background(scores), -1, axis=1)) + 4, "boxes": boxes / SIDE}


def _deformable(objects):
    boxes, scores = _queries(objects)
    return {"logits": np.log(scores / (1 - scores)), "boxes": boxes / SIDE}


FAMILIES = {
    "yolov5": lambda o: {"boxes": _with_objectness(o)},
    "yolov5 in columns": lambda o: {"boxes": _with_objectness(o).T},
    "yolov5 normalized": lambda o: {"boxes": _with_objectness(o) / [*[SIDE] * 4, *[1] * (CLASSES + 1)]},
    "yolov6": lambda o: {"boxes": np.insert(np.hstack(_dense(o)), 4, 1, axis=1)},
    "yolov8": lambda o: {"boxes": np.hstack(_dense(o)).T},
    "yolov8 in rows": lambda o: {"boxes": np.hstack(_dense(o))},
    "yolov8 with masks": lambda o: {"boxes": np.hstack([*_dense(o), _extras(32)]).T, "protos": np.ones((32, 64, 64))},
    "pp-yoloe": lambda o: {"boxes": corners(_dense(o)[0]), "scores": _dense(o)[1].T},
    "end to end": lambda o: {"boxes": _final(o, 300)},
    "suppressed": lambda o: {"boxes": _final(o, 0)},
    "labelled": lambda o: dict(zip(("boxes", "scores", "labels"), np.split(_final(o, 50), [4, 5], 1), strict=True)),
    "ssd": _ssd,
    "detr": _detr,
    "deformable detr": _deformable,
    "rt-detr": lambda o: {"boxes": np.hstack(_queries(o)) / [*[SIDE] * 4, *[1] * CLASSES]},
}


def outputs(family, objects=OBJECTS):
    return {name: values[None].astype(np.float32) for name, values in FAMILIES[family](objects).items()}
