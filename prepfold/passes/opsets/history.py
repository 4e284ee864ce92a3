"""The versions of ONNX's ops, and which of them have been held against the specification."""

from functools import cache
from typing import Any

import onnx

from prepfold.errors import Refusal
from prepfold.graph.ops import SCATTERS

_REVIEWED = {
    8: "Max MaxPool Mean Min Sum",
    9: "BatchNormalization Cast Constant Flatten Gemm Greater Less MatMul PRelu Upsample",
    10: "AveragePool Dropout MaxPool Slice TopK Upsample",
    11: """ArgMax ArgMin AveragePool Clip Compress Concat Constant Conv ConvTranspose DepthToSpace Equal Flatten
        Gather Gemm Hardmax If LogSoftmax Loop LpPool MaxPool MaxUnpool NonMaxSuppression OneHot Pad ReduceL1
        ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare Resize Scan Scatter Slice Softmax Split Squeeze TopK Unsqueeze""",
    12: "ArgMax ArgMin Clip Constant Dropout GatherND Max MaxPool Min Pow ReduceMax ReduceMin",
    13: """Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace DequantizeLinear Div Dropout Equal Erf
        Exp Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Hardmax Identity If IsNaN LRN Less
        Log LogSoftmax Loop MatMul Max Mean MeanVarianceNormalization Min Mod Mul Neg NegativeLogLikelihoodLoss
        NonZero Pad Pow QuantizeLinear Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ScatterElements ScatterND
        Shape Sigmoid Sign Size Slice Softmax SoftmaxCrossEntropyLoss SpaceToDepth Split Sqrt Squeeze Sub Sum
        Tanh Tile Transpose Unsqueeze""",
    14: "Add BatchNormalization CumSum Div GRU Identity LSTM Mul RNN Relu Reshape Sub",
    15: "BatchNormalization Pow Shape",
    16: """GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu RoiAlign Scan ScatterElements ScatterND
        Where""",
    18: """LpPool OptionalGetElement OptionalHasElement Pad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
        ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare Resize ScatterElements ScatterND Split""",
    19: """AveragePool Cast CastLike Constant DequantizeLinear Equal Identity If Loop Pad QuantizeLinear Reshape
        Resize Scan Shape Size""",
    20: "ConstantOfShape GridSample IsInf IsNaN ReduceMax ReduceMin",
    21: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QLinearMatMul
        QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze""",
    22: """Acos Acosh Asin Asinh Atan Atanh AveragePool Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det
        Dropout Elu EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish
        InstanceNormalization LSTM LpNormalization LpPool MaxPool MaxRoiPool MaxUnpool Mish Multinomial
        NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike RoiAlign
        Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu""",
    23: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear
        Reshape Scan Shape Size Squeeze Transpose Unsqueeze""",
    24: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear
        Reshape Scan Shape Size SplitToSequence Squeeze TopK Transpose Unsqueeze""",
    25: """Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear
        Reshape Scan Shape Size Squeeze Transpose Unsqueeze""",
    27: "Range",
    28: """Cast Celu Compress DepthToSpace DequantizeLinear Einsum Mod OneHot Optional OptionalGetElement
        OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp ReverseSequence SpaceToDepth Unique""",
    29: "GatherND Gemm ScatterElements ScatterND",
}
"""By opset, the ops whose change in it is understood. No node is moved across any other change.

A change belongs here if it only adds types, wording, or attributes whose defaults are the old behaviour;
or once `forms` or `adjustments` deals with the rest of it.
"""

_VALUES_SINCE = {("mode", "wrap"): 19, ("reduction", "max"): 18, ("reduction", "min"): 18, ("reduction", "mean"): 29}
_GAINED_VALUES = ("Pad", *SCATTERS)


@cache
def schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def live_schema(op: str, opset: int) -> onnx.defs.OpSchema:
    if (found := schema(op, opset)) is None or found.deprecated:
        raise Refusal(f"{op} does not exist there")
    return found


def changes(op: str, one: int, other: int) -> list[int]:
    """The opsets in which an op appears or changes, on the way between two."""
    crossed = range(min(one, other) + 1, max(one, other) + 1)
    return [opset for opset in crossed if (found := schema(op, opset)) and found.since_version == opset]


def unreviewed(op: str, one: int, other: int) -> int | None:
    return next((opset for opset in changes(op, one, other) if op not in _REVIEWED.get(opset, "").split()), None)


def check_values(op: str, given: dict[str, Any], opset: int) -> None:
    """A schema does not list the values that an attribute can have."""
    for (key, value), since in _VALUES_SINCE.items():
        if op in _GAINED_VALUES and given.get(key) == value and opset < since:
            raise Refusal(f"{op} has no {key} `{value}` there")


def defaults(of: onnx.defs.OpSchema) -> dict[str, Any]:
    declared = {key: each.default_value for key, each in of.attributes.items() if each.default_value.type}
    values = {key: onnx.helper.get_attribute_value(each) for key, each in declared.items()}
    return {key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()}
