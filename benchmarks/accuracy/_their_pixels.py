"""Save the tensors that timm and transformers make of pictures, for `python -m benchmarks processors`.

It needs those two, and nothing of prepfold's.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm.data
import transformers
from PIL import Image


def _tensors(folder: Path, pictures: list[Any]) -> list[Any]:
    if (folder / "preprocessor_config.json").exists():
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        return [processor(each, return_tensors="pt")["pixel_values"].numpy() for each in pictures]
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
        try:
            np.save(arguments.output / folder.name, np.stack(_tensors(folder, pictures)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            print(f"The library makes no tensors of one size from {folder.name}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
