"""Stretching the channels of a Relu6 or a HardSigmoid that stay far below its cap.

Below the cap a scale passes as through a Relu. That holds only as far as the pictures show, so it is an adjustment.
"""

from collections.abc import Mapping

import numpy as np

from prepfold.graph import Graph, Node
from prepfold.graph.parameters import parameters
from prepfold.quantization.optimizer.editing import Editor, Linear
from prepfold.quantization.sensitivity import Sensitivity

_MARGIN, _MOST = 2.0, 32.0


def stretch(graph: Graph, surveyed: Mapping[str, Sensitivity]) -> tuple[Graph, int]:
    """Also gives the number of activations that it changed."""
    editor, count = Editor(graph), 0
    for node in graph.body.nodes:
        ends, writer = _ends(graph, node), Linear.making(graph, node.input(0))
        if not (ends and writer and graph.sole_consumer(writer.result)) or node.output not in surveyed:
            continue
        read = node.output
        if (product := graph.sole_consumer(read)) and product.kind == "Mul" and product.inputs.count(read) == 1:
            read = product.output
        readers = [each for user in graph.consumers[read] if (each := Linear.at(graph, user))]
        if read not in surveyed or read in graph.results or len(readers) != len(graph.consumers[read]):
            continue
        (weights, bias), (zero, cap) = editor.read(writer), ends
        peaks, energy = surveyed[node.output].high, surveyed[read].energy
        is_aligned = all(each.axis(graph) == writer.axis(graph) for each in readers)
        if not (is_aligned and len(peaks) == len(energy) == len(weights)):
            continue
        wanted = np.sqrt(energy / max(np.quantile(energy, 0.25), 1e-4 * energy.max(), 1e-300))
        scales = np.clip(np.minimum(wanted, cap / np.maximum(_MARGIN * peaks, 1e-30)), 1, _MOST)
        scales[peaks <= 0] = 1  # Nothing shows how high they go.
        if scales.max() < 2:
            continue
        editor.write(writer, (weights.T * scales).T, (bias - zero) * scales + zero)
        for reader in readers:
            weights, bias = editor.read(reader)
            by_row = scales.reshape(-1, weights.shape[1]).repeat(len(weights) * weights.shape[1] // len(scales), axis=0)
            editor.write(reader, (weights.T / by_row.T).T, bias)
        editor.changed |= {writer.result, node.output, read}
        count += 1
    return (editor.result() if count else graph), count


def _ends(graph: Graph, node: Node) -> tuple[float, float] | None:
    """The input at which it leaves 0, and its highest result."""
    if node.kind == "HardSigmoid":
        return -node.attrs.get("beta", 0.5) / node.attrs.get("alpha", 0.2), 1
    if node.kind == "Clip" and all(map(graph.is_constant, filter(None, node.inputs[1:]))):
        given = parameters(graph, node)
        return (0, given["max"]) if given.get("min") == 0 and "max" in given else None
    return None
