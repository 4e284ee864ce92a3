import ast
import re

import pytest
import yaml
from stages import small_model
from support import IMAGENET

import prepfold
from models.networks import classifier
from prepfold.vendors.aipp import grammar


def test_aipp_spells_everything_out():
    fields = prepfold.settings(
        vendor="aipp", **IMAGENET, source_format="nv21", yuv="bt709-video", model_color="bgr"
    ).to_json()
    assert [fields[f"matrix_r{r}c{c}"] for r in range(3) for c in range(3)] == [
        298,
        541,
        0,
        298,
        -55,
        -136,
        298,
        0,
        459,
    ]
    assert [fields[key] for key in ("input_bias_0", "rbuv_swap_switch", "mean_chn_0", "min_chn_0")] == [
        16,
        True,
        123,
        0.675,
    ]
    dynamic = prepfold.settings(
        classifier(), vendor="aipp", dynamic=True, **IMAGENET, source_format="nv12", yuv="bt601-full"
    )
    assert grammar.parse(dynamic.text) == [
        {"aipp_mode": "dynamic", "related_input_rank": 0, "max_src_image_size": 75264}
    ]


@pytest.mark.parametrize(
    ("vendor", "said", "reason"),
    [
        ("aipp", {"mean": -5}, "within 0..255"),
        ("aipp", {"source_size": "448x448", "fit": "stretch"}, "does not resize"),
        ("aipp", {"source_size": "200x224", "fit": "crop", **IMAGENET}, "one value for all channels"),
        ("horizon", {"source_format": "nv12", "yuv": "bt709-video"}, "no bt709-video"),
        ("svp", {"source_format": "nv12", "yuv": "bt601-full"}, "not documented"),
        ("tnn", {"source_format": "nv12", "yuv": "bt601-full"}, "constants of its own"),
        ("rknn", {"source_format": "bgr"}, "neither swaps"),
        ("mnn", {"source_size": "448x448", "fit": "letterbox"}, "resizes by a matrix"),
    ],
)
def test_what_a_vendor_cannot_express_is_refused_with_the_alternative(vendor, said, reason):
    with pytest.raises(prepfold.InputError, match=f"{reason}.*prepfold convert"):
        prepfold.settings(classifier(), vendor=vendor, **said)


def test_names_from_the_model_stay_data():
    name = "x\"'\n*/ \\\n__import__('os') $(id) #: {"
    model = small_model(name=name, dynamic=False)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    texts = {
        vendor: prepfold.settings(model, vendor=vendor, **IMAGENET).text
        for vendor in ("rknn", "horizon", "opencv", "tnn")
    }
    assert name in [each.value for each in ast.walk(ast.parse(texts["rknn"])) if isinstance(each, ast.Constant)]
    assert yaml.safe_load(texts["horizon"])["input_parameters"]["input_name"] == name
    assert all(re.fullmatch(r"(//|#) Input [\w .:/-]+", texts[vendor].splitlines()[0]) for vendor in ("opencv", "tnn"))
    for vendor in ("opencv", "tnn"):
        plain = prepfold.settings(small_model(), vendor=vendor, **IMAGENET).text
        assert texts[vendor].splitlines()[1:] == plain.splitlines()[1:]


def test_a_name_never_declares_a_scripts_encoding():
    compile(prepfold.settings(small_model(name="encoding:0"), vendor="opencv", **IMAGENET).text.encode(), "", "exec")


def test_dynamic_aipp_has_no_pad_value():
    said = {"vendor": "aipp", "dynamic": True, "source_size": "200x224", "fit": "crop"}
    text = prepfold.settings(classifier(), **said, pad_value=0).text
    assert ("left_padding_size: 12" in text, "padding_value" in text) == (True, False)
    with pytest.raises(prepfold.InputError, match="value that it pads with"):
        prepfold.settings(classifier(), **said, pad_value=114)


def test_svp_calibrates_on_a_list_of_pictures_for_a_named_input():
    model = classifier()
    written = prepfold.settings(model, vendor="svp", **IMAGENET)
    assert written.command[-1] == f"--image_list={model.graph.input[0].name}:calibration/input_0.txt"


def test_onnx2tnn_is_given_the_version_that_it_demands():
    assert prepfold.settings(vendor="tnn", **IMAGENET).command[2:] == ("model.onnx", "-version=v1.0")
