"""An immutable view of an ONNX model, and the means to load, infer, extend, run and save it."""

from prepfold.graph.build import Builder
from prepfold.graph.ir import Array, Block, Dim, Graph, Node, Shape, is_static

__all__ = ["Array", "Block", "Builder", "Dim", "Graph", "Node", "Shape", "is_static"]
