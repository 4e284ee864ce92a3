"""Small models that end as detectors and segmenters do."""

import numpy as np
from onnx import TensorProto, helper
from support import f32, i64

from models.net import Net

SIZE, CELLS = 64, 16 * 16


def trunk(opset=13, batch=1):
    net = Net(opset)
    x = net.op("Relu", net.conv(net.input([batch, 3, SIZE, SIZE]), 3, 8, stride=2))
    return net, net.op("Relu", net.conv(x, 8, 8, stride=2, name="neck"), name="features")


def flat(net, x, channels, name=""):
    return net.op("Reshape", net.conv(x, 8, channels, 1, name=name), i64(0, channels, -1))


def boxes_and_scores(net, x):
    boxes = net.op("Mul", net.op("Sigmoid", flat(net, x, 4, "box")), f32(640), name="boxes")
    return boxes, net.op("Sigmoid", flat(net, x, 3, "class"), name="scores")


def joined_output(batch=1):
    net, x = trunk(batch=batch)
    return net.model(net.op("Concat", *boxes_and_scores(net, x), axis=1, name="output"))


def distribution_head():
    """Distances as the expectation of 16 bins, around a grid, with masks' prototypes beside them."""
    net, x = trunk()
    bins = net.op("Transpose", net.op("Reshape", flat(net, x, 64, "box"), i64(1, 4, 16, -1)), perm=[0, 2, 1, 3])
    weights = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)
    sides = net.op("Reshape", net.op("Conv", net.op("Softmax", bins, axis=1), weights), i64(1, 4, -1))
    grid = np.tile(np.indices((16, 16), np.float32).reshape(1, 2, -1), (1, 2, 1))
    boxes = net.op("Mul", net.op("Add", sides, grid), f32(32))
    scores = net.op("Sigmoid", flat(net, x, 3, "class"))
    return net.model(net.op("Concat", boxes, scores, axis=1), net.conv(x, 8, 4, name="prototypes"))


def suppression_head(opset=13):
    net, x = trunk(opset)
    boxes, scores = boxes_and_scores(net, x)
    rows = net.op("Transpose", boxes, perm=[0, 2, 1])
    picked = net.op("NonMaxSuppression", rows, scores, i64(10), f32(0.5), f32(0.1))
    return net.model(net.op("Gather", rows, net.op("Gather", picked, np.array(2), axis=1), axis=1), picked)


def best_of_head():
    net, x = trunk()
    boxes, scores = boxes_and_scores(net, x)
    best = net.op("ReduceMax", scores, axes=[1])
    net.nodes.append(helper.make_node("TopK", [best, net.constant(i64(5))], ["top", "places"]))
    return net.model(net.op("GatherElements", boxes, net.op("Tile", "places", i64(1, 4, 1)), axis=2), "top")


def argmax_head():
    net, x = trunk()
    logits = net.resize(net.conv(x, 8, 5, name="class"), 4, name="large")
    return net.model(net.op("ArgMax", net.op("Softmax", logits, axis=1, name="chances"), axis=1))


def rescaled_by_an_input():
    net, x = trunk()
    boxes, scores = boxes_and_scores(net, x)
    size = net.op("Cast", net.input([1, 1, 1], "size", "int64"), to=TensorProto.FLOAT)
    return net.model(
        net.op("Concat", net.op("Mul", net.op("Exp", net.op("Div", boxes, f32(640))), size), scores, axis=1)
    )


def anchor_head():
    """Three anchors for each cell, decoded in a tensor of rank 5."""
    net, x = trunk()
    rows = net.op("Reshape", net.conv(x, 8, 21, 1, name="head"), i64(1, 3, 7, 16, 16))
    rows = net.op("Sigmoid", net.op("Transpose", rows, perm=[0, 1, 3, 4, 2]))
    net.nodes.append(helper.make_node("Split", [rows, net.constant(i64(2, 2, 3))], ["xy", "wh", "scores"], axis=4))
    grid = np.indices((16, 16), np.float32).transpose(1, 2, 0)[None, None]
    centres = net.op("Mul", net.op("Add", net.op("Mul", "xy", f32(2)), grid), f32(32))
    sides = net.op("Mul", net.op("Pow", net.op("Mul", "wh", f32(2)), f32(2)), f32(30, 60, 120).reshape(1, 3, 1, 1, 1))
    return net.model(net.op("Reshape", net.op("Concat", centres, sides, "scores", axis=4), i64(1, -1, 7)))


def with_names(names):
    """A Conv has the first name, the input the last, and Adds behind the Conv the others."""
    net = Net(13)
    x = net.conv(net.input([1, 3, 16, 16], names[-1]), 3, 8, name=names[0])
    model = net.model(*(net.op("Add", x, f32(number), name=name) for number, name in enumerate(names[1:-1])), x)
    model.doc_string = model.graph.name = model.graph.doc_string = model.producer_name = "*/ #error text"
    return model


def bright_cells():
    """A detector that works: each cell of 8 pixels is a box, and its scores say whether it is red or blue."""
    net = Net(13)
    weights = np.zeros((6, 3, 8, 8), np.float32)
    weights[4], weights[5] = (f32(*each).reshape(3, 1, 1) * 20 / 64 for each in [(1, -1, -1), (-1, -1, 1)])
    x = net.op("Conv", net.input([1, 3, SIZE, SIZE]), weights, f32(0, 0, 0, 0, -12, -12), strides=[8, 8], name="head")
    net.nodes.append(
        helper.make_node("Split", [net.op("Reshape", x, i64(1, 6, -1)), net.constant(i64(4, 2))], ["b", "s"], axis=1)
    )
    centres = np.indices((8, 8), np.float32)[::-1].reshape(2, -1) * 8 + 4
    boxes = net.op("Add", "b", np.vstack([centres, np.full_like(centres, 8)])[None])
    return net.model(net.op("Concat", boxes, net.op("Sigmoid", "s"), axis=1, name="output"))
