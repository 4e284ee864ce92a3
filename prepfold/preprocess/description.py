"""How a model was trained and what its application will feed: one complete record for each image input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from prepfold.options.choices import CHANNELS, FITTING
from prepfold.preprocess.geometry import Fit

Pair = tuple[int, int]
"""Width and height, or x and y."""


@dataclass(frozen=True)
class Geometry:
    """The frame is resized to `scaled`, and its corner put at `offset` in the model's input."""

    source: Pair
    scaled: Pair
    offset: Pair
    model: Pair
    filter: str = "bilinear"
    antialias: bool = False
    """With it the filters are Pillow's, and without it OpenCV's."""

    @property
    def is_plain(self) -> bool:
        """An ordinary Resize does it."""
        return (self.filter, self.antialias) == ("bilinear", False) or self.scaled == self.source

    @property
    def clips(self) -> bool:
        """A bicubic overshoots, and both libraries hold the result in bytes. Pillow also does so between the axes."""
        return self.filter == "bicubic" and self.scaled != self.source

    @property
    def margins(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom: padding where positive, cropping where negative."""
        (x, y), (width, height) = self.offset, self.scaled
        return x, y, self.model[0] - x - width, self.model[1] - y - height

    @property
    def kept(self) -> tuple[range, range]:
        """The columns and rows of the resized frame that land in the model's input."""
        columns, rows = (
            range(max(-offset, 0), min(model - offset, scaled))
            for offset, model, scaled in zip(self.offset, self.model, self.scaled, strict=True)
        )
        return columns, rows

    @property
    def is_sliver(self) -> bool:
        """Whether so little of the resized frame is kept that the whole must not be computed."""
        columns, rows = self.kept
        return self.scaled != self.source and self.scaled[0] * self.scaled[1] > 4 * len(columns) * len(rows)


@dataclass(frozen=True)
class Description:
    """The model expects `(pixel / divisor - mean) / std`, with mean and std in its own channel order."""

    model_color: str = "rgb"
    model_layout: str = "nchw"
    model_dtype: str = "float32"
    model_size: Pair | None = None
    divisor: float = 1.0
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    source_format: str = "rgb"
    source_layout: str = "nchw"
    source_dtype: str = "float32"
    source_quant: tuple[float, int] | None = None
    """Scale and zero point: `pixel = (q - zero_point) * scale`."""
    source_planes: int = 1
    yuv: str | None = None
    source_size: Pair | None = None
    """Only if it differs from the model's."""
    fit: str | None = None
    """Without a `source_size`, the application does this, and feeds frames of the model's size."""
    anchor: Pair | None = None
    """Where the frame's corner goes; None centres it."""
    pad_value: tuple[float, ...] = (0.0,)
    """As pixels, in the model's channel order."""
    resize: int | Pair | None = None
    """Before a crop: the length of the shorter side, or the size."""
    rounding: str | None = None
    """Of a side that follows from the picture's ratio, if it is not the fit's usual one."""
    centering: str = "down"
    """How half of an odd excess is rounded: `down`, or to `even`."""
    filter: str = "bilinear"
    antialias: bool = False

    @property
    def normalizes(self) -> bool:
        return self.divisor != 1 or any(self.mean) or set(self.std) != {1}

    @property
    def dequantization(self) -> tuple[float, int]:
        return self.source_quant or (1.0, -128 if self.source_dtype == "int8" else 0)

    @property
    def frame_size(self) -> Pair | None:
        return self.source_size or self.model_size

    @property
    def geometry(self) -> Geometry | None:
        if not (self.source_size and self.model_size):
            return None
        scaled, offset = self.fit_rule.placement(self.source_size, self.model_size)
        return Geometry(self.source_size, scaled, offset, self.model_size, self.filter, self.antialias)

    @property
    def is_fitted_by_application(self) -> bool:
        return bool(self.fit and not self.source_size)

    @property
    def fitting(self) -> str:
        """In words."""
        if self.resize is None:
            return self.fit or ""
        size = f"the shorter side to {self.resize}" if isinstance(self.resize, int) else "to {}x{}".format(*self.resize)
        return f"resize {size} and crop"

    @property
    def filtering(self) -> str:
        if self.fit == "crop" and not self.resize:
            return "no resizing"
        if self.antialias:
            return f"{self.filter} as Pillow's {self.filter.replace('area', 'box').upper()}"
        return f"{self.filter} as OpenCV's INTER_{self.filter.removeprefix('bi').upper()}"

    @property
    def fit_rule(self) -> Fit:
        usual_rounding = "down" if self.resize else "nearest"
        return Fit(self.fit, self.resize, self.rounding or usual_rounding, self.centering, self.anchor)

    def without_geometry(self) -> "Description":
        how = {key: getattr(Description, key) for key in FITTING if key != "pad_value"}
        return replace(self, source_size=None, **how)

    def frame_shape(self, model_shape: Sequence[int | str]) -> tuple[int | str, ...]:
        """With two planes, the shape of both together."""
        dims = dict(zip(self.model_layout, model_shape, strict=True))
        dims["c"] = len(CHANNELS.get(self.source_format, "yuv"))
        if self.frame_size:
            dims["w"], dims["h"] = self.frame_size
        if self.source_format in ("nv12", "nv21", "i420"):
            dims["c"], dims["h"] = 1, self.frame_size[1] * 3 // 2 if self.frame_size else "rows"
        elif self.source_format == "yuyv":
            dims["c"] = 2
        return tuple(dims[axis] for axis in self.source_layout)

    def steps(self) -> dict[str, str]:
        """What separates a frame from the model's input, by the kind of step."""
        found = {}
        if self.source_dtype != self.model_dtype:
            found["type"] = f"{self.source_dtype} to {self.model_dtype}"
        if self.source_layout != self.model_layout and not self.yuv:
            found["layout"] = f"{self.source_layout.upper()} to {self.model_layout.upper()}"
        if self.source_quant:
            found["dequantization"] = "(q - {1}) * {0:g}".format(*self.source_quant)
        elif self.source_dtype == "int8" != self.model_dtype:
            found["dequantization"] = "q + 128"
        if self.source_format != self.model_color:
            standard = f" ({self.yuv})" if self.yuv else ""
            found["colour"] = f"{self.source_format.upper()}{standard} to {self.model_color.upper()}"
        if geometry := self.geometry:
            found["geometry"] = "{} {}x{} to {}x{}".format(self.fitting, *geometry.source, *geometry.model)
        if self.normalizes:
            found["normalization"] = self.formula
        return found

    @property
    def formula(self) -> str:
        text = "x" if self.divisor == 1 else f"x / {self.divisor:g}"
        if any(self.mean):
            text = f"{text} - {_listed(self.mean)}"
        if set(self.std) != {1}:
            text = f"{f'({text})' if any(self.mean) else text} / {_listed(self.std)}"
        return text


def _listed(values: tuple[float, ...]) -> str:
    return f"{values[0]:g}" if len(set(values)) == 1 else f"[{', '.join(f'{v:g}' for v in values)}]"


def chroma_input(name: str) -> str:
    """The second input of a frame that comes as two planes."""
    return f"{name}_uv"
