"""What a model's metadata and its framework's file say of its outputs. What they do not say clearly is left open."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from prepfold.errors import InputError
from prepfold.inputs.frameworks.fields import Fields
from prepfold.inputs.frameworks.registry import TrainingFile
from prepfold.io.reading import read_text
from prepfold.options.request import Request
from prepfold.tasks.base import Statement

_ULTRALYTICS = {"classify": "classify", "semantic": "segment", "depth": "dense"}
"""Its other tasks have boxes."""
_TRANSFORMERS = {
    "ForImageClassification": "classify",
    "ForObjectDetection": "detect",
    "ForSemanticSegmentation": "segment",
    "ForPoseEstimation": "keypoints",
    "ForDepthEstimation": "dense",
}
_PADDLE = {"CTCLabelDecode": "text", "DBPostProcess": "segment"}


def statement(request: Request, metadata: Mapping[str, str]) -> Statement:
    said = _in_metadata(metadata)
    if request.training_file and said == Statement():
        with suppress(InputError):
            said = _in_file(Path(request.training_file))
    if request.names:
        said = replace(said, class_names=tuple(read_text(request.names).splitlines()))
    return said


def _in_metadata(metadata: Mapping[str, str]) -> Statement:
    if "character" in metadata:  # RapidOCR's exports of PaddleOCR.
        return Statement("text", "the model's metadata", tuple(metadata["character"].splitlines()))
    names: tuple[str, ...] = ()
    with suppress(ValueError, SyntaxError, RecursionError):
        names = _names(ast.literal_eval(metadata.get("names", "()")))
    if metadata.get("author") == "Ultralytics" and "task" in metadata:
        return Statement(_ULTRALYTICS.get(metadata["task"], "detect"), "the model's metadata", names)
    return Statement(class_names=names)


def _in_file(path: Path) -> Statement:
    file = TrainingFile.of(str(path), read_text(path))
    if file is None:
        return Statement()
    if file.framework == "Hugging Face":
        return _of_transformers(path.with_name("config.json"))
    if file.framework == "timm":
        config = Fields.of_json(file.text).entries
        count = config.get("num_classes")
        numbered = [f"class {number}" for number in range(count if isinstance(count, int) else 0)]
        return Statement(class_names=_names(config.get("label_names") or numbered))
    document = Fields.of_yaml(file.text, as_text=True)
    if file.framework == "Ultralytics":
        return Statement(_ULTRALYTICS.get(document.word("task"), "detect"), str(path), _names(document.get("names")))
    if file.framework == "PaddleDetection":
        return Statement("detect", str(path), _names(document.entries.get("label_list")))
    steps = document.table("PostProcess")
    if "Topk" in steps:
        return Statement("classify", str(path), _names(steps.table("Topk").entries.get("label_list")))
    return Statement(_PADDLE.get(str(steps.get("name"))), str(path), _names(steps.entries.get("character_dict")))


def _of_transformers(path: Path) -> Statement:
    config = Fields.of_json(read_text(path)).entries
    task = next((task for ending, task in _TRANSFORMERS.items() if ending in str(config.get("architectures"))), None)
    if config.get("problem_type") == "multi_label_classification":
        task = "multilabel"
    return Statement(task, str(path), _names(config.get("id2label")))


def _names(listed: Any) -> tuple[str, ...]:
    """From a list, or a table by number."""
    if isinstance(listed, dict):
        by_number = {str(key): name for key, name in listed.items()}
        listed = [by_number.get(str(number), f"class {number}") for number in range(len(listed))]
    return tuple(map(str, listed)) if isinstance(listed, list | tuple) else ()
