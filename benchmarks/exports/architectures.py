"""Twelve architectures that no rule was written from, narrow and with random weights.

It needs `torch` and `transformers`, and nothing of prepfold's. `python -m benchmarks placement` then takes the files.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

_VIT = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
_STAGES = {"hidden_sizes": [16, 32, 64, 128], "depths": [1, 1, 1, 1]}
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "Beit": _VIT | {"use_relative_position_bias": True},
    "Bit": _STAGES | {"embedding_size": 16, "num_groups": 4, "hidden_sizes": [32, 64, 128, 256]},
    "ConvNext": _STAGES,
    "ConvNextV2": _STAGES,
    "DeiT": _VIT,
    "EfficientNet": {"width_coefficient": 0.25, "depth_coefficient": 0.3, "hidden_dim": 320},
    "Levit": {"hidden_sizes": [64, 96, 128], "num_attention_heads": [2, 3, 4], "depths": [1, 1, 1]},
    "MobileNetV2": {"depth_multiplier": 0.35},
    "MobileViT": {"hidden_sizes": [32, 48, 64], "neck_hidden_sizes": [16, 16, 24, 32, 48, 64, 128]},
    "PoolFormer": _STAGES,
    "Pvt": _STAGES | {"num_attention_heads": [1, 2, 4, 8]},
    "RegNet": _STAGES | {"groups_width": 8, "embedding_size": 16},
}
_SIZES = {"MobileViT": 256}


class _Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Any) -> Any:
        return self.model(image).logits


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    kind, settings = getattr(transformers, f"{name}ForImageClassification"), ARCHITECTURES[name]
    model = _Logits(kind(kind.config_class(num_labels=10, **settings))).eval()
    with torch.no_grad():  # Fresh biases and scales are all 0 or 1, and exporters and compilers would drop them.
        for weights in model.parameters():
            weights += 0.02 * torch.randn_like(weights)
    image = torch.rand(1, 3, *[_SIZES.get(name, 224)] * 2)
    torch.onnx.export(model, (image,), path, input_names=["image"], opset_version=17, dynamo=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in ARCHITECTURES:
        export(name, folder / f"{name.lower()}.onnx")
