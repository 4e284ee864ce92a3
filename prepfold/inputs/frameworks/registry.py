"""Telling the training frameworks' files apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from prepfold.errors import in_file
from prepfold.inputs.frameworks import (
    paddle_classification,
    paddle_detection,
    paddle_ocr,
    timm,
    transformers,
    ultralytics,
)
from prepfold.preprocess.imported import Imported
from prepfold.vendors.registry import VendorFile


@dataclass(frozen=True)
class Framework:
    file_name: str
    sign: str
    read: Callable[[str, Path], Imported]
    """From the file's text and its folder."""


def _alone(read: Callable[[str], Imported]) -> Callable[[str, Path], Imported]:
    return lambda text, _: read(text)


FRAMEWORKS = {
    "timm": Framework("config.json", r'"(pretrained_cfg|architecture)"\s*:', _alone(timm.read)),
    "Hugging Face": Framework(
        "preprocessor_config.json",
        r'"(image_processor(_type)?|feature_extractor_type|image_mean|do_resize|do_rescale)"\s*:',
        transformers.read,
    ),
    "PaddleDetection": Framework("infer_cfg.yml", r"\bPreprocess\W?\s*:", _alone(paddle_detection.read)),
    "PaddleX": Framework("inference.yml", r"\b(Resize|Crop)Image\W?\s*:", _alone(paddle_classification.read)),
    "PaddleOCR": Framework("inference.yml", r"\bPreProcess\W?\s*:", _alone(paddle_ocr.read)),
    "Ultralytics": Framework("metadata.yaml", r"\bauthor\W+Ultralytics", _alone(ultralytics.read)),
}
"""A file belongs to the first whose sign it has."""


@dataclass(frozen=True)
class TrainingFile:
    path: str
    framework: str
    text: str
    is_metadata: bool = False
    """Then `path` is the model's."""

    @staticmethod
    def of(path: str, text: str) -> "TrainingFile | None":
        framework = next((name for name, each in FRAMEWORKS.items() if re.search(each.sign, text)), None)
        return TrainingFile(path, framework, text) if framework and not VendorFile.of(path, text) else None

    @property
    def title(self) -> str:
        return f"the {self.framework} metadata in {self.path}" if self.is_metadata else self.path

    def read(self) -> Imported:
        with in_file(self.title):
            return FRAMEWORKS[self.framework].read(self.text, Path(self.path).parent)
