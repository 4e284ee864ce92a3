"""The metadata of an Ultralytics export. It names the task, and the task's predictor has the steps."""

import re

from prepfold.inputs.frameworks import steps
from prepfold.inputs.frameworks.fields import Fields
from prepfold.preprocess.imported import Imported, Unfollowed

KEYS = ("description", "task", "head", "imgsz")
"""Those of a model's metadata that matter here."""
_LETTERBOXED = ("detect", "segment", "pose", "obb", "semantic")


def read(text: str) -> Imported:
    metadata = Fields.of_yaml(text).over({"head": "", "description": ""})
    return steps.together(_geometry(metadata), steps.normalizing(255.0))


def _geometry(metadata: Fields) -> Imported:
    task, size = metadata.word("task"), metadata.size("imgsz")
    if task == "classify":
        resized = size[0] if size[0] == size[1] else size
        return steps.together(steps.saying(filter="bilinear", antialias=True), steps.cropping(resized, size, "even"))
    if task == "depth":
        return steps.fitting("stretch", size)
    if task not in _LETTERBOXED:
        raise Unfollowed(f"prepfold does not know how Ultralytics feeds task {task!r}. Describe the input with flags.")
    # Older exports name no head.
    if metadata.word("head") == "rtdetrdecoder" or re.match(r"ultralytics \S*rt-?detr", metadata.word("description")):
        return steps.fitting("stretch", size)
    return steps.fitting("letterbox", size, pad_value=114)
