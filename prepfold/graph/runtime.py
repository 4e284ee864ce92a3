"""Running a graph on onnxruntime's CPU provider, exactly as it is written."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime

from prepfold.graph.build import Builder, apply_edits
from prepfold.graph.ir import Array, Graph
from prepfold.graph.proto import to_skeleton

_WIDELY_READ_IR = 9
"""onnx stamps models with IR versions that the onnxruntime of the same day refuses."""


class RunError(Exception):
    """onnxruntime cannot load or run a graph."""


class Session:
    def __init__(self, graph: Graph, threads: int = 0) -> None:
        """0 threads is one for each core."""
        model, self._weights = to_skeleton(_without_saturation(graph))
        model.ir_version = min(model.ir_version, _WIDELY_READ_IR)
        options = onnxruntime.SessionOptions()
        # Its optimizer has changed Resize results before: github.com/microsoft/onnxruntime/issues/28448
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        # Several sessions take turns, so none may sit on memory or cores between runs.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._inputs, self._outputs = graph.inputs, graph.outputs
        with _as_run_error():
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
            )

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        inputs = {name: feeds[name] for name in self._inputs}
        with _as_run_error():
            values = self._session.run(list(self._outputs), self._weights | inputs)
        # For an output that is an input, some versions return a view that does not keep the input alive.
        return {name: inputs.get(name, value) for name, value in zip(self._outputs, values, strict=True)}


def _without_saturation(graph: Graph) -> Graph:
    """The same QLinearConvs with uint8 weights.

    On x86 without VNNI, onnxruntime's uint8 x int8 kernel saturates sums of two products, so merely
    reordering channels would change its results.
    """
    edits = {}
    for node in graph.nodes:
        if node.kind == "QLinearConv" and graph.dtype(node.input(2)) == np.uint8:
            codes, zero = graph.value(node.input(3)), graph.value(node.input(5))
            if codes is not None and zero is not None and codes.dtype == np.int8:
                b = edits[node] = Builder(graph, node.output)
                codes, zero = (np.asarray(each.view(np.uint8) ^ np.uint8(128)) for each in (codes, zero))
                b.bind(b.copy(node, *node.inputs[:3], codes, node.inputs[4], zero), node.output)
    return apply_edits(graph, edits) if edits else graph


@contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class.
        message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
        raise RunError(message[:400].rstrip(".")) from error
