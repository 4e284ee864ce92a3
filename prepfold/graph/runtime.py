"""Running a graph on onnxruntime's CPU provider, exactly as it is written."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

from prepfold.graph.build import Builder, apply_edits
from prepfold.graph.halves import parted
from prepfold.graph.ir import Array, Block, Graph, Node
from prepfold.graph.proto import to_skeleton

_WIDELY_READ_IR = 9
"""onnx stamps models with IR versions that the onnxruntime of the same day refuses."""
_LONGEST_RUN, _LONGEST_LOOP = 900.0, 30.0
"""In seconds. A graph without a Loop always ends, however slowly."""
_GRACE, _SLOWDOWN = 5.0, 20
"""Once a Loop has been seen to end, it gets these seconds more than this multiple of the time that it took."""


class RunError(Exception):
    """onnxruntime cannot load or run a graph."""


class RunTimeout(RunError):
    pass


class Session:
    def __init__(self, graph: Graph, threads: int = 0) -> None:
        """0 threads is one for each core."""
        self._outputs = graph.outputs
        parts = [graph]
        if graph.tail_nodes:
            parts = [each for each in parted(graph) if each.body.nodes]
        self._models = [_Model(each, threads) for each in parts]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        values = dict(feeds)
        for model in self._models:
            values |= model.run(values)
        return {name: values[name] for name in self._outputs}


def session_for(node: Node, types: Mapping[str, onnx.TypeProto], model: Graph, threads: int = 0) -> Session:
    """For one standard op alone, at the model's opset. All that it reads is fed."""
    inputs, outputs = (tuple(dict.fromkeys(filter(None, names))) for names in (node.inputs, node.outputs))
    header = onnx.ModelProto(ir_version=model.header.ir_version, opset_import=[{"version": model.opset}])
    return Session(Graph(Block((node,), inputs, outputs), {}, types, header), threads)


class _Model:
    def __init__(self, graph: Graph, threads: int) -> None:
        model, self._weights = to_skeleton(_without_saturation(graph))
        model.ir_version = min(model.ir_version, _WIDELY_READ_IR)
        _drop_repeated_names(model)
        options = onnxruntime.SessionOptions()
        # Its optimizer has changed Resize results before: github.com/microsoft/onnxruntime/issues/28448
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        # Several sessions take turns, so none may sit on memory or cores between runs.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._inputs, self._outputs = graph.inputs, graph.outputs
        self._loops, self._slowest = any(node.kind == "Loop" for node in graph.nodes), 0.0
        with _as_run_error():
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
            )

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        inputs = {name: feeds[name] for name in self._inputs}
        seconds = _GRACE + _SLOWDOWN * self._slowest if self._slowest else _LONGEST_LOOP
        start, work = time.monotonic(), partial(self._session.run, list(self._outputs), self._weights | inputs)
        if self._loops or threading.current_thread() is threading.main_thread():
            values = _stoppable(work, seconds if self._loops else _LONGEST_RUN)
        else:  # It will end, and no signal comes here.
            with _as_run_error():
                values = work()
        self._slowest = max(self._slowest, time.monotonic() - start)
        # For an output that is an input, some versions return a view that does not keep the input alive.
        return {name: inputs.get(name, value) for name, value in zip(self._outputs, values, strict=True)}


def _stoppable(work: Callable[[Any], Any], seconds: float) -> Any:
    """Python handles signals only between bytecodes of the main thread, so onnxruntime gets another."""
    options, pool = onnxruntime.RunOptions(), ThreadPoolExecutor(1)
    options.log_severity_level = 4
    try:
        future = pool.submit(work, options)
        if not wait([future], seconds).done:
            raise RunTimeout("it does not finish within the time limit")
        with _as_run_error():
            return future.result()
    finally:
        options.terminate = True  # It looks at this between nodes.
        pool.shutdown()


def _drop_repeated_names(model: onnx.ModelProto) -> None:
    """onnxruntime refuses them, although they mean nothing."""
    seen = set()
    for node in model.graph.node:
        if node.name in seen:
            node.ClearField("name")
        seen.add(node.name)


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
