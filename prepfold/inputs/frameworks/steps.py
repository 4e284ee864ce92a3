"""The steps that the frameworks share, as parts of a description."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from prepfold.preprocess.description import Pair
from prepfold.preprocess.imported import ONLY_IMAGE, Gap, Imported

NOTHING = Imported(ONLY_IMAGE, {})
PILLOW_FILTERS = {"nearest": "nearest", "bilinear": "bilinear", "bicubic": "bicubic", "box": "area"}


def together(*parts: Imported) -> Imported:
    """Where two say the same thing, the later one holds."""
    return Imported(
        ONLY_IMAGE,
        {"divisor": 1.0, "mean": (0.0,), "std": (1.0,)} | {k: v for part in parts for k, v in part.said.items()},
        size=next((part.size for part in reversed(parts) if part.size), None),
        gaps=tuple(gap for part in parts for gap in part.gaps),
        doubts=tuple(doubt for part in parts for doubt in part.doubts),
    )


def saying(**said: object) -> Imported:
    return replace(NOTHING, said=said)


def doubting(*doubts: str) -> Imported:
    return replace(NOTHING, doubts=doubts)


def normalizing(divisor: float, mean: Sequence[float] = (0.0,), std: Sequence[float] = (1.0,)) -> Imported:
    return saying(divisor=divisor, mean=tuple(mean), std=tuple(std))


def filtering(key: str, value: str, filters: Mapping[str, str], antialias: bool) -> Imported:
    """`filters` has prepfold's name for each of the library's."""
    if value in filters:
        return saying(filter=filters[value], antialias=antialias)
    gap = Gap(f"the filter {key} = {value!r}", ("filter",), "Choose the nearest one, such as --filter bicubic.")
    return replace(saying(antialias=antialias), gaps=(gap,))


def fitting(fit: str, size: Pair, **said: object) -> Imported:
    return replace(saying(fit=fit, **said), size=size)


def as_pair(size: int | Pair) -> Pair:
    return (size, size) if isinstance(size, int) else size


def cropping(resized: int | Pair, size: Pair, centering: str) -> Imported:
    """`resized` is the shorter side, or the whole size, before the centre is cut out."""
    if resized == size:
        return fitting("stretch", size)
    least = as_pair(resized)
    if least[0] < size[0] or least[1] < size[1]:
        return unfitting("a crop of {}x{} from a picture that is resized to less".format(*size), size)
    return replace(saying(resize=resized, centering=centering), size=size)


def unfitting(step: str, size: Pair | None = None, nearest: str = "--fit stretch or --fit letterbox") -> Imported:
    """A way of resizing that no `--fit` is."""
    cure = f"Say what your application does instead, such as {nearest}; the rest of the file is then read."
    return replace(NOTHING, size=size, gaps=(Gap(step, ("fit", "resize"), cure),))
