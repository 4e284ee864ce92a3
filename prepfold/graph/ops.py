"""Groups of ops, by `Node.kind`. A list that only one rewrite or rule needs stays with it."""

CONVS = ("Conv", "ConvTranspose")
MATMULS = ("Gemm", "MatMul")
LAYERS = (*CONVS, *MATMULS)
"""They mix channels, by weights that are their second input."""
FUSED_OPS = {"com.microsoft.FusedConv": "Conv", "com.microsoft.FusedGemm": "Gemm"}
"""onnxruntime's ops that are a standard one followed by an activation."""
RECURRENT = ("RNN", "GRU", "LSTM")
CONTROL_FLOW = ("If", "Loop", "Scan")

POOLS = ("AveragePool", "MaxPool")
GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}
"""With the reduction that each one is."""
WINDOWED = ("Conv", *POOLS)
RESIZE_OPS = ("Resize", "Upsample")
NORMS = ("InstanceNormalization", "GroupNormalization", "LayerNormalization")

PLAIN_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
"""Scaling their input by a positive number scales their result alike, and they keep a sign that all values share."""
MAGNITUDES = ("ReduceL1", "ReduceL2", "ReduceSumSquare")
REDUCTIONS = (*PLAIN_REDUCTIONS, *MAGNITUDES, "ReduceLogSum", "ReduceLogSumExp", "ReduceProd")

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
UNARY = (
    *("Relu", "LeakyRelu", "Clip", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus", "Mish"),
    *("Gelu", "Erf", "Exp", "Log", "Sqrt", "Abs", "Neg"),
)
"""They work on each value alone, wherever it lies."""
ORDERINGS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
SELECTIONS = ("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero")
"""They give indices, which the last bit of a value can change."""
QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")

NO_OPS = ("Identity", "Dropout")
VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
"""They change the shape, and leave the values in their order."""
RESHAPING = (*VIEWS, "Transpose")
PICKING = ("Slice", "Split", "Gather", "Expand", "Tile")
"""They leave out or repeat values of one tensor."""
BLOCK_MOVES = ("DepthToSpace", "SpaceToDepth")
SCATTERS = ("ScatterND", "ScatterElements")
SHAPE_QUERIES = ("Shape", "Size")
"""They read no value of their input."""
