import onnx
import pytest
from frameworks import CLIP, IMAGENET, PHOTO, assert_reads_as, centre, passing_on, pillow, written
from PIL.Image import BICUBIC, BILINEAR, BOX, NEAREST

import prepfold

HALF = 0.5, 0.5
OBLONG = {"height": 24, "width": 40}
SQUARE = pillow((32, 32), BILINEAR)
V4, V5 = {"transformers_version": "4.57.6"}, {"transformers_version": "5.1.0"}
MOBILEVIT = {"size": 36, "crop_size": 32, "resample": 2, "do_flip_channels": True, "image_mean": [0.5] * 3}
PROCESSORS = [
    ("ViT", {"size": 32}, SQUARE, HALF),
    ("ViT", {"size": OBLONG, "resample": 4.0}, pillow((40, 24), BOX), HALF),
    ("ViT", {"size": [24, 40], "image_mean": None}, pillow((40, 24), BILINEAR), HALF),
    ("ViT", {"size": 32, "do_normalize": False, "image_mean": [9, 9, 9]}, SQUARE, (0, 1)),
    ("ViT", {"size": 32, "do_rescale": False}, SQUARE, (*HALF, 1)),
    ("ViT", {"size": 32, "rescale_factor": 0.5, "do_center_crop": False}, SQUARE, (*HALF, 2)),
    ("ConvNext", {"size": 32, "resample": 2}, centre(pillow(36, BILINEAR), 32), HALF),
    ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.7, **V4}, centre(pillow(45, BILINEAR), 32), HALF),
    ("ConvNext", {"crop_pct": 0.7, **V4}, pillow((384, 384), BILINEAR), HALF),
    ("ConvNext", {"size": 32, **V5}, centre(pillow(36, BICUBIC), 32), HALF),
    ("Beit", {"size": 36, "crop_size": 32, **V4}, centre(pillow((36, 36), BICUBIC), 32), HALF),
    ("Beit", {"size": 36, "crop_size": 32, **V5}, pillow((36, 36), BICUBIC), HALF),
    ("Pvt", {"size": 32, **V5}, pillow((32, 32), BICUBIC), IMAGENET),
    ("DINOv3ViT", {"size": OBLONG, "crop_size": None, "do_center_crop": None}, pillow((40, 24), BILINEAR), IMAGENET),
    (
        "DINOv3ViT",
        {"size": 36, "crop_size": 32, "do_center_crop": True},
        centre(pillow((36, 36), BILINEAR), 32),
        IMAGENET,
    ),
    ("CLIP", {"size": 35, "crop_size": 32}, centre(pillow(35, BICUBIC), 32), CLIP),
    ("CLIP", {"size": 32, "crop_size": 32, "use_square_size": True}, pillow((32, 32), BICUBIC), CLIP),
    ("Bit", {"do_resize": False, "crop_size": 32}, centre(PHOTO, 32), CLIP),
    ("DeiT", {"size": 39, "crop_size": 32}, centre(pillow((39, 39), BICUBIC), 32), HALF),
    ("Levit", {"size": 32, "crop_size": 32}, centre(pillow(36, BICUBIC), 32), IMAGENET),
    ("PoolFormer", {"size": 32, "crop_size": 32}, centre(pillow(35, BICUBIC), 32), IMAGENET),
    ("MobileViT", MOBILEVIT | {"do_flip_channel_order": False}, centre(pillow(36, BILINEAR), 32), (0, 1)),
    ("MobileViT", MOBILEVIT, centre(pillow(36, BILINEAR), 32)[..., ::-1], (0, 1)),
    ("EfficientNet", {"size": 32, "rescale_offset": True, **V4}, pillow((32, 32), NEAREST), (1.5, 0.25)),
    ("EfficientNet", {"size": 32, **V5}, pillow((32, 32), BICUBIC), (0.5, 0.25)),
    ("DPT", {"size": 30, "ensure_multiple_of": 16}, pillow((32, 32), BICUBIC), HALF),
    ("RTDetr", {"size": OBLONG}, pillow((40, 24), BILINEAR), (0, 1)),
]


@pytest.mark.parametrize(("name", "config", "pixels", "numbers"), PROCESSORS, ids=[each[0] for each in PROCESSORS])
def test_a_processor(tmp_path, name, config, pixels, numbers):
    file = written(tmp_path / "a.json", {"image_processor_type": f"{name}ImageProcessor", **config})
    assert_reads_as(tmp_path, file, pixels, *numbers)


@pytest.mark.parametrize(
    "config",
    [
        {"feature_extractor_type": "ViTFeatureExtractor", "size": 32},
        {"image_processor_type": "ViTImageProcessorFast", "size": {"height": 32, "width": 32, "longest_edge": None}},
        {"image_processor": {"image_processor_type": "ViTImageProcessor", "size": 32}},
    ],
)
def test_older_and_newer_files(tmp_path, config):
    assert_reads_as(tmp_path, written(tmp_path / "a.json", config), SQUARE, *HALF)


def test_a_feature_extractor_has_the_old_defaults(tmp_path):
    file = written(tmp_path / "a.json", {"feature_extractor_type": "PvtFeatureExtractor", "size": 32})
    assert_reads_as(tmp_path, file, SQUARE, *IMAGENET)


@pytest.mark.parametrize(
    ("model", "pixels", "numbers"),
    [
        ({"model_type": "vit"}, SQUARE, HALF),
        ({"model_type": "mobilenet_v2"}, centre(pillow(32, BILINEAR), 32), HALF),
        ({"model_type": "vit", "image_processor_type": "SegformerImageProcessor"}, SQUARE, IMAGENET),
    ],
)
def test_a_file_without_a_class_takes_the_models(tmp_path, model, pixels, numbers):
    written(tmp_path / "config.json", model)
    file = written(tmp_path / "a.json", {"do_resize": True, "size": 32, "crop_size": 32})
    assert_reads_as(tmp_path, file, pixels, *numbers)


@pytest.mark.parametrize(
    ("processor_file", "own_file", "resample"),
    [
        ({"image_processor": {"image_processor_type": "ViTImageProcessor", "size": 32, "resample": 3}}, False, BICUBIC),
        ({"image_processor": {"image_processor_type": "ViTImageProcessor", "size": 32, "resample": 3}}, True, BICUBIC),
        ({"processor_class": "CLIPProcessor", "video_processor": {"do_resize": True}}, True, BILINEAR),
    ],
)
def test_auto_prefers_the_nested_processor(tmp_path, processor_file, own_file, resample):
    onnx.save(passing_on(1, 3, 32, 32), tmp_path / "model.onnx")
    written(tmp_path / "processor_config.json", processor_file)
    if own_file:
        written(tmp_path / "preprocessor_config.json", processor("ViT"))
    assert_reads_as(tmp_path, "auto", pillow((32, 32), resample), *HALF, model=tmp_path / "model.onnx")


def timm(**config):
    return {"architecture": "net", "pretrained_cfg": {"input_size": [3, 32, 32], **config}}


@pytest.mark.parametrize(
    ("config", "pixels", "numbers"),
    [
        (timm(), centre(pillow(36, BICUBIC), 32, round), IMAGENET),
        (
            timm(fixed_input_size=True) | {"model_args": {"img_size": 48, "dynamic_img_size": True}},
            centre(pillow(36, BICUBIC), 32, round),
            IMAGENET,
        ),
        (timm(crop_pct=0.9, test_crop_pct=1.0), centre(pillow(35, BICUBIC), 32, round), IMAGENET),
        (timm(crop_pct=0.9, crop_mode="squash"), centre(pillow((35, 35), BICUBIC), 32, round), IMAGENET),
        (timm(input_size=[3, 24, 40], crop_pct=1, crop_mode="squash"), pillow((40, 24), BICUBIC), IMAGENET),
        (
            {"architecture": "net", "input_size": [3, 32, 32], "interpolation": "bilinear", "mean": [0.5], "std": [2]},
            centre(pillow(36, BILINEAR), 32, round),
            (0.5, 2),
        ),
    ],
)
def test_timm(tmp_path, config, pixels, numbers):
    assert_reads_as(tmp_path, written(tmp_path / "config.json", config), pixels, *numbers)


def processor(name, **config):
    return {"image_processor_type": f"{name}ImageProcessor", "size": 32, **config}


@pytest.mark.parametrize(
    ("config", "named", "flags"),
    [
        (processor("ViT", resample=1), "resample = '1'", {"filter": "bicubic"}),
        (processor("Detr", size={"shortest_edge": 32, "longest_edge": 64}), "longest_edge", {"fit": "stretch"}),
        (processor("CLIP", do_center_crop=False), "shortest_edge without a crop", {"fit": "cover"}),
        (processor("CLIP", size=24, crop_size=32), "a crop of 32x32", {"resize": 32}),
        (processor("DPT", keep_aspect_ratio=True), "keep_aspect_ratio", {"fit": "stretch"}),
        (processor("DPT", do_pad=True, size_divisor=8), "do_pad", {"fit": "stretch"}),
        (timm(interpolation="lanczos"), "lanczos", {"filter": "bicubic"}),
        (timm(crop_mode="border"), "crop_mode = border", {"fit": "letterbox"}),
        (processor("ViT", do_center_crop=True), "do_center_crop", None),
        (processor("Donut"), "DonutImageProcessor", None),
        (processor("ViT", auto_map={"AutoImageProcessor": "own.Own"}), "auto_map", None),
        ({"do_resize": True, "size": 32}, "config.json beside it", None),
        (processor("ConvNext"), "2 in transformers 4 and 3 in 5", {"filter": "bicubic"}),
        (processor("EfficientNet"), "0 in transformers 4 and 3 in 5", {"filter": "bicubic"}),
        (processor("Beit"), "do_center_crop that is left out", {"fit": "stretch"}),
        (processor("Beit", size=None, do_center_crop=False), "size that is left out", {"fit": "stretch"}),
        (processor("Siglip"), "shortest_edge without a crop", {"fit": "stretch"}),
        (processor("Detr", size=OBLONG, pad_size=OBLONG), "do_pad", {"fit": "stretch"}),
        (processor("ViT", do_rescale=None), "do_rescale is null", None),
        (processor("PoolFormer", crop_pct=None), "crop_pct is null", None),
        (processor("ViT", default_to_square=False), "default_to_square", None),
        (processor("MobileViT", do_flip_channels=False), "Add do_flip_channel_order", None),
        (processor("ViT", do_normalize="false"), "do_normalize is true or false", None),
        (processor("ViT", size={"height": 32}), "size must have", None),
        (processor("ViT", image_mean=[1, 2]), "mean has 2 values", None),
        (processor("ViT", image_std=0), "std cannot be 0", None),
        (timm(crop_pct="0,875"), "crop_pct must be one", None),
    ],
)
def test_a_step_is_refused_by_name_until_a_flag_stands_in(tmp_path, config, named, flags):
    model, file = passing_on(1, 3, 32, 32), written(tmp_path / "a.json", config)
    with pytest.raises(prepfold.InputError, match=named):
        prepfold.convert(model, from_file=file)
    if flags:
        warnings = prepfold.convert(model, from_file=file, **flags).warnings
        assert any("stands in for" in each and named in each for each in warnings)


def test_flags_override_the_file(tmp_path):
    file = written(tmp_path / "config.json", timm())
    assert_reads_as(tmp_path, file, pillow((40, 24), BICUBIC), *HALF, fit="stretch", preset="symmetric")
    assert_reads_as(tmp_path, file, centre(pillow(48, BOX), 48, round), *IMAGENET, resize=48, filter="area")
