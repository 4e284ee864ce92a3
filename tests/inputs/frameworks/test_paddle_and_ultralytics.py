import cv2
import numpy as np
import onnx
import pytest
from frameworks import IMAGENET, PHOTO, assert_reads_as, centre, passing_on, pillow, written
from PIL.Image import BICUBIC, BILINEAR

import prepfold

NUMBERS = dict(zip(("mean", "std"), IMAGENET, strict=True))
NORMALIZE = {"type": "NormalizeImage", **NUMBERS}
STRETCH = {"type": "Resize", "target_size": [32, 64], "keep_ratio": False, "interp": 2}
KEEP = {"type": "Resize", "target_size": [64, 64]}
PAD = {"type": "Pad", "size": [64, 64]}
WIDE = cv2.resize(PHOTO, (64, 32), interpolation=cv2.INTER_CUBIC)


def boxed(top, value, interpolation=cv2.INTER_LINEAR):
    canvas = np.ones((64, 64, 3)) * value
    canvas[top : top + 42] = cv2.resize(PHOTO, (64, 42), interpolation=interpolation)
    return canvas


def detection(*steps):
    return {"arch": "YOLO", "Preprocess": [*steps, {"type": "Permute"}], "label_list": ["cat"]}


def ocr(*steps, mode="BGR"):
    labels = [{"DetLabelEncode": None}, {"KeepKeys": {"keep_keys": ["image"]}}]
    return transforms({"DecodeImage": {"img_mode": mode}}, *steps, *labels)


def transforms(*steps):
    return {"PreProcess": {"transform_ops": list(steps)}}


def classifier(resize, *steps):
    normalize = {"NormalizeImage": {"channel_num": 3, "order": "", "scale": 1 / 255, **NUMBERS}}
    return transforms({"ResizeImage": resize}, *steps, normalize, {"ToCHWImage": None})


@pytest.mark.parametrize(
    ("config", "pixels", "numbers"),
    [
        (detection(STRETCH, NORMALIZE, {"type": "PadStride", "stride": 32}), WIDE, IMAGENET),
        (detection(STRETCH, NORMALIZE | {"norm_type": "none"}), WIDE, (0, 1)),
        (detection(STRETCH, NORMALIZE | {"is_scale": False}), WIDE, (*IMAGENET, 1)),
        (detection(KEEP, PAD), boxed(0, 114), (0, 1, 1)),
        (detection(KEEP, PAD | {"fill_value": [1, 20, 200]}, NORMALIZE), boxed(0, [1, 20, 200]), IMAGENET),
        (detection(KEEP, NORMALIZE, PAD | {"fill_value": 0}), boxed(0, [124, 116, 104]), IMAGENET),
        (detection({"type": "LetterBoxResize", "target_size": 64}), boxed(11, 128, cv2.INTER_AREA), (0, 1, 1)),
        (
            ocr(
                {"DetResizeForTest": {"image_shape": [32, 64]}},
                {"NormalizeImage": {"scale": "1./255.", "order": "hwc", **NUMBERS}},
                {"ToCHWImage": None},
            ),
            cv2.resize(PHOTO, (64, 32))[..., ::-1],
            IMAGENET,
        ),
        (
            ocr({"RecResizeImg": {"image_shape": [3, 32, 64], "padding": False}}, mode=None),
            cv2.resize(PHOTO, (64, 32)),
            (0.5, 0.5),
        ),
        (classifier({"size": [64, 32], "interpolation": "BICUBIC"}), WIDE, IMAGENET),
        (
            classifier({"size": 40, "backend": "pil", "interpolation": "bicubic"}, {"CropImage": {"size": [32, 23]}}),
            pillow((40, 40), BICUBIC)[8:31, 4:36],
            IMAGENET,
        ),
    ],
)
def test_paddle(tmp_path, config, pixels, numbers):
    assert_reads_as(tmp_path, written(tmp_path / "a.yml", config), pixels, *numbers)


def test_auto_finds_a_paddlex_classifier(tmp_path):
    onnx.save(passing_on(1, 3, 64, 64), tmp_path / "model.onnx")
    written(tmp_path / "inference.yml", classifier({"resize_short": 71}, {"CropImage": {"size": 64}}))
    pixels = centre(cv2.resize(PHOTO, (109, 71)), 64)  # 108.53, to the nearest pixel.
    assert_reads_as(tmp_path, "auto", pixels, *IMAGENET, model=tmp_path / "model.onnx")


def test_a_letterbox_for_a_line_of_text_is_padded_as_in_paddleocr(tmp_path):
    file = written(tmp_path / "a.yml", ocr({"RecResizeImg": {"image_shape": [3, 25, 96]}}))
    pixels = np.full((25, 96, 3), 127.5)
    pixels[:, :39] = cv2.resize(PHOTO, (39, 25))[..., ::-1]  # 38.2, rounded up.
    assert_reads_as(tmp_path, file, pixels, 0.5, 0.5, fit="letterbox")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (detection({"type": "WarpAffine"}), "step WarpAffine"),
        (detection(KEEP), "keep_ratio and no Pad"),
        (detection(KEEP | {"max_size": 1333}), "Resize with max_size"),
        (detection(KEEP, PAD | {"size": 96}), "Pad to 96x96"),
        (detection(STRETCH | {"interp": 4}), "interp = '4'"),
        (detection(STRETCH, {"type": "PadStride", "stride": 128}), "PadStride"),
        (detection(NORMALIZE, NORMALIZE), "second NormalizeImage"),
        (detection("Resize"), "must be a table"),
        (ocr({"DetResizeForTest": None}), "DetResizeForTest"),
        (ocr({"RecResizeImg": {"image_shape": [3, 32, 64]}}), "RecResizeImg"),
        (transforms({"RecResizeImg": {"image_shape": [3, 32, 64], "padding": False}}), "no DecodeImage"),
        (classifier({"resize_short": 32}), "resize_short without a crop"),
        (classifier({"size": [64, 32], "interpolation": "lanczos"}), "lanczos"),
        (classifier({}), "neither a size"),
        (transforms({"CropImage": None}, {"ResizeImage": {"size": 32}}), "first step"),
        (transforms({"ResizeImage": {"size": 32}}, {"NormalizeImage": {"channel_num": 4}}), "channel_num"),
        (ocr({"SVTRRecResizeImg": None}), "SVTRRecResizeImg"),
        (ocr({"NormalizeImage": {"scale": "exit()"}}), "scale needs finite numbers"),
    ],
)
def test_a_step_is_refused_by_name(tmp_path, config, named):
    with pytest.raises(prepfold.InputError, match=named):
        prepfold.convert(passing_on(1, 3, 32, 64), from_file=written(tmp_path / "a.yml", config))


@pytest.mark.parametrize(
    ("metadata", "pixels"),
    [
        ({"task": "detect", "description": "Ultralytics YOLO11n model trained on rtdetr.yaml"}, boxed(11, 114)),
        ({"task": "pose"}, boxed(11, 114)),
        ({"task": "semantic"}, boxed(11, 114)),
        ({"task": "depth"}, cv2.resize(PHOTO, (64, 64))),
        ({"task": "detect", "head": "RTDETRDecoder"}, cv2.resize(PHOTO, (64, 64))),
        ({"task": "detect", "description": "Ultralytics rtdetr-l model"}, cv2.resize(PHOTO, (64, 64))),
        ({"task": "classify"}, centre(pillow(64, BILINEAR), 64, round)),
        ({"task": "classify", "imgsz": "[32, 64]"}, pillow((64, 32), BILINEAR)),
    ],
)
def test_ultralytics(tmp_path, metadata, pixels):
    model = passing_on(1, 3, *pixels.shape[:2], **{"author": "Ultralytics", "imgsz": "[64, 64]", **metadata})
    assert_reads_as(tmp_path, "auto", pixels, model=model)
