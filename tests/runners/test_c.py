"""The header and the tail in C, judged by gcc and onnxruntime."""

import json
import random
import sys
from pathlib import Path

import detectors
import onnx
import pytest
from compiled import GCC, HOSTILE, WARNINGS, assert_tail_matches, printed
from support import ROOT, noise

import prepfold
from models.net import Net
from prepfold.options.choices import FITS
from prepfold.preprocess.geometry import Fit

pytestmark = pytest.mark.usefixtures("cli")


@pytest.fixture
def generator():
    pytest.importorskip("emx_onnx_cgen", reason="emx-onnx-cgen is not installed: pip install '.[c]'")


def small(height=20, width=30):
    net = Net()
    return net.model(net.conv(net.input([1, 3, height, width]), 3, 4, name="y"))


def old_split():
    net, x = detectors.trunk(11)
    net.nodes.append(onnx.helper.make_node("Split", [x], ["a", "b"], axis=1, split=[2, 6]))
    return net.model(net.op("Exp", "a"), net.op("Softmax", "b", axis=1))


def large_constant():
    net, x = detectors.trunk()
    return net.model(net.op("Add", x, noise(16, 8, 16, 16)))


HEADS = ["distribution_head", "best_of_head", "argmax_head", "rescaled_by_an_input", "anchor_head"]


@pytest.mark.parametrize("make", [*(getattr(detectors, name) for name in HEADS), old_split, large_constant])
@pytest.mark.slow
def test_a_tail_computes_what_onnxruntime_does(generator, make):
    result = prepfold.convert(make(), "net.onnx", cut="features", runner="c")
    assert result.runners == ("net.h", "net.tail.c")
    assert_tail_matches(result, "net_tail")


@pytest.mark.slow
def test_names_stay_text_and_two_models_link(generator):
    stems = ['9 "*\\??-\n模型', '9 "*\\??-\n网络']
    results = [
        prepfold.convert(detectors.with_names(HOSTILE), f"{s}.onnx", cut=[HOSTILE[0]], runner="c") for s in stems
    ]
    headers, sources = zip(*(each.runners for each in results), strict=True)
    assert all(Path(path).read_bytes().isascii() for path in (*headers, *sources))
    first, second = (Path(each).read_text().split("\nint ")[-1].split("_tail(")[0] for each in headers)
    macros = ["INPUT0", "OUTPUT0", *(f"RESULT{n}" for n in range(8))]
    statements = "".join(f'printf("%s|", {first.upper()}_{each}_NAME);' for each in macros)
    statements += f"if ({first}_tail == {second}_tail) return 1;"
    assert printed(headers, statements, *sources).split("|")[:-1] == [HOSTILE[-1], *HOSTILE[:-1], HOSTILE[0]]
    assert_tail_matches(results[0], f"{first}_tail")


def test_the_header_sizes_the_tails_buffers_for_cpp_too(generator):
    prepfold.convert(detectors.rescaled_by_an_input(), "net.onnx", cut="features", runner="c")
    statements = """
        static float in[NET_OUTPUT0_ELEMENTS], out[NET_RESULT0_ELEMENTS];
        long long side[NET_SIDE_INPUT0_ELEMENTS] = {3};
        const void *inputs[NET_OUTPUT_COUNT + NET_SIDE_INPUT_COUNT] = {in, side};
        void *results[NET_RESULT_COUNT] = {out};
        int shape[NET_RESULT0_RANK] = NET_RESULT0_SHAPE, failed = net_tail(inputs, results);
        printf("%d %d %d %s %d", failed, shape[1], shape[2], NET_SIDE_INPUT0_DTYPE, 3 < out[0] && out[0] < 9);"""
    assert printed(["net.h"], statements, "net.tail.c", compiler=[*GCC, "-fsanitize=address"]) == "0 7 256 int64 1"
    assert printed(["net.h"], statements, "-xc", "net.tail.c", compiler=["gcc", "-xc++"]) == "0 7 256 int64 1"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"target": "rk3588", "model_color": "bgr"}, "bgr uint8 30 20 3 90 1 1800"),
        ({"target": "rk3588"}, "rgb float32 30 20 4 120 2400 7200"),
        ({"source_format": "bgra", "source_layout": "nhwc", "source_dtype": "uint8"}, "bgra uint8 30 20 4 120 1 2400"),
        (
            {"source_format": "nv12", "yuv": "bt601-full", "source_size": "64x48", "fit": "stretch"},
            "nv12 uint8 64 48 1 64 1 4608",
        ),
    ],
)
def test_the_header_describes_the_buffer(options, expected):
    assert prepfold.convert(small(), "net.onnx", runner="c", **options).runners == ("net.h",)
    names = ["FORMAT", "DTYPE", "WIDTH", "HEIGHT", "PIXEL_STRIDE", "ROW_STRIDE", "CHANNEL_STRIDE", "BYTES"]
    values = ", ".join(f"NET_INPUT0_{name}" for name in names)
    assert printed(["net.h"], f'printf("%s %s %d %d %d %d %d %d", {values});') == expected
    assert ("NATIVE_ROW_PIXELS 32\n" in Path("net.h").read_text()) == ("model_color" in options)


@pytest.mark.parametrize(("width", "row"), [(30, 32), (64, 64), (66, 96)])
def test_s100_takes_nv12_as_two_inputs_with_padded_rows(width, row):
    net = Net()
    image, gain = net.input([1, 3, 20, width], "image"), net.input([1], "gain")
    model = net.model(net.op("Mul", net.conv(image, 3, 4), gain))
    prepfold.convert(model, "net.onnx", target="horizon-s100", runner="c", source_format="nv12", yuv="bt601-full")
    names = ["NAME", "DTYPE", "HEIGHT", "WIDTH", "CHANNELS", "PIXEL_STRIDE", "ROW_STRIDE", "BYTES"]
    planes = (", ".join(f"NET_INPUT{n}_{name}" for name in names) for n in (0, 1))
    statements = "".join(f'printf("%s %s %d %d %d %d %d %d|", {each});' for each in planes)
    statements += 'printf("%s %d %d", NET_INPUT2_NAME, NET_INPUT_COUNT, net_input0_fit(9, 9).width);'
    assert printed(["net.h"], statements).split("|") == [
        f"image_y uint8 20 {width} 1 1 {row} {20 * row}",
        f"image_uv uint8 10 {width // 2} 2 2 {row} {10 * row}",
        f"gain 3 {width}",
    ]
    assert "CHROMA_OFFSET" not in Path("net.h").read_text()


@pytest.mark.parametrize("options", [{"target": "horizon-x5"}, {"preprocess": "insert"}, {"yuv": "bt709-full"}])
def test_other_nv12_frames_stay_whole(options):
    options = {"target": "horizon-s100", "yuv": "bt601-full", **options}
    prepfold.convert(small(), "net.onnx", runner="c", source_format="nv12", **options)
    assert printed(["net.h"], 'printf("%d %d", NET_INPUT_COUNT, NET_INPUT0_CHROMA_OFFSET);') == "1 600"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fit": "stretch"}, "30 20 0 0"),
        ({"fit": "letterbox"}, "30 13 0 3"),
        ({"fit": "letterbox", "anchor": "top-left"}, "30 13 0 0"),
        ({"fit": "letterbox", "source_size": "101x43"}, "30 13 0 3"),
        ({"fit": "cover"}, "47 20 -8 0"),
        ({"fit": "crop"}, "101 43 -35 -11"),
        ({"resize": 31}, "72 31 -21 -5"),
        ({"resize": 31, "rounding": "nearest"}, "73 31 -21 -5"),
        ({"fit": "cover", "rounding": "down"}, "46 20 -8 0"),
        ({"resize": "37x25", "centering": "even"}, "37 25 -4 -2"),
    ],
)
def test_the_header_places_a_picture(options, expected):
    prepfold.convert(small(), "net.onnx", runner="c", preset="unit", **options)
    statements = 'prepfold_fit f = net_input0_fit(101, 43); printf("%d %d %d %d", f.width, f.height, f.x, f.y);'
    assert printed(["net.h"], statements) == expected


@pytest.mark.parametrize("compiler", [GCC, ["gcc", "-xc++", *WARNINGS]])
def test_c_places_any_picture_as_python_does(compiler):
    draw, rows, expected = random.Random(0), [], []

    def pair():
        most = draw.choice([8, 64, 4000])  # Small sides make ties.
        return draw.randint(1, most), draw.randint(1, most)

    for _ in range(3000):
        mode, rounding = draw.choice(FITS), draw.choice(["down", "nearest", "up"])
        side, resized = draw.choice([(0, None), (0, None), (pair()[0], None), (0, pair())])
        centering, anchor = draw.choice(["down", "even"]), draw.choice([None, None, (draw.randint(-9, 9), 0)])
        size, room = pair(), pair()
        position = "ANCHOR" if anchor else f"CENTRE_{centering}"
        rule = [f"PREPFOLD_FIT_{mode}", f"PREPFOLD_ROUND_{rounding}", side, *(resized or (0, 0))]
        rule += [f"PREPFOLD_{position}", *(anchor or (0, 0))]
        rows.append("{{%s}, %d, %d, %d, %d}" % (", ".join(map(str, rule)).upper(), *size, *room))  # noqa: UP031
        scaled, corner = Fit(mode, side or resized, rounding, centering, anchor).placement(size, room)
        expected.append([*scaled, *corner, scaled[0] / size[0], scaled[1] / size[1]])
    statements = f"""
        static const struct {{ prepfold_fit_rule rule; int w, h, columns, rows; }} c[] = {{{", ".join(rows)}}};
        for (int n = 0; n < {len(rows)}; n++) {{
            prepfold_fit f = prepfold_place(c[n].rule, c[n].w, c[n].h, c[n].columns, c[n].rows);
            printf("%d %d %d %d %.17g %.17g\\n", f.width, f.height, f.x, f.y, f.scale_x, f.scale_y);
        }}"""
    shown = printed([ROOT / "prepfold/runners/library/fit.h"], statements, compiler=[*compiler, "-pedantic"])
    assert [list(map(float, line.split())) for line in shown.splitlines()] == expected


def behind_features(op, *operands, **attrs):
    net, x = detectors.trunk()
    return net.model(net.op(op, x, *operands, name="culprit", **attrs))


def foreign_op():
    model = behind_features("Mine", domain="example")
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [1, 8, 16, 16]))
    return model


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (detectors.suppression_head(), "because of the NonMaxSuppression at"),
        (behind_features("NonZero"), "because of the NonZero at 'culprit': the shape"),
        (behind_features("Cast", to=onnx.TensorProto.FLOAT16), "Cast at 'culprit': C99 has no float16"),
        (foreign_op(), "example.Mine at 'culprit': emx-onnx-cgen says"),
    ],
)
def test_a_tail_that_cannot_be_generated_is_refused_by_op(generator, model, said):
    with pytest.raises(prepfold.InputError, match=said):
        prepfold.convert(model, "net.onnx", cut="features", runner="c")
    assert not list(Path().iterdir())


def test_only_a_tail_needs_the_generator(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "emx_onnx_cgen.compiler", None)
    onnx.save(detectors.joined_output(), "model.onnx")
    words = ["convert", "model.onnx", "-o", "net.onnx", "--runner", "c", "--json"]
    assert "pip install emx-onnx-cgen" in json.loads(cli(*words, "--cut", "features").stdout)["error"]
    assert json.loads(cli(*words).stdout)["runners"] == ["net.h"]


def test_a_body_brings_its_tail(generator):
    prepfold.convert(detectors.joined_output(), "body.onnx", cut="features")
    assert_tail_matches(prepfold.convert("body.onnx", "net.onnx", runner="c"), "net_tail")
    Path("body.tail.onnx").unlink()
    with pytest.raises(prepfold.InputError, match="needs the tail"):
        prepfold.convert("body.onnx", "net.onnx", runner="c")
