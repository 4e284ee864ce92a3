"""One input of a model, original or converted, and turning the user's files into its frames."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from prepfold.errors import InputError
from prepfold.graph import Array, Graph
from prepfold.importers.registry import VendorFile
from prepfold.importers.tensor_attributes import Attributes
from prepfold.inputs.describing import check_names, the_one
from prepfold.inputs.of_model import describe_model, pinned_shapes
from prepfold.io.pictures import Picture, is_picture_file, read_picture
from prepfold.io.reading import read_array, read_bytes
from prepfold.options.choices import FITTING
from prepfold.options.request import Request, override
from prepfold.preprocess.description import Description, chroma_input
from prepfold.preprocess.record import Record
from prepfold.preprocess.reference import fitted_picture, frame_of, model_input
from prepfold.preprocess.resolve import LETTERBOX_GRAY, image_layouts
from prepfold.targets.files import Chip, read_target
from prepfold.vendors.base import Interval, NativeBuffer
from prepfold.vendors.registry import VENDORS, vendor_of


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

    def frame(self, path: Path) -> Array:
        """From a picture, an array, or a raw frame."""
        d = self.description
        array = read_array(path) if path.suffix.lower() == ".npy" else None
        if d is None:
            return self._as_it_is(path, array, self.shape, self.dtype)
        if array is None and is_picture_file(path):
            return self.frame_of_picture(read_picture(path))
        shape = d.frame_shape((1, 1, 1, 1)) if d.frame_size else ("?",)
        if array is None or (array.dtype == d.source_dtype and array.shape in (shape, shape[1:3] if d.yuv else shape)):
            return self._as_it_is(path, array, shape, d.source_dtype)
        return self.frame_of_picture(_as_picture(path, array))

    def frame_of_picture(self, picture: Picture) -> Array:
        assert self.description
        return frame_of(fitted_picture(picture, self.description, self.fitting)[None], self.description)

    def picture_or_tensor(self, path: Path) -> Array:
        if self.description is None:
            return self.frame(path)
        return _as_picture(path, read_array(path)) if path.suffix.lower() == ".npy" else read_picture(path)

    def graph_input(self, frame: Array) -> Array:
        return model_input(frame, self.stage) if self.stage else frame

    def native_buffer(self, frame: Array, chip: Chip | None, given: Attributes) -> NativeBuffer:
        """The attributes can say enough without a chip, so any vendor that has such buffers will do."""
        make = next(filter(None, (each.native_buffer for each in (vendor_of(chip), *VENDORS.values()))))
        return make(self.graph_input(frame), chip, given, self._span)

    def frame_notes(self, chip: Chip | None) -> list[str]:
        return list(vendor_of(chip).frame_notes(self.description, chip)) if chip and self.description else []

    def _span(self) -> Interval:
        """Of the graph's input, over all pictures."""
        if self.description is None:
            raise InputError(f"The range of {self.name!r} is unknown. Give its scale and zero point with --attr.")
        corners = (np.full((2, 2, 4), (*color, 255), np.uint8) for color in product((0, 255), repeat=3))
        extremes = [self.graph_input(self.frame_of_picture(corner)) for corner in corners]
        return min(float(each.min()) for each in extremes), max(float(each.max()) for each in extremes)

    def _as_it_is(self, path: Path, array: Array | None, shape: tuple[int | str, ...], dtype: str) -> Array:
        lengths = [dim for dim in shape if isinstance(dim, int)]
        if array is not None and len(lengths) < len(shape):
            return array.astype(dtype)
        data = read_bytes(path) if array is None else array.astype(dtype).tobytes()
        if len(lengths) < len(shape) or len(data) != prod(lengths) * np.dtype(dtype).itemsize:
            raise InputError(
                f"{path} is no picture, and its {len(data):,} bytes are not one {dtype} frame of {list(shape)} for "
                f"{self.name!r}. Give a PNG or JPEG, or check --source-format, --source-size and --source-dtype."
            )
        return np.frombuffer(data, dtype).reshape(lengths)


def _as_picture(path: Path, array: Array) -> Picture:
    planes = np.atleast_3d(array[0] if array.ndim == 4 and len(array) == 1 else array)
    planes = np.moveaxis(planes, 0, -1) if planes.shape[-1] not in (1, 3, 4) else planes
    is_bytes = planes.size and planes.min() >= 0 and planes.max() <= 255 and not (planes % 1).any()
    if planes.ndim != 3 or planes.shape[-1] not in (1, 3, 4) or not is_bytes:
        raise InputError(
            f"{path} holds {array.dtype} {list(array.shape)}, which is no picture. Save RGB pixels 0..255 as [H, W, 3]."
        )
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


def feedings(graph: Graph, request: Request, chip: Chip | None) -> dict[str, Feeding]:
    """An image that nothing describes is taken to be fed plain pixels."""
    record, shapes = Record.of(graph.metadata), pinned_shapes(graph, request)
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
    vendor = chip.vendor if chip else request.from_file and VendorFile.open(request.from_file).vendor
    described = describe_model(graph, request, shapes, vendor, chip)
    found = {}
    for name in graph.inputs:
        shape = shapes.get(name) or graph.shape(name) or ()
        d = stage = described.get(name)
        if name in record.inputs:
            d, stage = record.inputs[name], record.hardware.get(name)
        elif d is None and image_layouts(shape):
            plain = replace(request, descriptions={name: {"divisor": 1.0}}, from_file=None)
            d = stage = describe_model(graph, plain, shapes, vendor, chip)[name]
        fitting = _fitting(d, on_host.get(name, on_host.get("", {})))
        found[name] = Feeding(name, shape, str(graph.dtype(name)), d, stage, fitting, name in record.hardware)
    return {name: each for name, each in found.items() if not _is_chroma(name, record)}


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
