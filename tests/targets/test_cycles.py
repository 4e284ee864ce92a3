import numpy as np
import pytest

from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.storage import load_graph
from prepfold.targets.target import CostModel, Target


@pytest.mark.parametrize(
    ("kernel", "settings", "per_pixel"), [(1, {}, 1), (1, {"least_cycles": 4}, 4), (3, {"least_cycles": 4}, 9)]
)
def test_a_conv_takes_at_least_the_cycles_that_the_target_names(kernel, settings, per_pixel):
    net = Net()
    weights = np.ones((8, 8, kernel, kernel), np.float32)
    graph = infer(load_graph(net.model(net.op("Conv", net.input([1, 8, 5, 6]), weights, pads=[kernel // 2] * 4))))
    assert Target(cost=CostModel(conv_tile=8, **settings)).cycles(graph, graph.nodes) == 5 * 6 * per_pixel
