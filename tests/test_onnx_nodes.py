"""ONNX's own tests of single ops: no conversion may end in a traceback, or in a model that computes otherwise."""

import traceback
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from support import run, thorough

import prepfold

TARGETS = ("rk3588", "horizon-x5", "no-resize")
RANDOM = ("bernoulli", "training_dropout", "random")


def agree(expected, actual):
    if isinstance(expected, list):
        return len(expected) == len(actual) and all(map(agree, expected, actual))
    if expected is None or actual is None:
        return expected is actual
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    limit = largest * (1e-2 if expected.dtype == np.float16 else 1e-4)
    return np.allclose(expected.astype(float), actual.astype(float), rtol=0, atol=limit, equal_nan=True)


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def results(model, inputs):
    try:
        return run(model, *inputs)
    except Exception:
        return None


def outcome(case, target, inputs, expected):
    try:
        converted = prepfold.convert(case.model, target=target).model
    except prepfold.InputError:
        return "refused"
    except Exception:
        return f"FAULT {case.name}, {target}: {traceback.format_exc(-2)}"
    if is_valid(case.model) and not is_valid(converted):
        return f"FAULT {case.name}, {target}: invalid"
    if expected is None:
        return "valid, but onnxruntime cannot run the original"
    if converted.graph.input[:1] and case.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8:
        kind = converted.graph.input[0].type.tensor_type.elem_type  # A vendor's input stage hands on bytes as floats.
        inputs = [inputs[0].astype(onnx.helper.tensor_dtype_to_np_dtype(kind)), *inputs[1:]]
    if (actual := results(converted, inputs)) is None:
        return f"FAULT {case.name}, {target}: does not run"
    if not any(word in case.name for word in RANDOM) and not agree(expected, actual):
        return f"FAULT {case.name}, {target}: wrong"
    return "right" if converted.opset_import == case.model.opset_import else "right at another opset"


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def fed(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def variants(case):
    """As it is; and with all inputs but the first as constants, which is how models have axes, sizes and weights."""
    inputs = [fed(value) for value in case.data_sets[0][0]]
    yield case, inputs
    rest = inputs[1:]
    if rest and "expanded" not in case.name and all(isinstance(each, np.ndarray) for each in rest):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        names = [info.name for info in model.graph.input[1:]]
        model.graph.initializer.extend(map(numpy_helper.from_array, rest, names))
        del model.graph.input[1:]
        yield replace(case, name=f"{case.name} with constants", model=model), inputs[:1]


@pytest.mark.slow
@pytest.mark.undoes
@pytest.mark.parametrize(("long", "half"), [(False, 0), thorough(False, 1), thorough(True, 0), thorough(True, 1)])
def test_onnxs_node_tests_stay_right(long, half):
    """The attention ops, spelt out in hundreds of nodes, take as long as all the rest."""
    cases = [case for case in all_cases() if ("attention" in case.name and "expanded" in case.name) == long]
    counts = Counter()
    for case, inputs in (variant for each in cases[half::2] for variant in variants(each)):
        expected = results(case.model, inputs)
        counts.update(outcome(case, target, inputs, expected) for target in TARGETS)
    print(counts)
    assert not [each for each in counts if each.startswith("FAULT")]
    assert counts["right at another opset"] > (0 if long else 500)
