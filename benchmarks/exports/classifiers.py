"""Four trained classifiers from the Hugging Face hub, each with its preprocessing file.

It needs `torch`, `transformers` and `timm`, and nothing of prepfold's.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

CLASSIFIERS = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "microsoft/resnet-50",
    "vit_base": "google/vit-base-patch16-224",
    "dinov2_small": "facebook/dinov2-small",
}


class _Result(torch.nn.Module):
    def __init__(self, model: Any, field: str) -> None:
        super().__init__()
        self.model, self.field = model, field

    def forward(self, image: Any) -> Any:
        return getattr(self.model(image), self.field)


def _loaded(repository: str) -> Any:
    if repository.startswith("timm/"):
        return timm.create_model(f"hf_hub:{repository}", pretrained=True)
    if "dino" in repository:  # It has no classes, and gives an embedding.
        return _Result(transformers.AutoModel.from_pretrained(repository, attn_implementation="eager"), "pooler_output")
    classifier = transformers.AutoModelForImageClassification.from_pretrained(repository, attn_implementation="eager")
    return _Result(classifier, "logits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for name, repository in CLASSIFIERS.items():
        (folder := root / name).mkdir(parents=True, exist_ok=True)
        configs = ["config.json"]
        if not repository.startswith("timm/"):
            configs.append("preprocessor_config.json")
        for config in configs:
            shutil.copyfile(hf_hub_download(repository, config), folder / config)
        model, image = _loaded(repository).eval(), torch.zeros(1, 3, 224, 224)
        names = {"input_names": ["image"], "output_names": ["result"]}
        torch.onnx.export(model, (image,), folder / f"{name}.onnx", opset_version=17, dynamo=False, **names)
