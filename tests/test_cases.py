"""The cases of docs/cases.md."""

import json

import onnx
from support import assert_close, noise, run

from models import cases


def test_ss928s_four_bad_resizes_are_flagged_and_cured(cli):
    onnx.save(cases.upsamplers(), "model.onnx")
    audit = cli("audit", "model.onnx", "--target", "ss928-nnn", "--json")
    assert audit.exit_code == 1
    assert {each["node"]: (each["status"], each["fixable"]) for each in json.loads(audit.stdout)["findings"]} == {
        "bilinear_x2": ("wrong", True),
        "bilinear_x8": ("wrong", True),
        "nearest_x8": ("unsupported", True),
        "chain_3": ("unsupported", True),
    }
    assert cli("convert", "model.onnx", "-o", "out.onnx", "--target", "ss928-nnn", "--strict").exit_code == 0
    assert cli("audit", "out.onnx", "--target", "ss928-nnn").exit_code == 0
    converted, x = onnx.load("out.onnx"), noise(1, 1, 160, 320)
    assert_close(run(cases.upsamplers(), x), run(converted, x))
    assert {node.name for node in converted.graph.node if node.op_type == "Resize"} <= {"chain_1", "chain_2"}
