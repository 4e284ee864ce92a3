"""One case of the sweep as a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx

from models.net import Net, Operand

SHAPE = (1, 32, 16, 24)


class Body(Net):
    """Takes plain numbers and lists as operands too: floats as float32, integers as int64."""

    def __call__(self, op: str, *operands: Any, **attrs: Any) -> str:
        return self.op(op, *map(_operand, operands), **attrs)

    def several(self, op: str, count: int, *operands: Any, **attrs: Any) -> list[str]:
        first = self(op, *operands, **attrs)
        self.nodes[-1].output.extend(f"{first}_{n}" for n in range(1, count))
        return list(self.nodes[-1].output)

    def shape(self, x: str) -> list[int]:
        return [dim.dim_value for dim in self.model(x).graph.output[0].type.tensor_type.shape.dim]

    def other(self, x: str) -> str:
        """Another feature map of the same shape."""
        return self.conv(x, self.shape(x)[1], self.shape(x)[1], 1)

    def positive(self, x: str) -> str:
        return self("Add", self("Sigmoid", x), 0.25)

    def factors(self, *shape: int) -> Operand:
        return np.asarray(self.rng.uniform(0.5, 1.5, shape), np.float32)


def _operand(value: Any) -> Operand:
    if isinstance(value, str | np.ndarray):
        return value
    array = np.array(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


Write = Callable[[Body, str], str]


@dataclass(frozen=True)
class Case:
    write: Write
    shape: Sequence[int] = SHAPE
    opset: int | None = None
    """Without one, any from 11 to 17 will do."""

    def model(self, opset: int) -> onnx.ModelProto:
        """Between two Convs, as in a real model: at the graph's edge, placement differs."""
        net = Body(self.opset or opset)
        y = self.write(net, net.conv(net.input([self.shape[0], 8, *self.shape[2:]]), 8, self.shape[1], 1, name="head"))
        if len(shape := net.shape(y)) != 4:
            shape = [1, *shape[-2:-1], 1, shape[-1]] if len(shape) == 3 == 2 + shape[0] else [1, prod(shape), 1, 1]
            y = net("Reshape", y, shape)
        return net.model(net.conv(y, shape[1], 8, 1, name="tail"))


def one(op: str, *operands: Any, shape: Sequence[int] = SHAPE, opset: int | None = None, **attrs: Any) -> Case:
    return Case(lambda n, x: n(op, x, *operands, **attrs), shape, opset)
