"""One input of a model, original or converted, and turning the user's files into its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.graph.sizes import at_size, largest_size, sizes_of
from prepfold.inputs.describing import check_names, the_one
from prepfold.inputs.of_model import describe_model, inputs_of, pinned_shapes
from prepfold.io.picture_sets import Sample
from prepfold.io.pictures import Picture, is_picture_file, read_picture
from prepfold.io.reading import read_arrays, read_bytes, reading, sha256_of
from prepfold.options.choices import FITTING
from prepfold.options.request import Request
from prepfold.options.vocabulary import override
from prepfold.preprocess.description import Description, chroma_input
from prepfold.preprocess.record import Record
from prepfold.preprocess.reference import fitted_picture, frame_of, model_input
from prepfold.preprocess.resolve import LETTERBOX_GRAY
from prepfold.quantization.plan import Plan
from prepfold.targets.files import Chip
from prepfold.vendors.base import Interval, NativeBuffer
from prepfold.vendors.registry import VendorFile, read_target, vendor_of, vendors
from prepfold.vendors.tensor_attributes import Attributes

_MOST_KEPT_PIXELS = 640 * 640


@dataclass(frozen=True)
class Feeding:
    name: str
    shape: tuple[int | str, ...]
    dtype: str
    description: Description | None
    """None for an input that is no image."""
    stage: Description | None
    """What lies between a frame and this graph; None if the graph takes frames."""
    fitting: Description
    """How a picture of another size becomes a frame."""
    is_staged: bool = False
    """The model was converted for a vendor's input stage, which takes this input."""
    is_wide: bool | None = False
    """A layer in 16 bits reads it, so the NPU takes it so too. None if the compiler chose those layers itself."""

    @property
    def batch(self) -> int:
        """How many pictures it takes at once."""
        return self.shape[0] if self.description and isinstance(self.shape[0], int) else 1

    def frame(self, path: Path) -> Array:
        """From a picture, an array, or a raw frame."""
        if self.description is None:
            return self._as_it_is(path, self.shape, self.dtype)
        if (picture := self.fitted(path)) is not None:
            return self.frame_of_fitted(picture)
        return self._as_it_is(path, self._frame_shape, self.description.source_dtype)

    def whole_batch(self, path: Path) -> Array | None:
        """The frames of a file that holds a clip: as pictures [T, H, W, C], or as the model's own [1, C, T, H, W]."""
        if self.batch == 1 or path.suffix.lower() != ".npy" or len(arrays := read_arrays(path)) > 1:
            return None
        clip = arrays[0][0] if arrays[0].ndim == 5 and len(arrays[0]) == 1 else arrays[0]
        if clip.ndim != 4 or self.batch not in clip.shape[:2]:
            return None
        pictures = clip if len(clip) == self.batch else clip.swapaxes(0, 1)
        return np.concatenate([self.frame_of_picture(self._as_picture(path, each)) for each in pictures])

    def fitted(self, path: Path) -> Picture | None:
        """The picture in a file, at the frame's size. None if the file holds a frame or a tensor."""
        if (d := self.description) is None:
            return None
        if path.suffix.lower() != ".npy":
            return _fitted_file(path, d, self.fitting) if is_picture_file(path) else None
        array, *appended = read_arrays(path)
        if appended:  # A sample of a calibration set, whose picture has been fitted once.
            picture = self._as_picture(path, appended[0])
            if picture.shape[1::-1] == d.frame_size:
                return picture
            return fitted_picture(picture, d, self.fitting)
        shapes = (self._frame_shape, self._frame_shape[1:3]) if d.yuv else (self._frame_shape,)
        if array.dtype == d.source_dtype and array.shape in shapes:
            return None
        return fitted_picture(self._as_picture(path, array), d, self.fitting)

    def frame_of_picture(self, picture: Picture) -> Array:
        assert self.description
        return self.frame_of_fitted(fitted_picture(picture, self.description, self.fitting))

    def frame_of_fitted(self, picture: Picture) -> Array:
        assert self.description
        return frame_of(picture[None], self.description)

    def picture_or_tensor(self, path: Path) -> Array:
        if self.description is None:
            return self.frame(path)
        if path.suffix.lower() == ".npy":
            return self._as_picture(path, read_arrays(path)[-1])
        return read_picture(path)

    def graph_input(self, frame: Array) -> Array:
        return model_input(frame, self.stage) if self.stage else frame

    def native_buffer(self, frame: Array, chip: Chip | None, given: Attributes) -> NativeBuffer:
        """The attributes can say enough without a chip, so any vendor that has such buffers will do."""
        if self.is_wide is None and not given.dtype:
            raise InputError(f"The compiler chose whether {self.name!r} is int8 or fp16. Give its line with --attr.")
        make = next(filter(None, (each.native_buffer for each in (vendor_of(chip), *vendors().values()))))
        return make(self.graph_input(frame), chip and self.as_read_by(chip), given, self._span)

    def as_read_by(self, chip: Chip) -> Chip:
        """The chip at the precision in which it takes this input."""
        return replace(chip, precision="fp16") if self.is_wide else chip

    def frame_notes(self, chip: Chip | None) -> list[str]:
        if not (chip and self.description):
            return []
        return list(vendor_of(chip).frame_notes(self.description, self.as_read_by(chip)))

    @property
    def _frame_shape(self) -> tuple[int | str, ...]:
        assert self.description
        return self.description.frame_shape((1, 1, 1, 1)) if self.description.frame_size else ("?",)

    def _span(self) -> Interval:
        """Of the graph's input, over all pictures."""
        if self.description is None:
            raise InputError(f"The range of {self.name!r} is unknown. Give its scale and zero point with --attr.")
        corners = (np.full((2, 2, 4), (*color, 255), np.uint8) for color in product((0, 255), repeat=3))
        extremes = [self.graph_input(self.frame_of_picture(corner)) for corner in corners]
        return min(float(each.min()) for each in extremes), max(float(each.max()) for each in extremes)

    def _as_it_is(self, path: Path, shape: tuple[int | str, ...], dtype: str) -> Array:
        lengths = [dim for dim in shape if isinstance(dim, int)]
        is_static = len(lengths) == len(shape)
        if path.suffix.lower() == ".npy":
            array = read_arrays(path)[0]
            if not is_static:
                return array.astype(dtype)
            is_flat = array.shape == (prod(lengths),)
            if not is_flat and list(array.squeeze().shape) != [length for length in lengths if length != 1]:
                raise InputError(f"{path} holds {list(array.shape)}, but {self.name!r} is {list(shape)}. Save it so.")
            return array.astype(dtype).reshape(lengths)
        if self.description is None and is_picture_file(path):
            raise InputError(
                f"{path} is a picture, but input {self.name!r} ({dtype} {list(shape)}) takes none. "
                "Give an .npy file for it."
            )
        data = read_bytes(path)
        if not is_static or len(data) != prod(lengths) * np.dtype(dtype).itemsize:
            raise InputError(
                f"{path} is no picture, and its {len(data):,} bytes are not one {dtype} frame of {list(shape)} for "
                f"{self.name!r}. Give a PNG or JPEG, or check --source-format, --source-size and --source-dtype."
            )
        return np.frombuffer(data, dtype).reshape(lengths)

    def _as_picture(self, path: Path, array: Array) -> Picture:
        assert self.description
        planes = np.atleast_3d(array[0] if array.ndim == 4 and len(array) == 1 else array)
        if is_planar := planes.shape[-1] not in (1, 3, 4):
            planes = np.moveaxis(planes, 0, -1)
        is_bytes = planes.size and planes.min() >= 0 and planes.max() <= 255 and not (planes % 1).any()
        cure = "Give the picture itself, or save its RGB pixels 0..255 as [H, W, 3]."
        if planes.ndim != 3 or planes.shape[-1] not in (1, 3, 4) or not is_bytes:
            raise InputError(f"{path} holds {array.dtype} {list(array.shape)}, which is no picture. {cure}")
        has_bgr = "bgr" in (self.description.model_color, self.description.source_format[:3])
        if has_bgr and planes.shape[-1] > 1 and (is_planar or array.ndim == 4):
            raise InputError(f"{path} is laid out as a tensor, so it may be RGB or BGR. {cure}")
        colors = planes.repeat(3, axis=-1) if planes.shape[-1] == 1 else planes
        return np.dstack([colors, np.full(planes.shape[:2], 255)])[..., :4].astype(np.uint8)


def chip_for(graph: Graph, request: Request) -> Chip | None:
    """The target that is named, or else the one that the model was converted for."""
    record = Record.of(graph.metadata)
    name = request.only_target or record.target
    feeds_halves = any(said.get("source_dtype") == "float16" for said in request.descriptions.values())
    precision = request.precision or (record.precision if name == record.target else None)
    if name and not precision and feeds_halves and "fp16" in read_target(name)[0].precisions:
        precision = "fp16"
    return read_target(name, precision)[0] if name else None


def feedings(graph: Graph, request: Request, chip: Chip | None, samples: Sequence[Sample] = ()) -> dict[str, Feeding]:
    """What looks like a picture is fed plain pixels, unless another is described and `samples` has arrays for it."""
    record, shapes = Record.of(graph.metadata), pinned_shapes(graph, request)
    graph = at_size(graph, largest_size(graph))
    on_host = {
        name: {key: said[key] for key in FITTING if key in said}
        for name, said in request.descriptions.items()
        if "source_size" not in said
    }
    rest = {
        name: {k: v for k, v in said.items() if k not in on_host.get(name, ())}
        for name, said in request.descriptions.items()
    }
    request = replace(request, descriptions={name: said for name, said in rest.items() if said})
    vendor = chip.vendor if chip else None
    if request.from_file and not chip:
        vendor = VendorFile.open(request.from_file).vendor
    described = describe_model(graph, request, shapes, vendor, chip)
    tensors = fed_from_arrays(graph.inputs, samples) if described or record.inputs else set()
    found = {}
    for name, each in inputs_of(graph, shapes).items():
        d = stage = described.get(name)
        if name in record.inputs:
            d, stage = record.inputs[name], record.hardware.get(name)
        elif d is None and each.is_picture and name not in tensors:
            plain = replace(request, descriptions={name: {"divisor": 1.0}}, from_file=None)
            d = stage = describe_model(graph, plain, shapes, vendor, chip)[name]
        if d and sizes_of(graph) and each.shape:
            layout = stage.model_layout if stage else d.source_layout
            d = replace(d, model_size=(int(each.shape[layout.index("w")]), int(each.shape[layout.index("h")])))
        fitting = _fitting(d, on_host.get(name, on_host.get("", {})))
        is_staged, is_wide = name in record.hardware, _is_wide(graph, name, chip)
        found[name] = Feeding(name, each.shape or (), each.dtype, d, stage, fitting, is_staged, is_wide)
    return {name: each for name, each in found.items() if not _is_chroma(name, record)}


def fed_from_arrays(names: Sequence[str], samples: Sequence[Sample]) -> set[str]:
    if not samples or any(len(sample) != len(names) for sample in samples):
        return set()
    columns = zip(names, zip(*samples, strict=True), strict=True)
    return {name for name, files in columns if all(file.suffix.lower() == ".npy" for file in files)}


def _is_wide(graph: Graph, name: str, chip: Chip | None) -> bool | None:
    plan = Plan.of(graph)
    if plan.calibrator in vendor_of(chip).widening_calibrators:
        return None
    return any(node.output in plan.wide for node in graph.consumers[name])


def _fitting(d: Description | None, flags: Mapping[str, Any]) -> Description:
    """Flags, over what the description leaves to the application."""
    own = {key: getattr(d, key) for key in FITTING} if d and d.is_fitted_by_application else {}
    said = override(own, flags)
    return Description(**{"fit": "crop" if said.get("resize") else "stretch", "pad_value": (LETTERBOX_GRAY,), **said})


def _is_chroma(name: str, record: Record) -> bool:
    return any(d.source_planes == 2 and name == chroma_input(luma) for luma, d in record.inputs.items())


def the_input(inputs: Mapping[str, Feeding], request: Request) -> Feeding:
    check_names(inputs, request.input)
    images = [name for name, each in inputs.items() if each.description] or list(inputs)
    return inputs[the_one(list(request.input) or images, "inputs", "--input NAME")]


def _fitted_file(path: Path, d: Description, fitting: Description) -> Picture:
    """A build goes over its pictures many times, so the latest are kept if they are small."""
    if not d.frame_size or prod(d.frame_size) > _MOST_KEPT_PIXELS:
        return fitted_picture(read_picture(path), d, fitting)
    with reading(path):
        content = sha256_of(path)
    return _kept_picture(path, content, d, fitting).copy()


@lru_cache(maxsize=64)
def _kept_picture(path: Path, content: str, d: Description, fitting: Description) -> Picture:
    return fitted_picture(read_picture(path), d, fitting)
