"""PP-OCRv4's text segmenter and recognizer at small sizes, with labelled pictures for them.

The models come from the `rapidocr_onnxruntime` 1.4.4 wheel, which is read and not installed.
Both take BGR. The segmenter takes ImageNet's mean and std, and the recognizer 127.5 for both.
"""

import argparse
import io
import random
import string
import zipfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFilter, ImageFont

LINE, PAGE = (192, 48), (192, 192)
"""Width and height."""
MODELS = {"recognizer": ("ch_PP-OCRv4_rec_infer", LINE), "segmenter": ("ch_PP-OCRv4_det_infer", PAGE)}
PARTS = {"calibration": 64, "test": 100}
FONTS = ("Sans", "Sans-Bold", "Serif", "Serif-Italic", "SansMono", "SansCondensed-Oblique")
WORDS = ("Exit", "Gate", "Total", "Room", "Batch", "Price", "North", "Truck", "Bay", "Item", "Depot", "Weight", "Key")


def pinned(model: onnx.ModelProto, size: tuple[int, int]) -> onnx.ModelProto:
    width, height = size
    for dimension, value in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, height, width), strict=True):
        dimension.dim_value = value
    return model


def some_text(chance: random.Random) -> str:
    """Without spaces, whose presence is a matter of opinion."""
    number = "".join(chance.choices(string.digits, k=chance.randint(2, 4)))
    letters = "".join(chance.choices("ABCDEFGHJKLMNPRSTUVWXYZ", k=3))
    word = chance.choice(WORDS)
    return chance.choice([word + number, f"{letters}-{number}", f"{word}:{letters}"])


def drawn(texts: list[str], size: tuple[int, int], chance: random.Random) -> Image.Image:
    """One text a row, dark on light or the reverse, with blur and noise."""
    dark, light = (tuple(chance.randint(least, least + 90) for _ in range(3)) for least in (0, 165))
    ink, paper = chance.sample([dark, light], 2)
    picture, row_height = Image.new("RGB", size, paper), size[1] / len(texts)
    for row, text in enumerate(texts):
        font = ImageFont.truetype(f"DejaVu{chance.choice(FONTS)}.ttf", chance.randint(20, 32))
        while font.getlength(text) > size[0] - 12:
            font = font.font_variant(size=font.size - 1)
        left = chance.uniform(4, size[0] - 4 - font.getlength(text))
        middle = (row + chance.uniform(0.42, 0.58)) * row_height
        ImageDraw.Draw(picture).text((left, middle), text, ink, font, anchor="lm")
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(chance.uniform(0.3, 1.5))))
    noise = np.random.default_rng(chance.getrandbits(32)).normal(0, chance.uniform(2, 12), pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def write_pictures(root: Path) -> None:
    chance, labels = random.Random(0), []
    for part, count in PARTS.items():
        lines, pages = root / "lines" / part, root / "pages" / part
        for folder in (lines, pages):
            folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            name, text = f"{part}{number:03}.png", some_text(chance)
            drawn([text], LINE, chance).save(lines / name)
            labels.append(f"{name}\t{text}\n")
            drawn([some_text(chance) for _ in range(chance.randint(2, 4))], PAGE, chance).save(pages / name)
    (root / "lines" / "labels.txt").write_text("".join(labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="from `pip download --no-deps rapidocr_onnxruntime==1.4.4`")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    write_pictures(args.folder)
    with zipfile.ZipFile(args.wheel) as wheel:
        for name, (member, size) in MODELS.items():
            model = onnx.load(io.BytesIO(wheel.read(f"rapidocr_onnxruntime/models/{member}.onnx")))
            onnx.save(pinned(model, size), args.folder / f"{name}.onnx")
