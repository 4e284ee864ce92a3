"""Telling other tools' files apart."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from prepfold.errors import InputError, in_file
from prepfold.inputs.frameworks import (
    paddle_classification,
    paddle_detection,
    paddle_ocr,
    timm,
    transformers,
    ultralytics,
)
from prepfold.io.reading import read_text
from prepfold.preprocess.imported import Imported
from prepfold.vendors.aipp import reader as aipp
from prepfold.vendors.aipp import svp_reader as svp
from prepfold.vendors.horizon import reader as horizon
from prepfold.vendors.rknn import script_reader as rknn

IMPORTERS = {"horizon": horizon.read, "svp": svp.read, "aipp": aipp.read, "rknn": rknn.read}
"""By the vendor whose file each reads."""
_SIGNS = {
    "horizon": r"input_parameters",
    "svp": r"aapp_op|model_format|input_format\W+(\w+_(PLANAR|PACKAGE)|Y[UV]{2}4\d\d(SP)?)\b",
    "aipp": r"aipp_op",
    "rknn": r"\.config\s*\(|target_platform",
}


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


def _vendor_of(text: str) -> str | None:
    code = re.sub(r"#.*", "", text)
    return next((name for name, sign in _SIGNS.items() if re.search(sign, code)), None)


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
        return TrainingFile(path, framework, text) if framework and not _vendor_of(text) else None

    @property
    def title(self) -> str:
        return f"the {self.framework} metadata in {self.path}" if self.is_metadata else self.path

    def read(self) -> Imported:
        with in_file(self.title):
            return FRAMEWORKS[self.framework].read(self.text, Path(self.path).parent)


@dataclass(frozen=True)
class VendorFile:
    path: str
    vendor: str
    text: str

    @staticmethod
    def open(path: str) -> "VendorFile":
        text = read_text(path)
        if (vendor := _vendor_of(text)) is None:
            theirs = ", ".join(f"{each.file_name} of {name}" for name, each in FRAMEWORKS.items())
            raise InputError(
                f"{path} is no AIPP cfg, Horizon yaml or RKNN script, and no {theirs}. If it is a recipe, use --recipe."
            )
        return VendorFile(path, vendor, text)

    def inputs(self) -> list[Imported]:
        with in_file(self.path):
            return IMPORTERS[self.vendor](self.text)
