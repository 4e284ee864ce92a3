"""The trained models that the verdict is tried on: their flags, their pictures, and how their answers are judged."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx
from PIL import Image

from benchmarks.accuracy import _metrics as metrics
from benchmarks.corpus import description

CLASSIFIERS = {
    "resnet18": "resnet18.a1_in1k",
    "mobilenetv3_small": "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "vit_tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_small": "vit_small_patch16_224.augreg_in21k_ft_in1k",
}
DETECTORS = {
    "yolox_nano_decoded": metrics.decoded_yolox_boxes,
    "yolox_nano": metrics.yolox_boxes,
    "ultraface_rfb_320": metrics.ultraface_boxes,
    "nanodet_m_320": metrics.nanodet_boxes,
    "yunet_s_320_320": metrics.yunet_boxes,
}


def stretched(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(np.asarray(picture), size)


def letterboxed(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
    square = Image.new("RGB", (max(picture.size),) * 2, (114,) * 3)
    square.paste(picture)
    return stretched(square, size)


def cropped(picture: Image.Image, size: tuple[int, int], share: float) -> np.ndarray:
    shorter = int(size[0] / share)
    width, height = (side * shorter // min(picture.size) for side in picture.size)
    left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
    return np.asarray(picture.resize((width, height), Image.BICUBIC).crop((left, top, left + size[0], top + size[1])))


@dataclass(frozen=True)
class Subject:
    model: Path
    color: str
    mean: float | Sequence[float]
    std: float | Sequence[float]
    calibration: list[Path]
    tests: list[Path]
    decode: Callable
    compare: Callable[..., metrics.Loss]
    labels: Mapping[str, str] = field(default_factory=dict)
    fit: Callable = stretched
    flags: Sequence[str] = ()

    def described(self) -> list[str]:
        mean, std = (",".join(f"{value:g}" for value in np.ravel(each)) for each in (self.mean, self.std))
        return ["--model-color", self.color, "--mean", mean, "--std", std, *self.flags]

    def frames(self, size: tuple[int, int]) -> np.ndarray:
        frames = np.stack([self.fit(Image.open(path).convert("RGB"), size) for path in self.tests])
        return frames[..., ::-1] if self.color == "bgr" else frames

    def tensor(self, frame: np.ndarray) -> np.ndarray:
        return ((frame - np.array(self.mean, float)) / self.std).transpose(2, 0, 1)[None].astype(np.float32)


def _files(folder: Path) -> list[Path]:
    return sorted(folder.iterdir())


def _labels(file: Path) -> dict[str, str]:
    return dict(line.split() for line in file.read_text().splitlines())


def _on_imagenet(model: Path, imagenet: Path, mean: list, std: list, fit: Callable, described_by: str) -> Subject:
    return Subject(
        model,
        "rgb",
        mean=[255 * each for each in mean],
        std=[255 * each for each in std],
        calibration=_files(imagenet / "calibration"),
        tests=_files(imagenet / "test"),
        decode=metrics.top_class,
        compare=metrics.top_1,
        labels=_labels(imagenet / "labels.txt"),
        fit=fit,
        flags=["--from", described_by, "--divisor", "1"],
    )


def _classifier(folder: Path, imagenet: Path) -> Subject:
    config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    fit = partial(cropped, share=config["crop_pct"])
    return _on_imagenet(
        folder / "model.onnx", imagenet, config["mean"], config["std"], fit, str(folder / "config.json")
    )


def _of_transformers(model: Path, imagenet: Path) -> Subject:
    def resized(picture: Image.Image, size: tuple[int, int]) -> np.ndarray:
        return np.asarray(picture.resize(size, Image.BILINEAR))

    config = json.loads((model.parent / "preprocessor_config.json").read_text())
    subject = _on_imagenet(model, imagenet, config["image_mean"], config["image_std"], resized, "auto")
    if "dino" not in model.stem:
        return subject
    return replace(subject, decode=metrics.vector, compare=metrics.neighbours, fit=partial(cropped, share=0.875))


def _detector(model: Path, photos: Path) -> Subject:
    said = description(model)
    fit, flags = stretched, ["--fit", "stretch"]
    if "yolox" in model.stem:
        fit, flags = letterboxed, ["--fit", "letterbox", "--anchor", "top-left"]
    others = _files(photos / "imagenet/test")
    if "nano" in model.stem:  # Half of them hold enough objects, though not enough faces.
        others = others[::2]
    calibration = _files(photos / "calibration") + _files(photos / "imagenet/calibration")
    tests = _files(photos / "test") + others
    judged = {"decode": DETECTORS[model.stem], "compare": metrics.average_precision}
    return Subject(
        model, said["model_color"], said["mean"], said["std"], calibration, tests, **judged, fit=fit, flags=flags
    )


def _segmenter(ocr: Path) -> Subject:
    mean, std = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    pictures = _files(ocr / "pages/calibration"), _files(ocr / "pages/test")
    return Subject(ocr / "segmenter.onnx", "bgr", mean, std, *pictures, metrics.text_mask, metrics.mean_iou)


def _recognizer(ocr: Path) -> Subject:
    model = ocr / "recognizer.onnx"
    metadata = {each.key: each.value for each in onnx.load(model).metadata_props}
    decode = partial(metrics.ctc_line, characters=metadata["character"].splitlines())
    pictures = _files(ocr / "lines/calibration"), _files(ocr / "lines/test")
    return Subject(model, "bgr", 127.5, 127.5, *pictures, decode, metrics.lines_read, _labels(ocr / "lines/labels.txt"))


def subject_of(name: str, corpus: Path, classifiers: Path, ocr: Path | None = None) -> Subject:
    if (timm := classifiers / CLASSIFIERS.get(name, name) / "model.onnx").exists():
        return _classifier(timm.parent, corpus / "photos/imagenet")
    if (model := classifiers / name / f"{name}.onnx").exists():
        return _of_transformers(model, corpus / "photos/imagenet")
    if name in DETECTORS:
        return _detector(corpus / "models" / f"{name}.onnx", corpus / "photos")
    return {"segmenter": _segmenter, "recognizer": _recognizer}[name](ocr)
