"""Whether `verify` notices small alterations of real models.

Whether an alteration matters is judged apart from prepfold: by onnxruntime, on inputs that `verify` never sees.
"""

import argparse
import copy
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import prepfold

Mutation = Callable[["Victim"], None]
MUTATIONS: dict[str, Mutation] = {}
TOLERANCE = 1e-4


class Victim:
    """A copy of a model. Picking from nothing raises LookupError, which means that a mutation does not apply."""

    def __init__(self, model: onnx.ModelProto, rng: np.random.Generator) -> None:
        self.model, self.rng = copy.deepcopy(model), rng
        self.graph = self.model.graph
        self.constants = {each.name: each for each in self.graph.initializer}

    def node(self, *ops: str, where: Callable[[onnx.NodeProto], object] = lambda node: True) -> onnx.NodeProto:
        nodes = [node for node in self.graph.node if node.op_type in ops and where(node)]
        return nodes[self.rng.integers(len(nodes) or 1)]

    def edit_constant(self, position: int, edit: Callable[[np.ndarray], None], *ops: str) -> None:
        def holds_floats(node: onnx.NodeProto) -> bool:
            tensor = self.constants.get((*node.input, "", "")[position])
            return tensor is not None and tensor.data_type == onnx.TensorProto.FLOAT

        tensor = self.constants[self.node(*ops or ("Conv", "FusedConv"), where=holds_floats).input[position]]
        values = np.array(numpy_helper.to_array(tensor))
        edit(np.atleast_1d(values))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))

    def constant(self, values: object, dtype: object = np.float32) -> str:
        self.graph.initializer.append(
            numpy_helper.from_array(np.array(values, dtype), f"m{len(self.graph.initializer)}")
        )
        return self.graph.initializer[-1].name

    def insert(self, name: str, op: str, *operands: str, **attrs: object) -> None:
        """After the tensor `name`, for all who read it."""
        other = f"{name}/{op}{len(self.graph.node)}"
        position = next((at + 1 for at, node in enumerate(self.graph.node) if name in node.output), 0)
        for names in [self.graph.node[position - 1].output] if position else [node.input for node in self.graph.node]:
            names[:] = [other if each == name else each for each in names]
        source, result = (other, name) if position else (name, other)
        self.graph.node.insert(position, helper.make_node(op, [source, *operands], [result], **attrs))

    @property
    def image(self) -> str:
        return next(each.name for each in self.graph.input if each.name not in self.constants)

    def feature_map(self) -> str:
        return self.node("Conv", "FusedConv").output[0]

    def index(self, length: int) -> int:
        return int(self.rng.integers(length))


def mutation(function: Mutation) -> Mutation:
    MUTATIONS[function.__name__.replace("_", " ")] = function
    return function


def set_attribute(node: onnx.NodeProto, name: str, value: object) -> None:
    kept = [each for each in node.attribute if each.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def attribute(node: onnx.NodeProto, name: str) -> object:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)


@mutation
def one_weight_negated(v: Victim) -> None:
    v.edit_constant(1, lambda w: np.negative.at(w.reshape(-1), v.index(w.size)))


@mutation
def weights_scaled_by_a_thousandth(v: Victim) -> None:
    v.edit_constant(1, lambda w: np.multiply(w, 1.001, out=w))


@mutation
def one_filter_zeroed(v: Victim) -> None:
    v.edit_constant(1, lambda w: w[v.index(len(w))].fill(0))


@mutation
def kernel_transposed(v: Victim) -> None:
    v.edit_constant(1, lambda w: np.copyto(w, w.swapaxes(-1, -2).reshape(w.shape).copy()))


@mutation
def weights_rounded_to_float16(v: Victim) -> None:
    v.edit_constant(1, lambda w: np.copyto(w, w.astype(np.float16)))


@mutation
def one_bias_shifted(v: Victim) -> None:
    v.edit_constant(2, lambda b: np.add.at(b, v.index(len(b)), 0.01))


@mutation
def constant_off_by_a_hundredth(v: Victim) -> None:
    v.edit_constant(1, lambda c: np.multiply(c, 1.01, out=c), "Mul", "Add", "Div", "Sub")


@mutation
def padding_moved(v: Victim) -> None:
    set_attribute(v.node("Conv", "FusedConv", where=lambda n: attribute(n, "pads") == [1] * 4), "pads", [0, 1, 2, 1])


@mutation
def activation_replaced(v: Victim) -> None:
    node = v.node("Relu", "Sigmoid")
    node.op_type = {"Relu": "LeakyRelu", "Sigmoid": "HardSigmoid"}[node.op_type]


@mutation
def slope_off_by_a_tenth(v: Victim) -> None:
    node = v.node("LeakyRelu")
    set_attribute(node, "alpha", 1.1 * (attribute(node, "alpha") or 0.01))


@mutation
def resize_by_another_rule(v: Victim) -> None:
    node, key = v.node("Resize"), "coordinate_transformation_mode"
    set_attribute(node, key, "half_pixel" if attribute(node, key) == b"align_corners" else "align_corners")


@mutation
def max_pool_averages(v: Victim) -> None:
    v.node("MaxPool").op_type = "AveragePool"


@mutation
def concat_reversed(v: Victim) -> None:
    v.node("Concat").input.reverse()


@mutation
def residual_subtracted(v: Victim) -> None:
    v.node("Add").op_type = "Sub"


@mutation
def softmax_on_another_axis(v: Victim) -> None:
    node = v.node("Softmax")
    set_attribute(node, "axis", -2 if attribute(node, "axis") in (-1, 2, 3) else -1)


@mutation
def feature_map_capped(v: Victim) -> None:
    v.insert(v.feature_map(), "Min", v.constant(v.rng.choice([6, 20, 100])))


@mutation
def feature_map_through_float16(v: Victim) -> None:
    name = v.feature_map()
    for to in (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT):
        v.insert(name, "Cast", to=to)


@mutation
def input_rectified(v: Victim) -> None:
    v.insert(v.image, "Relu")


@mutation
def input_capped_at_255(v: Victim) -> None:
    v.insert(v.image, "Min", v.constant(255))


@mutation
def red_and_blue_swapped(v: Victim) -> None:
    v.insert(v.image, "Gather", v.constant([2, 1, 0], np.int64), axis=1)


@mutation
def small_outputs_zeroed(v: Victim) -> None:
    v.insert(v.graph.output[v.index(len(v.graph.output))].name, "Shrink", lambd=0.01)


@mutation
def outputs_reordered(v: Victim) -> None:
    outputs = [copy.deepcopy(each) for each in v.graph.output]
    v.graph.ClearField("output")
    v.graph.output.extend([outputs[1], outputs[0], *outputs[2:]])


@mutation
def output_in_float64(v: Victim) -> None:
    v.insert(v.graph.output[0].name, "Cast", to=onnx.TensorProto.DOUBLE)
    v.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE


def outputs_of(model: onnx.ModelProto) -> list[np.ndarray]:
    """On blocks of colour and on noise, each in four ranges."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, rng = onnxruntime.InferenceSession(model.SerializeToString(), options), np.random.default_rng(1234)
    [image] = session.get_inputs()
    shape = [dim if isinstance(dim, int) else 256 if axis else 1 for axis, dim in enumerate(image.shape)]
    blocks = rng.random([1, 3, 64, 64]).repeat(16, 2).repeat(16, 3)[..., : shape[2], : shape[3]]
    spans = ((0, 1), (-2.5, 2.5), (0, 255), (-300, 300))
    inputs = [low + each * (high - low) for each in (blocks, rng.random(shape)) for low, high in spans]
    return [y for x in inputs for y in session.run(None, {image.name: x.astype(np.float32)})]


def differs(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Channel by channel, taking the shortest axis but the batch for the channels."""
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype) or expected.dtype.kind != "f":
        return expected.dtype != actual.dtype or not np.array_equal(expected, actual)
    axis = min(range(expected.ndim), key=lambda each: (expected.shape[each] == 1, expected.shape[each]))
    first, second = (
        np.nan_to_num(np.moveaxis(e, axis, 0)).reshape(expected.shape[axis], -1) for e in (expected, actual)
    )
    return bool((np.abs(first - second).max(axis=1) > TOLERANCE * np.abs(first).max(axis=1)).any())


def trials(path: Path, seed: int) -> Iterator[tuple[str, str]]:
    """Each mutation that applies, and how it ended."""
    model = onnx.load(path)
    expected = outputs_of(model)
    for number, (name, mutate) in enumerate(MUTATIONS.items()):
        victim = Victim(model, np.random.default_rng([seed, number]))
        try:
            mutate(victim)
            actual = None if name == "outputs reordered" else outputs_of(victim.model)
        except Exception:  # It does not apply, or gives a model that does not run.
            continue
        if actual is not None and not any(map(differs, expected, actual)):
            yield name, "harmless"
            continue
        check = prepfold.verify(model, victim.model)
        yield name, "caught" if not check.passed else "listed" if check.unverified else "missed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    results = []
    for path in args.models:
        results += (found := list(trials(path, args.seed)))
        print(
            path.stem,
            dict(Counter(end for _, end in found)),
            *(f"{e}: {n};" for n, e in found if e in ("missed", "listed")),
        )
    print(f"{len({name for name, _ in results})} ways:", dict(Counter(end for _, end in results)))
