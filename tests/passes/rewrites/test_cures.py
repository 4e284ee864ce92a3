"""Every form of every cure, whether or not a target would choose it, against onnxruntime on the original."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import f32, i64, legalized, noise, ops, reasons, run

import prepfold
from models.net import Net
from prepfold.errors import Refusal
from prepfold.graph import Builder
from prepfold.graph.build import apply_edits
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto, to_proto
from prepfold.passes.job import Job
from prepfold.passes.pipeline import LOWERING

REWRITES = {step.name: step.run for step in LOWERING}

CASES = {}
RUNS_NEW_OPSETS = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 22)


def cases(name):
    def register(function):
        CASES[name] = function
        return function

    return register


def one_of(draw, *values):
    return draw(st.sampled_from(values))


def shape_of_rank(draw, least, most, longest=5):
    return draw(st.lists(st.integers(1, longest), min_size=least, max_size=most))


def some_axes(draw, rank):
    return draw(st.lists(st.integers(0, rank - 1), min_size=1, unique=True))


@cases("reductions")
def reduction(draw, net):
    shape = shape_of_rank(draw, 2, 5)
    op, x = one_of(draw, *REWRITES["reductions"].ops), net.input(shape)
    if op.startswith("Global"):
        assume(len(shape) > 2)
        return net.op(op, x)
    axes, keep = [axis - len(shape) * draw(st.booleans()) for axis in some_axes(draw, len(shape))], one_of(draw, 0, 1)
    if net.opset >= (13 if op == "ReduceSum" else 18):
        return net.op(op, x, i64(*axes), keepdims=keep)
    return net.op(op, x, axes=axes, keepdims=keep)


@cases("norms")
def norm(draw, net):
    shape = [one_of(draw, 1, 2), 6, *(n + 2 for n in shape_of_rank(draw, 1, 2))]
    x, op, epsilon = net.input(shape), one_of(draw, *REWRITES["norms"].ops), one_of(draw, 1e-5, 0.1)
    if op == "LpNormalization":
        return net.op(op, net.op("Relu", x), p=one_of(draw, 1, 2), axis=one_of(draw, 1, -1))
    if op == "InstanceNormalization":
        return net.op(op, x, net.random(6), net.random(6), epsilon=epsilon)
    net.opset = 21 if op == "GroupNormalization" else 17
    if op == "GroupNormalization":
        return net.op(op, x, net.random(6), net.random(6), num_groups=one_of(draw, 1, 2, 3), epsilon=epsilon)
    axis = one_of(draw, 1, 2, -1)
    return net.op(op, x, *[net.random(*shape[axis:]) for _ in range(one_of(draw, 1, 2))], axis=axis, epsilon=epsilon)


@cases("pointwise")
def pointwise(draw, net):
    net.opset = 18
    x, op = net.op("Mul", net.input([2, 3, 4, 5]), f32(one_of(draw, 1, 30))), one_of(draw, *REWRITES["pointwise"].ops)
    constant, positive = one_of(draw, f32(0.5), net.random(3, 1, 1)), net.op("Add", net.op("Abs", x), f32(0.1))
    pair = draw(st.permutations([x, one_of(draw, constant, net.op("Tanh", x))]))
    if op == "Where" and draw(st.booleans()):
        return net.op(op, net.random(3, 1, 5) > 0, *pair)
    if op == "Where":
        test = net.op(one_of(draw, "Greater", "LessOrEqual"), *draw(st.permutations([x, f32(0.5)])))
        return net.op(op, test, *draw(st.permutations([x, f32(0.5)])))
    if op == "Mul" or (op == "Add" and draw(st.booleans())):
        tensor = one_of(draw, x, net.op("GlobalAveragePool", x))
        return net.op(op, *draw(st.permutations([tensor, net.random(*one_of(draw, (4, 1), (5,), (1, 3, 4, 5)))])))
    if op == "Pow":
        power = one_of(draw, 1, 2, 3, 4, -1, -2, 0.5, 1.5, -0.5)
        return net.op(op, x if power in (1, 2, 3, 4) else positive, f32(power))
    operands = {"Div": [x, positive], "Sqrt": [positive], "Reciprocal": [positive], "PRelu": [x, constant]}
    settings = {"alpha": one_of(draw, 1.0, 0.3)} if op in ("Elu", "Selu", "Celu") else {}
    return net.op(op, *operands.get(op, pair if op in ("Min", "Max", "Add", "Sum", "Mean") else [x]), **settings)


@cases("windows")
def window(draw, net):
    op, kernel = one_of(draw, *REWRITES["windows"].ops), [one_of(draw, 1, 2, 4, 6, 9, 12, 13) for _ in "hw"]
    strides = [one_of(draw, 1, 2, 3, each) for each in kernel]
    pads = [draw(st.integers(0, each - 1)) for each in kernel * 2] if draw(st.booleans()) else [0] * 4
    dilations = [one_of(draw, 1, 2) for _ in "hw"] if op == "Conv" else [1, 1]
    x = net.input(
        [1, 2, *((k - 1) * d + 1 + one_of(draw, 0, 1, 7, 12) for k, d in zip(kernel, dilations, strict=True))]
    )
    settings = {"kernel_shape": kernel, "strides": strides, "pads": pads}
    if op == "Conv":
        group = one_of(draw, 1, 2)
        return net.op(
            op, x, net.random(4, 2 // group, *kernel), net.random(4), group=group, dilations=dilations, **settings
        )
    net.opset = 22  # Before it, ONNX and onnxruntime count the last windows of ceil_mode differently.
    settings |= {"count_include_pad": one_of(draw, 0, 1)} if op == "AveragePool" else {}
    return net.op(op, x, ceil_mode=one_of(draw, 0, 1), **settings)


@cases("line-convs")
def line_conv(draw, net):
    group, kernel = one_of(draw, 1, 2), one_of(draw, 1, 2, 5)
    x, settings = net.input([one_of(draw, 1, 2), 2, 13]), {"strides": [one_of(draw, 1, 3)], "group": group}
    padded = {"pads": [one_of(draw, 0, 2), one_of(draw, 0, 1)], "dilations": [one_of(draw, 1, 2)]}
    settings |= one_of(draw, padded, {"auto_pad": "SAME_LOWER"})
    return net.op("Conv", x, net.random(4, 2 // group, kernel), net.random(4), **settings)


@cases("blocks")
def block(draw, net):
    size = one_of(draw, 2, 3, 4, 6)
    x = net.input([one_of(draw, 1, 2), size**2 * one_of(draw, 1, 2), 3, 2])
    return net.op("DepthToSpace", x, blocksize=size, mode=one_of(draw, "DCR", "CRD"))


@cases("deconvolutions")
def deconvolution(draw, net):
    kernel, group = shape_of_rank(draw, 2, 2), one_of(draw, 1, 2)
    strides = one_of(draw, [2, 2], [3, 3], shape_of_rank(draw, 2, 2, 3))
    settings = {
        "dilations": [one_of(draw, 1, 1, 1, 2), 1],
        "pads": [one_of(draw, 0, 1) for _ in range(4)],
        "output_padding": [draw(st.integers(0, s - 1)) for s in strides],
    }
    weights = net.random(4, 3, *kernel), net.random(3 * group)
    return net.op("ConvTranspose", net.input([1, 4, 4, 5]), *weights, strides=strides, group=group, **settings)


@cases("picking")
def pick(draw, net):
    shape = [n + 2 for n in shape_of_rank(draw, 2, 4, 4)]
    x, op, axis = net.input(shape), one_of(draw, *REWRITES["picking"].ops), draw(st.integers(0, len(shape) - 1))
    if op == "Gather":
        return net.op(op, x, np.asarray(net.rng.integers(-3, 3, shape_of_rank(draw, 0, 2))), axis=axis)
    if op == "GatherElements":
        return net.op(op, x, net.rng.integers(0, 3, [2] * len(shape)), axis=axis)
    if op == "GatherND":
        return net.op(op, x, net.rng.integers(0, 3, (4, one_of(draw, 1, 2))))
    if op == "Pad":
        return net.op(op, x, net.rng.integers(0, 3, 2 * len(shape)), mode=one_of(draw, "reflect", "edge"))
    if op == "Tile":
        return net.op(op, x, net.rng.integers(1, 3, len(shape)))
    axes = some_axes(draw, len(shape))
    steps = [one_of(draw, 1, 2, 3, -1, -2) for _ in axes]
    return net.op(op, x, i64(*(1 if s > 0 else -1 for s in steps)), 99 * np.sign(steps), i64(*axes), i64(*steps))


@cases("scatter")
def scatter(draw, net):
    shape = [n + 1 for n in shape_of_rank(draw, 2, 4)]
    x, depth = net.input(shape), draw(st.integers(1, len(shape)))
    picks = [np.arange(draw(st.integers(0, n - 1)), n, one_of(draw, 1, 1, 2))[: draw(st.integers(1, n))] for n in shape]
    if draw(st.booleans()):
        picks[-1] = picks[-1][:: one_of(draw, 1, -1)]
        indices = np.broadcast_to(picks[-1], (*shape[:-1], len(picks[-1])))
        return net.op("ScatterElements", x, indices.copy(), net.input(indices.shape, "updates"), axis=-1)
    indices = np.stack(np.meshgrid(*picks[:depth], indexing="ij"), axis=-1)
    return net.op("ScatterND", x, indices, net.input([*indices.shape[:-1], *shape[depth:]], "updates"))


@cases("constant-grid")
def grid_sample(draw, net):
    net.opset = 16
    grid = net.rng.uniform(-1.3, 1.3, (1, 4, 6, 2))
    if draw(st.booleans()):
        grid = np.stack(np.meshgrid(np.sort(grid[0, 0, :, 0]), grid[0, :, 0, 1]), axis=-1)[None]
    settings = {"mode": one_of(draw, "bilinear", "nearest"), "padding_mode": one_of(draw, "zeros", "border")}
    return net.op("GridSample", net.input([1, 2, 5, 7]), grid.astype("f"), align_corners=one_of(draw, 0, 1), **settings)


@cases("einsum")
def einsum(draw, net):
    net.opset, lengths = 13, dict(zip("abcdef", shape_of_rank(draw, 6, 6, 3), strict=True))
    terms = [
        "".join(draw(st.permutations("abcdef"))[: draw(st.integers(1, 4))]) for _ in range(one_of(draw, 1, 2, 2, 3))
    ]
    wanted = "".join(draw(st.permutations(sorted(set("".join(terms)))))[: draw(st.integers(1, 4))])
    dots = "..." * draw(st.booleans())
    shapes = [[2] * bool(dots) + [lengths[each] for each in term] for term in terms]
    operands = [net.random(*s) if n and draw(st.booleans()) else net.input(s, f"x{n}") for n, s in enumerate(shapes)]
    equation = ",".join(dots + term for term in terms) + f"->{dots}{wanted}" * draw(st.booleans())
    return net.op("Einsum", *operands, equation=equation)


@cases("ranks")
def high_rank(draw, net):
    shape = shape_of_rank(draw, 5, 6, 3)
    x, axis = net.input(shape), draw(st.integers(-len(shape), len(shape) - 1))
    stretched = [n if draw(st.booleans()) else 1 for n in shape]
    match one_of(draw, "Sigmoid", "Mul", "Sub", "Concat", "Softmax", "Slice", "MatMul"):
        case "Sigmoid":
            return net.op("Sigmoid", x)
        case "Concat":
            return net.op("Concat", x, net.op("Neg", x), axis=axis)
        case "Softmax":
            return net.op("Softmax", x, axis=axis)
        case "Slice":
            return net.op("Slice", x, i64(-2), i64(9), i64(axis))
        case "MatMul":
            return net.op("MatMul", x, net.input([*stretched[:-2], shape[-1], 2], "other"))
        case op:
            return net.op(op, net.random(*stretched[1:]) if op == "Mul" else net.input(stretched, "other"), x)


@cases("split-transpose")
def transpose(draw, net):
    shape = shape_of_rank(draw, 2, 6, 4) if draw(st.booleans()) else shape_of_rank(draw, 4, 4, 9)
    return net.op("Transpose", net.input(shape), perm=draw(st.permutations(range(len(shape)))))


@cases("softmax")
def softmax(draw, net):
    shape = [1, *shape_of_rank(draw, 1, 3, longest=7)]
    x = net.op("Mul", net.input(shape), np.array(one_of(draw, 1, 30, 3000), "f"))
    return net.op("Softmax", x, axis=draw(st.integers(-len(shape), len(shape) - 1)))


@cases("cancel-transposes")
def moves(draw, net):
    x = net.input(shape := [1, 6, 4, 5])
    if not draw(st.integers(0, 3)):
        perm = one_of(draw, [0, 1, 3, 5, 2, 4], [0, 3, 5, 1, 2, 4])
        return net.op(
            "Reshape", net.op("Transpose", net.op("Reshape", x, i64(1, 6, 2, 2, 1, 5)), perm=perm), i64(1, 60, 2, 1)
        )
    if draw(st.booleans()):
        shuffled = net.op("Transpose", net.op("Reshape", x, i64(1, 2, 3, 4, 5)), perm=[0, 2, 1, 3, 4])
        return net.op("Reshape", shuffled, i64(*shape))
    perm = draw(st.permutations(range(4)))
    x = net.op("Transpose", x, perm=perm)
    for op in draw(st.lists(st.sampled_from(["Sigmoid", "Sub", "Softmax", "Clip"]), max_size=3)):
        operands = {"Sub": [net.random(shape[perm[3]]), x], "Clip": [x, "", np.array(0.5, "f")]}
        x = net.op(op, *operands.get(op, [x]), **({"axis": one_of(draw, 1, -1)} if op == "Softmax" else {}))
    return net.op("Transpose", x, perm=one_of(draw, np.argsort(perm).tolist(), [0, 2, 1, 3], [3, 0, 1, 2]))


def every_form(name, model):
    graph = infer(from_proto(model))
    node = graph.producers[graph.outputs[0]]
    try:
        drafts = list(REWRITES[name](Job()).drafts(graph, node))
    except Refusal:
        return
    for draft in drafts:
        try:
            summary = draft(b := Builder(graph, node.output))
        except Refusal:
            continue
        yield summary, to_proto(apply_edits(graph, {node: b}))


@pytest.mark.parametrize("name", CASES)
def test_every_form_gives_what_the_node_gave(name):
    cured = []

    @settings(max_examples=60)
    @given(st.data())
    def check(data):
        net = Net(data.draw(st.sampled_from([11, 13, 18])), seed=data.draw(st.integers(0, 9)))
        model = net.model(CASES[name](data.draw, net))
        assume(net.opset <= onnx.defs.onnx_opset_version() and (net.opset < 21 or RUNS_NEW_OPSETS))
        inputs = [
            noise(*(d.dim_value for d in each.type.tensor_type.shape.dim), seed=n) for n, each in enumerate(net.inputs)
        ]
        [expected], forms = run(model, *inputs), list(every_form(name, model))
        cured.append(bool(forms))
        for summary, form in forms:
            if model.graph.output[0].type.tensor_type.HasField("shape"):
                onnx.checker.check_model(form, full_check=True)
            [actual] = run(form, *inputs)
            assert actual.shape == expected.shape, summary
            assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max(), summary

    check()
    assert np.mean(cured) > 0.6


def lacking(tmp_path, ops):
    (path := tmp_path / "chip.toml").write_text(f'[rules.slow]\nops = "{ops}"\nstatus = "cpu"\nreason = "Slow."')
    return path


def test_cures_chain_down_to_what_the_chip_has(tmp_path):
    net = Net(13)
    model = net.model(net.op("InstanceNormalization", net.input([1, 4, 8, 8]), net.random(4), net.random(4)))
    target = lacking(tmp_path, "InstanceNormalization ReduceMean AveragePool Pow Sub")
    assert set(ops(legalized(model, noise(1, 4, 8, 8), target=target).model)) <= {
        "Conv",
        "Reshape",
        "Mul",
        "Add",
        "Sqrt",
        "Div",
    }


def test_a_cure_that_costs_more_than_the_cpu_is_refused(tmp_path):
    net = Net(13)
    model = net.model(net.op("ConvTranspose", net.input([1, 64, 40, 40]), net.random(64, 1, 1, 1), strides=[16, 15]))
    result = prepfold.convert(model, target=lacking(tmp_path, "ConvTranspose"))
    assert (ops(result.model), "costs too much" in reasons(result)) == (["ConvTranspose"], True)


def test_a_window_larger_than_the_map_becomes_a_global_pool():
    net = Net(17)
    window = {"kernel_shape": [320, 320], "strides": [320, 320], "ceil_mode": 1}
    model = net.model(net.op("AveragePool", net.input([1, 16, 7, 7]), **window))
    assert ops(legalized(model, noise(1, 16, 7, 7), target="rk3568").model) == ["GlobalAveragePool"]


def test_erf_is_approximated_only_on_request(tmp_path):
    net, x = Net(13), 3 * noise(1, 4, 8, 8)
    model, target = net.model(net.op("Erf", net.input([1, 4, 8, 8]))), lacking(tmp_path, "Erf")
    assert "--allow-approximate" in reasons(prepfold.convert(model, target=target))
    assert "Erf" not in ops(legalized(model, x, target=target, tolerance=4e-4, allow_approximate=True).model)


def test_what_stays_gets_advice(tmp_path):
    net = Net(13)
    model = net.model(net.op("Sign", net.conv(net.op("Erf", net.input([1, 4, 8, 8])), 4, 4)))
    findings = prepfold.audit(model, target=lacking(tmp_path, "Erf Sign")).findings
    assert ["--allow-approximate" in findings[0].advice, "--cut auto" in findings[1].advice] == [True, True]


def test_a_huge_kernel_is_not_cut_into_thousands_of_tiles():
    net = Net(13)
    model = net.model(net.op("Conv", net.input([1, 1, 120, 120]), net.random(1, 1, 120, 120)))
    assert [ops(form).count("Conv") for _, form in every_form("windows", model)] == [64, 16, 1, 1]
