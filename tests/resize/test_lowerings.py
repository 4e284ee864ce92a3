from itertools import product

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper, parser
from resizes import CORNERS, HALF_PIXEL, REPEAT, any_resize, resize_model
from support import assert_close, f32, i64, legalized, noise, ops, reasons, run

import prepfold
from models.net import Net
from prepfold.errors import Refusal
from prepfold.graph import Builder
from prepfold.graph.build import apply_edits
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto, to_proto
from prepfold.resize.lowerings import LOWERINGS
from prepfold.sampling.matrices import Axis, Sampling
from prepfold.sampling.resize_node import read_resize
from prepfold.vendors.registry import builtin_names

RESIZES = {"Resize", "Upsample"}


def summaries(result):
    return [change.summary for report in result.passes if "resize" in report.name for change in report.changes]


@pytest.mark.slow
@settings(max_examples=120)
@given(any_resize())
def test_no_resize_leaves_none(case):
    assert not RESIZES & set(ops(legalized(*case).model))


@pytest.mark.slow
@pytest.mark.parametrize("target", builtin_names())
@settings(max_examples=8)
@given(any_resize())
def test_every_target_gets_an_exact_model_and_what_the_audit_promised(target, case):
    promised = {(each.node, each.rule) for each in prepfold.audit(case[0], target=target).findings if each.fixable}
    result = legalized(*case, target=target)
    assert not promised & {(each.node, each.rule) for each in result.findings}
    if any(each.op_type in RESIZES and each.status != "unknown" for each in result.findings):
        assert reasons(result)


@pytest.mark.slow
@pytest.mark.parametrize("name", LOWERINGS)
def test_every_form_of_each_lowering_alone(name):
    emitted = []
    scales = [1, 0.5, 0.25, 1 / 3] if name.startswith(("pool", "strided")) else [1, 2] if name == "ramp" else None

    def check(case, chosen):
        model, x = case
        graph = infer(from_proto(model))
        [node] = graph.nodes
        axes = {i: axis for i, axis in read_resize(graph, node).axes.items() if i in chosen}
        sampling = Sampling(*(axes.get(i) or Axis.identity(x.shape[i]) for i in (2, 3)))
        # test_no_resize_leaves_none ties the matrices to onnxruntime; here they let one axis be tried alone.
        expected = (sampling.rows.dense() @ x @ sampling.columns.dense().T).astype(np.float32)
        for emit in LOWERINGS[name](sampling) if axes else ():
            b = Builder(graph, "lowered")
            try:
                b.bind(emit(b, "image"), node.output)
            except Refusal:
                continue
            assert_close([expected], run(to_proto(apply_edits(graph, {node: b})), x))
            emitted.append(emit)

    cases = any_resize(layouts=["nchw"], **({"scales": scales} if scales else {}))
    settings(max_examples=60)(given(cases, st.sampled_from([(2, 3), (2,), (3,)]))(check))()
    # Random draws seldom meet the narrower lowerings.
    special = [(8, 0.5, HALF_PIXEL), (8, 0.5, REPEAT), (7, 2, CORNERS), (1, 5, HALF_PIXEL), (8, 2, HALF_PIXEL)]
    for (size, scale, attrs), chosen in product(special, [(2, 3), (2,), (3,)]):
        check((resize_model([2, 3, size, size], scales=[1, 1, scale, scale], **attrs), noise(2, 3, size, size)), chosen)
    assert len(emitted) >= 3


def backend_cases():
    from onnx.backend.test.case import node
    from onnx.backend.test.case.node import resize, upsample  # noqa: F401  (importing them records their cases)

    return [case for case in node._NodeTestCases if case.name.startswith(("test_resize", "test_upsample"))]


@pytest.mark.parametrize("case", backend_cases(), ids=lambda case: case.name)
def test_onnxs_own_backend_cases(case):
    model, [((x, *parameters), _)] = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets
    model.graph.initializer.extend(
        numpy_helper.from_array(v, info.name) for v, info in zip(parameters, model.graph.input[1:], strict=True)
    )
    del model.graph.input[1:]
    model.ir_version = 9
    assert not RESIZES & set(ops(legalized(model, x).model))


@pytest.mark.parametrize(
    ("name", "shape", "scale", "attrs", "op"),
    [
        ("rename", 8, 2, HALF_PIXEL, "Resize"),
        ("broadcast", 1, 6, HALF_PIXEL, "Tile"),
        ("strided-slice", 8, 0.5, REPEAT, "Slice"),
        ("pool", 8, 0.5, HALF_PIXEL, "AveragePool"),
        ("strided-conv", 12, 0.25, HALF_PIXEL, "Conv"),
        ("conv-transpose", 8, 3, HALF_PIXEL, "ConvTranspose"),
        ("depth-to-space", 8, 1.5, HALF_PIXEL, "DepthToSpace"),
        ("ramp", 8, 2, CORNERS, "ConvTranspose"),
        ("gather", 8, 1.75, CORNERS, "Gather"),
        ("banded", 8, 1.75, CORNERS, "Resize"),
        ("matmul", 8, 1.75, CORNERS, "MatMul"),
        ("dense-conv", 8, 1.75, CORNERS, "Transpose"),
        ("slices", 8, 1.75, CORNERS, "Slice"),
    ],
)
def test_a_lowering_can_be_forced(name, shape, scale, attrs, op):
    model = resize_model([1, 4, shape, shape], scales=[1, 1, scale, scale], **attrs)
    result = legalized(model, noise(1, 4, shape, shape), target=None, lowering=f"resize_0:{name}")
    assert op in ops(result.model)
    assert name in summaries(result)[0]


def test_a_forced_lowering_that_does_not_apply_says_so():
    result = prepfold.convert(resize_model([1, 4, 8, 8], scales=[1, 1, 2, 2], **CORNERS), lowering="pool")
    assert "pool never gives these weights" in reasons(result)


def test_a_node_can_be_kept_and_a_misspelt_one_is_an_error():
    model = resize_model([1, 4, 8, 8], scales=[1, 1, 2, 2])
    assert ops(prepfold.convert(model, target="no-resize", keep="resize_0").model) == ["Resize"]
    assert not prepfold.audit(model, target="no-resize", keep="resize_0").findings[0].fixable
    with pytest.raises(prepfold.InputError, match="Did you mean 'resize_0'"):
        prepfold.convert(model, target="no-resize", keep="resize0")


def test_an_identity_is_removed():
    net = Net()
    model = net.model(net.op("Relu", net.resize(net.input([1, 2, 5, 5]), 1.1)))
    assert ops(legalized(model, noise(1, 2, 5, 5)).model) == ["Relu"]


def test_a_chain_is_merged():
    net = Net()
    model = net.model(
        net.resize(
            net.resize(net.input([1, 8, 16, 16]), 2, "nearest", "asymmetric", "first"), 2, "nearest", "asymmetric"
        )
    )
    result = legalized(model, noise(1, 8, 16, 16))
    assert (ops(result.model), summaries(result)) == (["ConvTranspose"], ["merged with first; conv-transpose"])


@pytest.mark.slow
@settings(max_examples=50)
@given(st.data())
def test_chains_and_the_convs_after_them_stay_exact(data):
    net, pick = Net(), lambda *choices: data.draw(st.sampled_from(choices))
    shape = [1, pick(1, 4, 16), pick(8, 12), pick(8, 9, 16)]
    x = net.input(shape)
    for _ in range(pick(1, 1, 2)):
        x = net.resize(
            x,
            pick(2, 2, 3, 0.5, 1.5),
            pick("nearest", "linear", "cubic"),
            pick("asymmetric", "half_pixel", "align_corners"),
        )
    kernel, outputs = pick((1, 1), (1, 1), (2, 2), (1, 2)), pick(1, 4, 32)
    pads = [pick(0, size - 1, 1) for size in kernel * 2] if pick(True, False) else [0] * 4
    model = net.model(net.op("Conv", x, net.random(outputs, shape[1], *kernel), net.random(outputs), pads=pads))
    legalized(model, noise(*shape), target=pick("no-resize", "rk3568", "ss928-svp"))


def test_a_conv_that_reduces_channels_goes_first():
    net = Net()
    model = net.model(net.conv(net.resize(net.input([1, 128, 20, 20]), 1.75), 128, 8, 1, name="reduce"))
    result = legalized(model, noise(1, 128, 20, 20))
    assert result.model.graph.node[0].name == "reduce"
    [change] = result.passes[-1].changes
    assert change.cost_after.traffic_bytes < change.cost_before.traffic_bytes / 2


@pytest.mark.parametrize(("scale", "attrs", "op"), [(2, REPEAT, "ConvTranspose"), (0.5, HALF_PIXEL, "Conv")])
def test_the_next_conv_absorbs_the_kernel(scale, attrs, op):
    net = Net()
    x = net.op("Resize", net.input([1, 4, 32, 32]), "", f32(1, 1, scale, scale), **attrs)
    assert ops(legalized(net.model(net.conv(x, 4, 4)), noise(1, 4, 32, 32)).model) == [op]


@pytest.mark.parametrize("scale", [2, 3, pytest.param(8, marks=pytest.mark.slow), 0.5, 0.25])
@pytest.mark.parametrize("attrs", [HALF_PIXEL, REPEAT, {"mode": "cubic"}], ids=["linear", "nearest", "cubic"])
def test_dynamic_sizes_stay_dynamic_where_the_kernel_is_periodic(scale, attrs):
    model = resize_model(["n", 3, "h", "w"], scales=[1, 1, scale, scale], **attrs)
    converted = legalized(model, noise(2, 3, 9, 14)).model
    assert not RESIZES & set(ops(converted))
    for shape in [(1, 3, 4, 5), (1, 3, 7, 6), *[(1, 3, 1, 2)] * (scale > 1)]:
        assert_close(run(model, noise(*shape)), run(converted, noise(*shape)))


def test_align_corners_on_a_dynamic_size_asks_for_the_shape():
    model = resize_model([1, 3, "h", "w"], scales=[1, 1, 2, 2], **CORNERS)
    assert "--input-shape" in reasons(prepfold.convert(model, target="no-resize"))
    assert not RESIZES & set(ops(legalized(model, noise(1, 3, 6, 7), input_shape="1x3x6x7").model))


def test_sizes_computed_from_a_dynamic_batch():
    net = Net()
    x = net.input(["n", 3, 7, 7])
    sizes = net.op("Concat", net.op("Slice", net.op("Shape", x), i64(0), i64(2)), i64(14, 14), axis=0)
    model = net.model(net.op("Resize", x, "", "", sizes, **CORNERS))
    assert not {"Shape", *RESIZES} & set(ops(legalized(model, noise(3, 3, 7, 7)).model))


def test_float16():
    model = resize_model([1, 3, 7, 9], scales=[1, 1, 2, 2], dtype="float16", **HALF_PIXEL)
    assert not RESIZES & set(ops(legalized(model, noise(1, 3, 7, 9).astype(np.float16), tolerance=2e-3).model))


def test_integers_are_picked_but_never_interpolated():
    x = np.random.default_rng(0).integers(0, 256, (1, 3, 7, 9), np.uint8)
    picked = legalized(resize_model(x.shape, scales=[1, 1, 2, 2], dtype="uint8", **REPEAT), x)
    assert not RESIZES & set(ops(picked.model))
    assert "interpolates uint8" in reasons(
        legalized(resize_model(x.shape, scales=[1, 1, 2, 2], dtype="uint8", **HALF_PIXEL), x)
    )


def test_between_quantizers_only_ties_may_move_and_by_one_step():
    net = Net()
    pair = np.array(0.03, np.float32), np.array(0, np.int8)
    x = net.op("DequantizeLinear", net.op("QuantizeLinear", net.input([1, 3, 16, 16]), *pair), *pair)
    model = net.model(net.op("QuantizeLinear", net.resize(x, 2), *pair))
    converted = prepfold.convert(model, target="no-resize").model
    assert not RESIZES & set(ops(converted))
    [want], [got] = (run(each, noise(1, 3, 16, 16)) for each in (model, converted))
    assert np.abs(want.astype(int) - got).max() <= 1
    assert (want != got).mean() < 1 / 16


def test_inside_functions_and_branches():
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13, "local" : 1]>
        g (float[1, 2, 6, 6] x, bool flag) => (float[1, 2, 12, 12] y) {
            scales = Constant <value = float[4] {1, 1, 2, 2}> ()
            y = If (flag) <
                then_branch = a () => (float[1, 2, 12, 12] t) { t = local.up <how = "linear"> (x, scales) },
                else_branch = b () => (float[1, 2, 12, 12] t) { t = Resize <mode = "cubic"> (x, , scales) }>
        }
        <domain: "local", opset_import: ["" : 13]>
        up <how> (image, factors) => (out) { out = Resize <mode: string = @how> (image, , factors) }""")
    assert len(prepfold.audit(model, target="no-resize").findings) == 2
    for flag in (True, False):
        result = legalized(model, noise(1, 2, 6, 6), np.array(flag))
        assert not RESIZES & set(ops(result.model))
        assert not result.model.functions
        assert not result.passes[-1].check.unverified


def test_a_large_resize_needs_no_dense_matrix():
    model = resize_model([1, 1, 40_000], scales=[1, 1, 4], **HALF_PIXEL)
    assert "ConvTranspose" in ops(legalized(model, noise(1, 1, 40_000)).model)


def test_an_approximation_is_opt_in_and_its_error_is_measured():
    model, x = resize_model([1, 32, 40, 40], scales=[1, 1, 2, 2], **CORNERS), noise(1, 32, 40, 40)
    assert all(report.check.tolerance for report in legalized(model, x, target="rk3588").passes)
    result = prepfold.convert(model, target="rk3588", allow_approximate=True)
    assert (ops(result.model), summaries(result)) == (["Resize"], ["approximated as linear, half_pixel"])
    assert 0.05 < result.passes[-1].check.max_error < 1
    assert_close(run(resize_model(x.shape, scales=[1, 1, 2, 2], **HALF_PIXEL), x), run(result.model, x))
