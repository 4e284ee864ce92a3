"""What each framework does to a picture, written from its definition, and what prepfold makes of its file."""

import json
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from support import picture, run

import prepfold
from models.net import Net

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CLIP = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
PHOTO = picture(107, 70)


def passing_on(*shape, **metadata):
    """A model whose result is its input."""
    net = Net()
    model = net.model(net.op("Identity", net.input(list(shape), "image")))
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    return model


def written(path, document):
    path = Path(path)
    path.write_text(json.dumps(document, indent=2) if path.suffix == ".json" else yaml.safe_dump(document))
    return path


def pillow(size, resample, photo=PHOTO):
    """To a size, or the shorter side to a length."""
    height, width = photo.shape[:2]
    if isinstance(size, int):
        size = int(size * width / min(width, height)), int(size * height / min(width, height))
    return np.asarray(Image.fromarray(photo).resize(size, resample))


def centre(pixels, side, rounding=int):
    top, left = (rounding((length - side) / 2) for length in pixels.shape[:2])
    return pixels[top : top + side, left : left + side]


def assert_reads_as(folder, file, pixels, mean=0.0, std=1.0, divisor=255, model=None, **options):
    """Both through `pack` and in the graph, the model gets `pixels`, normalized."""
    model = model or passing_on(1, 3, *pixels.shape[:2])
    Image.fromarray(PHOTO).save(folder / "photo.png")
    options |= {"from_file": file, "source_format": "rgb", "source_layout": "nhwc", "source_dtype": "uint8"}
    frame = prepfold.pack(model, folder / "photo.png", **options).array
    [packed] = run(prepfold.convert(model, **options).model, frame)
    [in_graph] = run(prepfold.convert(model, source_size=PHOTO.shape[1::-1], **options).model, PHOTO[None])
    for tensor in (packed, in_graph):
        np.testing.assert_allclose((tensor[0].transpose(1, 2, 0) * std + mean) * divisor, pixels, atol=1.5)
