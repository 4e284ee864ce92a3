"""`--set-input`: an input as a constant."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from prepfold.errors import InputError
from prepfold.graph import Array, Graph, is_static
from prepfold.graph.shapes import element_count, shape_text
from prepfold.inputs.describing import check_names
from prepfold.io.reading import read_arrays


def with_constant_inputs(graph: Graph, given: Mapping[str, tuple[float, ...] | str]) -> Graph:
    """Each is given as numbers, or as the path of an array."""
    if not given:
        return graph
    check_names(graph.inputs, given)
    if not (inputs := tuple(name for name in graph.inputs if name not in given)):
        raise InputError("--set-input leaves the model no input. Fix only its settings, not its picture.")

    def forget(header: onnx.ModelProto) -> None:
        kept = [info for info in header.graph.input if info.name not in given]
        header.graph.ClearField("input")
        header.graph.input.extend(kept)

    constants = {**graph.constants, **{name: _value(graph, name, each) for name, each in given.items()}}
    types = {name: known for name, known in graph.types.items() if name not in given}
    return replace(graph.with_header(forget), body=replace(graph.body, inputs=inputs), constants=constants, types=types)


def _value(graph: Graph, name: str, given: tuple[float, ...] | str) -> Array:
    values = read_arrays(Path(given))[0] if isinstance(given, str) else np.array(given)
    shape, dtype = graph.shape(name), graph.dtype(name)
    if (
        dtype is None
        or values.dtype.kind not in "fiub"
        or (dtype.kind != "f" and (values.astype(dtype) != values).any())
    ):
        raise InputError(f"Input {name!r} takes {dtype}, which cannot hold that --set-input. Give values of its type.")
    if shape is None or not is_static(shape):
        lengths = [dim if isinstance(dim, int) else 1 for dim in shape or ()]
        if values.size == np.prod(lengths):
            return values.astype(dtype).reshape(lengths)
        if shape is None or (values.ndim == len(shape) and all(map(_allows, shape, values.shape))):
            return values.astype(dtype)
    elif values.size in (1, element_count(shape)):
        return np.resize(values.astype(dtype), list(map(int, shape)))
    raise InputError(
        f"--set-input gives {values.size} values for {name!r}, which is {shape_text(shape)}. "
        "Give one, or as many as it holds, or an .npy file of its shape."
    )


def _allows(dim: int | str, length: int) -> bool:
    return isinstance(dim, str) or dim == length
