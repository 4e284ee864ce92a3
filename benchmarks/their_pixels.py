"""Save the tensors that timm and transformers make of pictures, for `benchmarks.processors`.

It needs those two, and nothing of prepfold's.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import transformers
from PIL import Image


def _tensors(folder: Path, pictures: list[Any]) -> list[Any]:
    if (folder / "preprocessor_config.json").exists():
        # ViT's file names no class: the library takes that from the model's config, which is not kept here.
        kind = transformers.ViTImageProcessor if folder.name == "vit_base" else transformers.AutoImageProcessor
        processor = kind.from_pretrained(folder, use_fast=False)
        return [processor(each, return_tensors="np")["pixel_values"] for each in pictures]
    config = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    return [transform(each).numpy()[None] for each in pictures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("classifiers", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("pictures", nargs="+")
    arguments = parser.parse_args()
    pictures = [Image.open(path).convert("RGB") for path in arguments.pictures]
    for folder in filter(Path.is_dir, arguments.classifiers.iterdir()):
        np.save(arguments.output / folder.name, _tensors(folder, pictures))


if __name__ == "__main__":
    main()
