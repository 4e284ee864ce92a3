"""What the real models' own code does to a picture: the channel order, and the mean and std in pixels."""

from pathlib import Path

_IMAGENET = ("rgb", (123.675, 116.28, 103.53), (58.395, 57.12, 57.375))

TRAINED = {
    "yunet_s_320_320": ("bgr", 0, 1),
    "FastestDet": ("bgr", 0, 255),
    "nanodet_m_320": ("bgr", (103.53, 116.28, 123.675), (57.375, 57.12, 58.395)),
    "yolox_nano": ("bgr", 0, 1),
    "mnv3_detection_opt": _IMAGENET,
    "retinaface_640x640_opt": ("bgr", (104, 117, 123), 1),
}
UNTRAINED = dict.fromkeys(("depth_anything", "segformer", "upernet"), _IMAGENET)
DECODING = {"yolox_nano_decoded": TRAINED["yolox_nano"], "ultraface_rfb_320": ("rgb", 127, 128)}
"""Trained detectors that decode their boxes in the graph."""
CLASSIFIERS = dict.fromkeys(("resnet18", "resnet50", "dinov2_small"), _IMAGENET) | {"vit_base": ("rgb", 127.5, 127.5)}
"""As `python -m benchmarks classifiers` exports them."""
SHAPES = {"segformer": "1,3,256,256", "mnv3_detection_opt": "1,3,224,224"}


def description(path: Path) -> dict[str, object]:
    """As options. Any other model is taken to want RGB in 0..1."""
    color, mean, std = (TRAINED | UNTRAINED | DECODING | CLASSIFIERS).get(path.stem, ("rgb", 0, 255))
    return {"model_color": color, "mean": mean, "std": std, "input_shape": SHAPES.get(path.stem)}
