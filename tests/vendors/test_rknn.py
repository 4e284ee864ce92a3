"""Judged by Rockchip's real compiler. Nothing here runs on a board."""

import os
import subprocess
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from support import CORPUS, PINNED, quantized_chain, run, save_picture, thorough

import prepfold
from benchmarks import toolchains
from benchmarks.verdicts import rknn_rules
from models.net import Net
from prepfold.graph.inference import infer
from prepfold.graph.proto import from_proto

BUILDS = [("rk3588", "int8"), ("rk3568", "int8"), ("rv1106", "int8"), thorough("rk3588", "fp16")]


def compiled(models, python, chip, precision="int8"):
    results = toolchains.compiled([infer(from_proto(model)) for model in models], python, chip, precision)
    assert [result.error for result in results] == [None] * len(models)
    return results


def on_cpu(result):
    return Counter(layer.op_type for layer in result.layers if layer.device != "npu")


def between_convs(size, scale, mode="linear", coordinates="half_pixel", kernel=3):
    net = Net()
    x = net.op("Relu", net.conv(net.input([1, 3, size, size]), 3, 16))
    return net.model(net.conv(net.resize(x, scale, mode, coordinates), 16, 8, kernel))


@pytest.mark.parametrize(("chip", "precision"), BUILDS)
def test_depth_anything_keeps_every_resize_off_the_cpu(corpus, rknn_python, chip, precision):
    model = onnx.load(corpus / "models" / "depth_anything.onnx")
    # The cures of these have their own cost.
    others = [node.name for node in model.graph.node if node.op_type in ("Softmax", "LayerNormalization")]
    converted = prepfold.convert(model, target=chip, precision=precision, keep=others).model
    before, after = compiled([model, converted], rknn_python, chip, precision)
    assert (on_cpu(before)["Resize"], on_cpu(after)["Resize"]) == (4, 0)
    assert not on_cpu(after) - on_cpu(before)
    traffic = [sum(layer.traffic_kb for layer in each.layers) for each in (before, after)]
    print(f"{chip} {precision}: traffic {traffic[1] / traffic[0]:.2f}x")
    assert traffic[1] <= {"rk3588": 1.5, "rk3568": 2.0, "rv1106": 3.0}[chip] * traffic[0]


@pytest.mark.parametrize(("chip", "precision"), BUILDS)
def test_cubic_and_fractional_resizes_stay_on_the_npu(rknn_python, chip, precision):
    cases = [(32, 2, "cubic"), (32, 1.5, "cubic"), (40, 0.5, "cubic"), (100, 1.75, "cubic"), (24, 3, "cubic")]
    cases += [(32, 1.5, "linear"), (32, 50 / 32, "linear"), (32, 20 / 32, "linear"), (160, 1.25, "linear")]
    models = [prepfold.convert(between_convs(*case), target=chip, precision=precision).model for case in cases]
    assert [on_cpu(each) for each in compiled(models, rknn_python, chip, precision)] == [{}] * len(cases)


@pytest.mark.parametrize("name", ["nanodet_m_320", "segformer", "yunet_s_320_320", "upernet"])
def test_resizes_that_are_fine_are_kept(corpus, name):
    def resizes(model):
        return [(node.name, node.input[0], node.attribute) for node in model.graph.node if node.op_type == "Resize"]

    model = onnx.load(corpus / "models" / f"{name}.onnx")
    assert resizes(prepfold.convert(model, target="rk3588", **PINNED.get(name, {})).model) == resizes(model)


@pytest.mark.parametrize(
    ("scale", "coordinates", "lowerings"),
    [
        (2, "align_corners", ["ramp", "gather", "banded", "matmul", "dense-conv"]),
        (2, "half_pixel", ["conv-transpose", "depth-to-space"]),
        (1.75, "align_corners", ["gather", "banded", "dense-conv"]),
        (0.5, "half_pixel", ["pool", "strided-conv"]),
    ],
)
def test_a_lowering_costs_at_most_2_db_in_the_int8_simulator(rknn_python, scale, coordinates, lowerings):
    model = between_convs(64, scale, coordinates=coordinates)
    variants = {name: prepfold.convert(model, target="rk3588", lowering=name).model for name in lowerings}
    variants |= {chip: prepfold.convert(model, target=chip).model for chip in ("rk3588", "rk3568", "rv1106")}
    rng = np.random.default_rng(0)
    smooth = cv2.resize(rng.normal(size=(12, 12, 3)), (64, 64), interpolation=cv2.INTER_CUBIC).transpose(2, 0, 1)
    sample = (smooth + 0.2 * rng.normal(size=smooth.shape))[None].astype(np.float32)
    [exact], feeds = run(model, sample), [{"image": sample}]

    def decibels(variant):
        [outputs] = toolchains.simulated(infer(from_proto(variant)), rknn_python, "rk3588", feeds, feeds)
        [simulated] = outputs.values()
        return 20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(simulated - exact))

    untouched = decibels(model)
    losses = {name: round(float(untouched - decibels(each)), 2) for name, each in variants.items()}
    print(f"x{scale} {coordinates}: untouched {untouched:.1f} dB, losses {losses}")
    assert max(losses.values()) <= 2


@pytest.mark.parametrize("chip", ["rk3588", thorough("rk3568")])
def test_the_resize_rules_agree_with_the_compiler(rknn_python, chip):
    cases = rknn_rules.draw("resize", 200, seed=2026)
    real = rknn_rules.measure(cases, chip, "int8", rknn_python)
    agreed = sum(rknn_rules.predict(case, chip, "int8") == place for case, place in zip(cases, real, strict=True))
    print(f"{chip}: {agreed} of 200 agree; {Counter(real)}")
    assert agreed >= 196


@pytest.mark.parametrize("name", CORPUS)
def test_every_real_model_compiles_with_no_resize_or_slice_on_the_cpu(corpus, rknn_python, name):
    model = corpus / "models" / f"{name}.onnx"
    result = prepfold.convert(model, target="rk3588", toolchain=rknn_python, **PINNED.get(name, {}))
    compilation = result.targets[0].compiler
    assert compilation.built
    assert not {"Resize", "Slice"} & set(on_cpu(compilation))


def test_yolox_needs_no_more_cycles_than_after_onnxslim(corpus, rknn_python):
    path = corpus / "models" / "yolox_nano.onnx"
    models = [prepfold.convert(path, target="rk3588").model, pytest.importorskip("onnxslim").slim(onnx.load(path))]
    ours, theirs = (sum(layer.cycles for layer in each.layers) for each in compiled(models, rknn_python, "rk3588"))
    print(f"yolox_nano: {ours:,} cycles, and {theirs:,} after onnxslim")
    assert ours <= theirs


@pytest.mark.parametrize("name", ["FastestDet", "retinaface_640x640_opt", "mnv3_detection_opt"])
def test_the_audit_foresees_the_compilers_crashes(corpus, rknn_python, name):
    model = corpus / "models" / f"{name}.onnx"
    audit = prepfold.audit(model, target="rk3588", toolchain=rknn_python, **PINNED.get(name, {}))
    assert not audit.targets[0].compiler.built
    assert any(each.status == "unsupported" and each.fixable for each in audit.findings)


def test_the_compilers_placement_stands_beside_ours(rknn_python):
    audit = prepfold.audit(between_convs(32, 1.5), target="rk3588", toolchain=rknn_python)
    [layer] = [each for each in audit.targets[0].compiler.layers if each.device == "cpu"]
    assert (layer.node, layer.expected) == ("resize_2", "cpu")


def test_the_compiler_has_a_time_limit(rknn_python):
    audit = prepfold.audit(between_convs(32, 2), target="rk3588", toolchain=rknn_python, timeout=0.01)
    assert "did not finish" in audit.targets[0].compiler.error
    assert not audit.passed


@pytest.mark.parametrize(
    ("chip", "precision"), [*BUILDS, ("rk3568", "fp16"), ("rk3562", "int8"), ("rk3576", "fp16"), ("rv1126b", "int8")]
)
def test_native_sizes_are_the_compilers(rknn_python, tmp_path, chip, precision):
    net = Net()
    shapes = [(1, 3, 10, width) for width in (16, 20, 127, 130, 255)] + [
        (1, 1, 9, 21),
        (1, 4, 8, 35),
        (1, 10, 8, 6),
        (1, 21, 4, 9),
    ]
    model = net.model(*(net.conv(net.input(shape, f"x{n}"), shape[1], 4) for n, shape in enumerate(shapes)))
    ours = {}
    for number, shape in enumerate(shapes):
        np.save(tmp_path / "in.npy", np.zeros(shape, np.float32))
        options = {"target": chip, "precision": precision, "input": f"x{number}", "attributes": "scale=1"}
        ours[f"x{number}"] = prepfold.pack(model, tmp_path / "in.npy", **options).size
    assert ours == compiled([model], rknn_python, chip, precision)[0].input_bytes


@pytest.mark.parametrize("precision", ["int8", thorough("fp16")])
def test_the_generated_script_is_as_good_as_a_hand_written_config(corpus, rknn_python, cli, precision):
    data = pytest.importorskip("skimage.data")
    Path("photos").mkdir()
    for name in ("astronaut", "chelsea", "coffee"):
        cv2.imwrite(f"photos/{name}.png", cv2.resize(getattr(data, name)(), (320, 320))[..., ::-1])
    original, said = corpus / "models" / "nanodet_m_320.onnx", CORPUS["nanodet_m_320"]
    prepfold.convert(original, "ours.onnx", **said, source_format="rgb", target="rk3588", precision=precision)
    prepfold.pack("ours.onnx", "photos", "calibration")
    Path("photos.txt").write_text("".join(f"{path}\n" for path in sorted(Path("photos").iterdir())))
    by_hand = f"""from rknn.api import RKNN
rknn = RKNN()
rknn.config(mean_values=[{list(said["mean"])}], std_values=[{list(said["std"])}],
            quant_img_RGB2BGR=True, target_platform="rk3588")
rknn.load_onnx({str(original)!r})
rknn.build(do_quantization={precision == "int8"}, dataset="photos.txt")
"""
    bgr = cv2.imread("photos/astronaut.png")
    exact = run(onnx.load(original), ((bgr - said["mean"]) / said["std"]).transpose(2, 0, 1)[None].astype(np.float32))
    errors = []
    for script, frame in ((Path("ours.rknn.py").read_text(), bgr[..., ::-1]), (by_hand, bgr)):
        np.save("frame.npy", frame[None])
        simulate = "import numpy as np\nrknn.init_runtime()\nnp.savez('out', *rknn.inference([np.load('frame.npy')]))"
        Path("script.py").write_text(script + simulate)
        subprocess.run(
            [rknn_python, "script.py"], check=True, capture_output=True, env={**os.environ, "TMPDIR": str(Path.cwd())}
        )
        got, want = (
            np.concatenate([each.ravel() for each in outputs]) for outputs in (np.load("out.npz").values(), exact)
        )
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    print(f"nanodet {precision}: relative error {errors[0]:.4f} generated, {errors[1]:.4f} hand-written")
    assert Path("ours.rknn").stat().st_size > 500_000
    assert errors[0] <= 1.1 * errors[1]


@pytest.mark.parametrize("kind", ["quantized", "two inputs"])
def test_the_script_builds_with_what_pack_wrote(rknn_python, tmp_path, kind):
    net = Net()
    pair = net.model(net.op("Add", *(net.conv(net.input([1, 3, 16, 16], name), 3, 8) for name in "ab")))
    model, said = (quantized_chain("Relu"), {}) if kind == "quantized" else (pair, {"input": ["a", "b"]})
    prepfold.convert(model, tmp_path / "m.onnx", target="rk3588", preset="imagenet", **said)
    (tmp_path / "photos").mkdir()
    save_picture(tmp_path / "photos" / "a.png", 16, 16)
    prepfold.pack(tmp_path / "m.onnx", tmp_path / "photos", tmp_path / "calibration")
    subprocess.run([rknn_python, tmp_path / "m.rknn.py"], check=True, capture_output=True, timeout=120)
    assert (tmp_path / "m.rknn").stat().st_size
