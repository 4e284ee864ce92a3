"""Tasks for outputs that a test makes up, behind a graph that shows no more than its last op."""

import cv2
import numpy as np
import onnx

from prepfold.graph import Block, Graph, Node
from prepfold.tasks.base import Evidence, Statement
from prepfold.tasks.recognizing import recognize


def evidence(samples, op="Custom", size=(256, 256), boxes=None, names=(), task=None, moved=list):
    nodes = tuple(Node(op, ("x",), (name,)) for name in samples[0])
    graph = Graph(Block(nodes, ("x",), tuple(samples[0])), {}, {}, onnx.ModelProto())
    return Evidence(graph, samples, size, boxes, Statement(task, "a file", tuple(names)), moved)


def kinds(samples, **known):
    return [each.kind for each in recognize(evidence(samples, **known), {})]


def task_of(samples, kind=None, **known):
    return next(iter(recognize(evidence(samples, **known), {"": kind} if kind else {})))


def agreement(exact, chip, kind=None, **known):
    task = task_of(exact, kind, **known)
    return task.agreement([task.compare(*pair) for pair in zip(exact, chip, strict=True)])


def pictures(values):
    return [{"y": each[None]} for each in values]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def softmax(values, axis):
    return np.exp(values) / np.exp(values).sum(axis, keepdims=True)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def fields(channels, side=64, seed=0):
    """Smooth maps for two pictures."""
    coarse = noise(2 * channels, 4, 4, seed=seed)
    smooth = [cv2.resize(each, (side, side), interpolation=cv2.INTER_CUBIC) for each in coarse]
    return np.reshape(smooth, (2, channels, side, side))


def logits(count, tops):
    values = noise(len(tops), count) + 8 * np.eye(count, dtype=np.float32)[tops]
    return values - values.mean(axis=1, keepdims=True)


def heat_maps(points, side=48):
    """For one picture."""
    y, x = np.indices((side, side))
    return np.float32([np.exp(-((x - px) ** 2 + (y - py) ** 2) / 8) for px, py in points])


def steps(path, count=12, lead=10):
    """A text recognizer's probabilities along one line."""
    return softmax(lead * np.eye(count, dtype=np.float32)[list(path)], 1)
