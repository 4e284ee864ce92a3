"""A terse way to write a model, on onnx.helper alone: the tests must not lean on what they test."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

Operand = str | npt.NDArray[Any]


class Net:
    def __init__(self, opset: int = 13, seed: int = 0) -> None:
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def input(self, shape: Sequence[int | str | None], name: str = "image", dtype: npt.DTypeLike = "float32") -> str:
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self.weights.append(numpy_helper.from_array(operand, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape: int) -> npt.NDArray[np.float32]:
        """Scaled so that activations keep their size from layer to layer."""
        return np.asarray(self.rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:])), np.float32)

    def op(self, op: str, *operands: Operand, name: str = "", **attrs: Any) -> str:
        name = name or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.constant(each) for each in operands], [name], name, **attrs))
        return name

    def conv(self, x: str, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, name: str = "") -> str:
        weights, bias = self.random(outputs, inputs, kernel, kernel), self.random(outputs) / 10
        pads = [kernel // 2] * 4
        return self.op("Conv", x, weights, bias, name=name, kernel_shape=[kernel] * 2, pads=pads, strides=[stride] * 2)

    def resize(
        self, x: str, scale: float, mode: str = "linear", coordinates: str = "half_pixel", name: str = ""
    ) -> str:
        roi, scales = np.zeros(0, np.float32), np.array([1, 1, scale, scale], np.float32)
        attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
        return self.op("Resize", x, roi, scales, name=name, **attrs)

    def model(self, *outputs: str) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "example", self.inputs, [], self.weights)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(domain, version) for domain, version in domains.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=7 if self.opset < 15 else 9)
        inferred = {info.name: info for info in onnx.shape_inference.infer_shapes(model).graph.value_info}
        unknown = {name: helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs}
        model.graph.output.extend(inferred.get(name, unknown[name]) for name in outputs)
        return model
