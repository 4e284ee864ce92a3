import onnx
from support import f32, i64, quantized_chain

import prepfold
from models.net import Net

TARGETS = [
    *("rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1103", "rv1106", "rv1126b"),
    *("horizon-x3", "horizon-j5", "horizon-x5", "horizon-s100"),
    *("ascend310", "ascend310b", "ascend310p", "ss928-nnn", "ss928-svp", "tnn", "no-resize"),
]


def rules(model, **options):
    return {each.rule: each for each in prepfold.audit(model, **options).findings}


def test_a_plain_model_raises_no_alarm():
    net = Net(11)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 1], "dilations": [1, 1]}
    x = net.op("Relu", net.op("Conv", net.input([1, 3, 32, 32]), net.random(8, 3, 3, 3), **window))
    sizes = net.op("Concat", net.op("Slice", net.op("Shape", x), i64(0), i64(2)), i64(64, 64), axis=0)
    attrs = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = net.model(
        net.op("Mul", net.op("Resize", x, f32(), f32(), sizes, **attrs), net.op("Neg", net.op("Erf", f32(1))))
    )
    audit = prepfold.audit(model, target=[name for name in TARGETS if name != "no-resize"])
    assert audit.passed
    assert {each.target for each in audit.findings} == {"horizon-s100", "ss928-nnn"}


def test_the_model_and_its_inputs_are_judged_too():
    net = Net(20)
    x = net.op("Cast", net.input(["n", 3, 127, 127], dtype="uint8"), to=onnx.TensorProto.FLOAT)
    model = net.model(net.op("Conv", net.op("Div", x, f32(255)), net.random(4, 3, 3, 3)))
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    found = rules(model, target="rk3588", precision="fp16")
    assert {rule: each.fixable for rule, each in found.items() if each.op_type in ("Model", "Input")} == {
        "opset": True,
        "dynamic-input": False,
        "input-type": True,
        "row-alignment": False,
        "normalized-in-graph": True,
    }
    assert "padded to 128: at --precision fp16, a frame is 97,536 bytes, not 96,774" in found["row-alignment"].reason
    assert rules(model, target="ascend310")["domains"].fixable
    model.ir_version = 10
    assert rules(model, target="horizon-x3")["ir-version"].fixable
    assert "dynamic-input" not in rules(model, target="rk3588", input_shape="1,3,127,127")


def test_a_model_that_onnxruntime_cannot_load_is_audited():
    net = Net()
    x = net.op("Mystery", net.resize(net.input([1, 8, 16, 16]), 2, "cubic"), domain="acme")
    assert [(f.op_type, f.status) for f in prepfold.audit(net.model(x), target="rk3588").findings] == [
        ("Resize", "unsupported"),
        ("Mystery", "unknown"),
    ]


def test_a_quantized_model_gets_one_finding_and_its_ops_are_judged():
    model = quantized_chain("Relu", "Acos", "Relu")
    for target in ("rk3588", "horizon-j5"):
        findings = [each for each in prepfold.audit(model, target=target).findings if "Linear" in each.op_type]
        assert [each.reason.startswith("The model is already quantized, by 8 ") for each in findings] == [True]
    assert {rule: each.op_type for rule, each in rules(model, target="rk3588").items()} == {
        "cpu": "Acos",
        "quantized": "QuantizeLinear",
    }
    assert "do_quantization=False" in prepfold.convert(model, target="rk3588").settings.text
