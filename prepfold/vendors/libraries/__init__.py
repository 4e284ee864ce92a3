"""The libraries that preprocess on the host: TNN, ncnn, MNN, OpenCV and torchvision."""

import re
from collections.abc import Callable
from dataclasses import replace

from prepfold.preprocess.description import Description
from prepfold.results import Settings
from prepfold.vendors.base import Vendor
from prepfold.vendors.libraries import snippets
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import for_each_input


def _library(snippet: Callable[[Description], snippets.Snippet], language: str) -> Vendor:
    name, comment = snippet.__name__, {"cpp": "//", "py": "#"}[language]

    def write(spec: ModelSpec) -> Settings:
        fields, texts = [], []
        for _, port, d in spec.stages:
            own, lines = snippet(d)
            fields.append(own)
            texts.append("\n".join([f"{comment} Input {_in_comment(port.name)}", *lines, ""]))
        command = ("python3", "onnx2tnn.py", str(spec.model), "-version=v1.0") if name == "tnn" else ()
        return Settings(vendor=name, fields=for_each_input(fields), text="\n".join(texts), command=command, notes=())

    return Vendor(name, f".{name}.{language}", write, is_library=True)


def _in_comment(name: str) -> str:
    """A name from the model, with nothing in it that could end a comment or continue it on the next line."""
    return re.sub(r"[^\w.:/ -]|(?<=coding):", "_", name)  # To Python, `coding:` names the file's encoding.


_TNN_FIXES = {
    "channel-swap": "Flip reverse_channel in MatConvertParam.",
    "not-normalized": "Set scale and bias in MatConvertParam.",
}
VENDORS = [
    replace(_library(snippets.tnn, "cpp"), simulate_stage=snippets.simulate_tnn, fixes=_TNN_FIXES),
    _library(snippets.ncnn, "cpp"),
    _library(snippets.mnn, "cpp"),
    _library(snippets.opencv, "py"),
    _library(snippets.torchvision, "py"),
]
