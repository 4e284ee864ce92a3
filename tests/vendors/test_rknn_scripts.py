import json

import numpy as np
import onnxruntime as ort
import pytest
from stages import described, small_model

import prepfold
from models.net import Net
from prepfold.targets.files import Chip
from prepfold.vendors.rknn.settings import write
from prepfold.vendors.spec import ModelSpec, Port

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
RGB = f"rknn.config(mean_values=[{MEAN}], std_values=[{STD}], target_platform=sys.argv[1])"
BGR = f"rknn.config(mean_values=[{MEAN[::-1]}], std_values=[{STD[::-1]}], quant_img_RGB2BGR=True)"


@pytest.fixture
def script(tmp_path):
    def saved(text):
        (tmp_path / "build.py").write_text(text)
        return tmp_path / "build.py"

    return saved


def run(model, x):
    return ort.InferenceSession(model.SerializeToString()).run(None, {"image": x})[0]


@pytest.mark.parametrize(
    ("text", "flags", "swapped", "mean", "std"),
    [
        (RGB, {}, False, MEAN, STD),
        (RGB, {"source_format": "bgr"}, True, MEAN, STD),
        (BGR, {}, False, MEAN[::-1], STD[::-1]),
        (BGR, {"source_format": "rgb"}, True, MEAN[::-1], STD[::-1]),
        ("rknn.config(quant_img_RGB2BGR=[True])", {"source_format": "rgb"}, True, 0, 1),
        ('rknn.config(channel_mean_value="104 117 123 58", reorder_channel="2 1 0")', {}, True, [104, 117, 123], 58),
        ('rknn.config(channel_mean_value="1 2 3 4", reorder_channel="0 1 2")', {}, False, [1, 2, 3], 4),
        ("rknn.config(mean_values=[[1, 2, 3]], reorder_channel='2 1 0')", {}, True, [1, 2, 3], 1),
    ],
)
def test_the_converted_model_computes_what_the_script_says(script, text, flags, swapped, mean, std):
    model, frame = small_model(), np.random.default_rng(0).integers(0, 256, (1, 24, 32, 3), np.uint8)
    pixels = ((frame[..., ::-1] if swapped else frame) - np.array(mean, float)) / std
    expected = run(model, pixels.transpose(0, 3, 1, 2).astype(np.float32))
    converted = prepfold.convert(model, from_file=script(text), **flags).model
    np.testing.assert_allclose(run(converted, frame), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("text", "color"), [(RGB, "rgb"), (BGR, "bgr")])
@pytest.mark.parametrize("source", ["nv12", "i420", "gray", "bgra", "rgba"])
def test_the_camera_does_not_change_the_models_order(script, text, color, source):
    d = described(small_model(), from_file=script(text), source_format=source, yuv="bt601-full")
    assert (d.source_format, d.model_color) == (source, color)


@pytest.mark.parametrize(
    "text",
    [
        "rknn.config(mean_values=[[255 * 0.4, 255 * 0.2, 2**3 - -1]], std_values=[[255 / 5] * 3])",
        "M, S = (0.4, 0.2, 9 / 255), 51\nrknn.config([[m * 255 for m in M]], [3 * [S]])",
        "M: list = [9, 51, 102]\nr.config (mean_values=[M[::-1]], std_values=[(np.array([.2] * 3) * 255).tolist()])",
        "C = dict(mean_values=[[102, 51, 9]], target_platform=a.b)\nrknn.config(std_values=[[51] * 3], **C)",
        "label.config(text='a')\nrknn.config(**{'mean_values': [[102, 51] + [9]], 'std_values': [[51, 51, 51]]})",
    ],
)
def test_arithmetic_on_literals_is_worked_out(script, text):
    d = described(small_model(), from_file=script(text))
    assert (d.mean, d.std) == (pytest.approx([102, 51, 9]), pytest.approx([51] * 3))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("rknn.config(mean_values=open('ran', 'w'))", "open"),
        ("rknn.config(mean_values=args.mean)", "args.mean"),
        ("M = [1, 2, 3]\nif a: M = [3, 2, 1]\nrknn.config(mean_values=[M])", "`M`"),
        ("M = [1, 2, 3]\nM.reverse()\nrknn.config(mean_values=[M])", "`M`"),
        ("M = [1, 2, 3]\nM[0] = 5\nrknn.config(mean_values=[M])", "`M`"),
        ("M = [1, 2, 3]\ndef f(M): rknn.config(mean_values=[M])", "`M`"),
        ("M = M\nrknn.config(mean_values=[M])", "mean_values"),
        ("C = {}\nC['mean_values'] = [[1, 2, 3]]\nrknn.config(**C)", "line 2: `C`"),
        ("M = np.array([.4, .5, .6])\nm = M\nm *= 255\nrknn.config([M.tolist()])", "line 2: `M`"),
        ("def fill(c): c['std_values'] = [[2]]\nC = {}\nfill(C)\nrknn.config(**C)", "line 3: `C`"),
        ("class A:\n  M = [1, 2, 3]\n  def f(): A.M[0] = 5\n  rknn.config([M])", "line 2: `M`"),
        ("class A:\n  def config(self, **k): pass\nA().config(mean_values=[[1, 2, 3]])", "line 2"),
        ("INPUT_FORMATS = ['rgb']\nINPUT_FORMATS = ['bgr']\nrknn.config()", "line 2: `INPUT_FORMATS`"),
        ("rknn.config(\n  mean_value=[[1, 2, 3]])", "mean_value on line 2"),
        ('{"config": {"target_platform": "rk3588", "mean_values": [[1, 2, 3]]}}', "top level"),
        ('{"target_platform": "rk3588", "mean": [1, 2, 3]}', "know mean"),
        ("rknn.config(mean_values=[[0] * 9999] * 9999)", "too large"),
        ("rknn.config(mean_values=[[9**9**9]])", "mean_values"),
        ("rknn.config(mean_values=[[1, 2, 3]])\nrknn.config(mean_values=[[3, 2, 1]])", "lines 1 and 2"),
        ("rknn.config(inputs_yuv_fmt=['nv12'])", "inputs_yuv_fmt"),
    ],
)
def test_what_only_running_would_show_is_refused_and_unknown(script, tmp_path, monkeypatch, text, named):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(prepfold.InputError) as error:
        prepfold.convert(small_model(), from_file=script(text))
    [found] = prepfold.audit(small_model(), target="rk3588", from_file=script(text)).findings
    assert (named in str(error.value), found.status, (tmp_path / "ran").exists()) == (True, "unknown", False)


def test_the_fields_of_settings_are_read_back_from_json(script):
    fields = prepfold.settings(vendor="rknn", preset="imagenet").to_json()
    d = described(small_model(), from_file=script(json.dumps(fields)))
    assert (d.mean, d.std) == (pytest.approx(MEAN), pytest.approx(STD))


def test_too_many_means_are_not_cut_short(script):
    with pytest.raises(prepfold.InputError, match="mean of 4 values"):
        prepfold.convert(small_model(), from_file=script("rknn.config(mean_values=[[1, 2, 3, 4]])"))


def test_an_input_that_is_no_image_is_left_alone(script):
    net = Net()
    y = net.op("Relu", net.input([1, 3, 8, 8], "image"))
    net.input([1, 16, 4, 4], "state")
    file = script("rknn.config(mean_values=[[1, 2, 3], [0] * 16], std_values=[[2] * 3, [1] * 16])")
    assert prepfold.convert(net.model(y), from_file=file).inputs == {
        "image": "uint8 [1, 8, 8, 3]",
        "state": "float32 [1, 16, 4, 4]",
    }


def test_frames_in_the_other_order_are_wrong_since_the_runtime_swaps_nothing(script):
    [found] = prepfold.audit(small_model(), target="rk3588", from_file=script(BGR), source_format="rgb").findings
    assert (found.rule, found.status) == ("colours", "wrong")


@pytest.mark.parametrize("options", [{}, {"wide_nodes": ("conv",), "workarounds": {"disable_rules": ("fuse",)}}])
def test_the_scripts_that_prepfold_writes_are_read(script, options):
    stage = described(small_model(), from_file=script(BGR))
    order = ModelSpec((Port("image", (1, 3, 24, 32), stage),), Chip(chip="rk3588", precision="int8"), **options)
    text = write(order).text
    assert ("hybrid_quantization_step2" in text) == bool(options)
    d = described(small_model(), from_file=script(text))
    assert (d.model_color, d.mean, d.std) == ("bgr", pytest.approx(MEAN[::-1]), pytest.approx(STD[::-1]))
