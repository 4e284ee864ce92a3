import graphs
import numpy as np
import pytest
from graphs import BOOL, FLOAT, LOOP_INPUTS, MAP, Part, several, stem
from onnx import helper
from support import assert_close, i64, legalized, noise, ops, reasons, run

import prepfold
from models.net import Net

PICTURE = np.abs(noise(1, 3, 32, 32))


@pytest.mark.parametrize("make", [graphs.refinement, graphs.counted_loop])
@pytest.mark.parametrize("target", ["rk3588", "horizon-x5"])
def test_a_loop_of_known_trips_is_unrolled(make, target):
    assert "Loop" not in ops(legalized(make(), PICTURE, target=target).model)


def test_a_loop_in_a_loop_that_branches_on_its_trip():
    (net, x), outer, inner, branches = stem(), Part("outer"), Part("inner"), {}
    for key, op in (("then_branch", "Tanh"), ("else_branch", "Sigmoid")):
        part = Part(key)
        branches[key] = part.graph({}, {part.op(op, "deep"): MAP})
    chosen = inner.op("If", inner.op("Equal", "turn", "trip"), **branches)
    names = {"turn": LOOP_INPUTS["trip"], "on": (BOOL, []), "deep": MAP}
    body = inner.graph(names, {inner.op("Identity", "on"): (BOOL, []), chosen: MAP})
    result = outer.op("Loop", np.array(2), "go", "state", body=body)
    body = outer.graph(LOOP_INPUTS | {"state": MAP}, {outer.op("Identity", "go"): (BOOL, []), result: MAP})
    model = net.model(net.op("Reshape", net.op("Loop", np.array(3), np.array(True), x, body=body), i64(*MAP[1])))
    left = ops(legalized(model, PICTURE, target="rk3588").model)
    assert (left.count("Tanh"), left.count("Sigmoid"), "Where" in left) == (2, 4, False)


@pytest.mark.parametrize(("into", "out"), [(0, 0), (1, 0), (1, 1)])
def test_a_scan_is_unrolled_along_its_axes(into, out):
    net, body, row = Net(17), Part("step"), (FLOAT, [2, 4])
    state = body.op("Tanh", body.op("Add", "state", "row"))
    graph = body.graph({"state": row, "row": row}, {state: row, body.op("Neg", state): row})
    ways = {"scan_input_axes": [1], "scan_input_directions": [into], "scan_output_directions": [out]}
    x = net.input((2, 3, 4))
    outputs = several(net, 2, "Scan", noise(2, 4), x, body=graph, num_scan_inputs=1, scan_output_axes=[-1], **ways)
    assert "Scan" not in ops(legalized(net.model(*outputs), noise(2, 3, 4), target="rk3588").model)


def test_a_list_that_a_loop_fills_becomes_a_concat():
    (net, x), body = stem(), Part("step")
    grown = body.op("SequenceInsert", "list", body.op("Mul", x, body.op("Cast", "trip", to=FLOAT)))
    graph = body.graph(LOOP_INPUTS, {body.op("Identity", "go"): (BOOL, [])})
    graph.input.append(helper.make_tensor_sequence_value_info("list", FLOAT, None))
    graph.output.append(helper.make_tensor_sequence_value_info(grown, FLOAT, None))
    filled = net.op("Loop", np.array(3), np.array(True), net.op("SequenceEmpty"), body=graph)
    model = net.model(net.op("Reshape", net.op("ConcatFromSequence", filled, axis=1), i64(1, 24, 16, 16)))
    assert not [op for op in ops(legalized(model, PICTURE, target="rk3588").model) if "Sequence" in op]


def test_past_the_limit_nothing_is_unrolled():
    result = prepfold.audit(graphs.refinement(trips=5000), target="rk3588")
    [loop] = [each for each in result.findings if each.op_type == "Loop"]
    assert (loop.status, loop.fixable) == ("unsupported", False)


def test_a_loop_on_data_stays_and_says_so():
    result = legalized(graphs.loop_on_data(), PICTURE, target="rk3588")
    assert "Loop" in ops(result.model)
    assert "depends on the data" in reasons(result)


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_both_branches_are_computed_and_one_is_chosen(level):
    assert "If" not in ops(legalized(graphs.gate(), level * np.ones_like(PICTURE), target="rk3588").model)


def test_a_nan_in_the_branch_that_is_not_taken_stays_there():
    model, dark = graphs.gate(then_op="Sqrt"), 0.1 * PICTURE
    assert np.isnan(run(model, 9 * PICTURE)[0]).any()
    for allowed in (False, True):
        converted = prepfold.convert(model, target="rk3588", allow_approximate=allowed).model
        assert "If" not in ops(converted)
        assert_close(run(model, dark), run(converted, dark))


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_a_ramp_takes_the_place_of_the_comparison_only_if_that_is_allowed(level):
    picture = level * np.ones_like(PICTURE)
    assert "Less" in ops(legalized(graphs.gate(), picture, target="rv1106").model)
    assert "Less" not in ops(legalized(graphs.gate(), picture, target="rv1106", allow_approximate=True).model)


def test_a_branch_that_its_condition_guards_is_not_run_regardless():
    net, guarded, other = Net(17), Part("guarded"), Part("other")
    x, index = net.input([4]), net.input([], "index", "int64")
    branches = {
        "then_branch": guarded.graph({}, {guarded.op("Gather", x, index): (FLOAT, [])}),
        "else_branch": other.graph({}, {other.op("ReduceMax", x, keepdims=0): (FLOAT, [])}),
    }
    model = net.model(net.op("If", net.op("Less", index, np.array(4)), **branches))
    assert "If" in ops(legalized(model, noise(4), np.array(9), target="rk3588").model)
