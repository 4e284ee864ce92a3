"""The way from a picture to one input of the graph, with mistakes made along it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from prepfold.diagnosis.faults import Fault, Scene
from prepfold.diagnosis.simulations import FLOAT, Simulation
from prepfold.errors import Refusal
from prepfold.graph import Array, Node
from prepfold.io.pictures import Picture
from prepfold.options.choices import MODEL_COLORS
from prepfold.preprocess.description import Description
from prepfold.preprocess.reference import fitted_picture, frame_of, model_input
from prepfold.quantization.grids import Grid

_MOST_DITHERED = 38
"""Of 256 values, in each direction. Whole random bytes are much quicker to draw than a part of their range."""


@dataclass(frozen=True)
class Camera:
    description: Description
    own_stage: Description | None
    """What is done to a frame outside the graph; None if the graph takes frames."""
    fitting: Description
    """How the application makes a frame of a picture."""
    _fitted: dict[tuple[int, str | None], Picture] = field(default_factory=dict, compare=False)

    @property
    def stage(self) -> Description:
        d = self.description
        count = 1 if d.source_format == "gray" else 3
        return self.own_stage or Description(
            model_color=d.source_format,
            source_format=d.source_format,
            model_layout=d.source_layout,
            source_layout=d.source_layout,
            model_dtype=d.source_dtype,
            source_dtype=d.source_dtype,
            mean=(0.0,) * count,
            std=(1.0,) * count,
        )

    def scene(self, resizes: Sequence[Node] = ()) -> Scene:
        return Scene(self.description, self.stage, self.fitting.fit or "stretch", resizes)

    @cached_property
    def for_calibration(self) -> "Camera":
        """A converter calibrates on pictures, which have all of their chroma."""
        if not (self.own_stage and self.own_stage.yuv):
            return self
        description, stage = (
            replace(d, source_format="yuv444", source_layout="nhwc") for d in (self.description, self.own_stage)
        )
        return Camera(description, stage, self.fitting)

    def frame(self, picture: Picture, faults: Sequence[Fault], simulation: Simulation = FLOAT) -> Array:
        d, picture = self.description, self.fitted(picture, next((fault.fit for fault in faults if fault.fit), None))
        if simulation.quantizer:
            picture = _dithered(picture, simulation.seed)
        for fault in faults:
            if fault.picture:
                picture = fault.picture(picture)
            if fault.encoding:
                d = fault.encoding(d)
        frame = frame_of(picture[None], d)
        # Every other simulation does as OpenCV does: it takes the colour of one pixel in four, not their mean.
        if simulation.quantizer and simulation.seed % 2 == 0 and d.source_format in ("nv12", "nv21", "i420"):
            blocks = picture[::2, ::2].repeat(2, axis=0).repeat(2, axis=1)
            frame[:, len(picture) :] = frame_of(blocks[None], d)[:, len(picture) :]
        for fault in faults:
            if fault.frame:
                frame = fault.frame(frame, self.description)
        return np.ascontiguousarray(frame)

    def fitted(self, picture: Picture, fit: str | None = None) -> Picture:
        """Kept, since fitting a picture takes as long as running a small model."""
        if (key := (id(picture), fit)) not in self._fitted:
            fitting = self.fitting
            if fit:
                fitting = replace(fitting, fit=fit, anchor=None, resize=None)
            self._fitted[key] = fitted_picture(picture, self.description, fitting)
        return self._fitted[key]

    def fitted_like(self, picture: Picture, other: Picture) -> Picture:
        """At the size of `other`'s frame, which matters where the model takes any."""
        height, width, _ = self.fitted(other).shape
        return fitted_picture(picture, replace(self.description, source_size=(width, height)), self.fitting)

    def graph_input(self, picture: Picture, faults: Sequence[Fault], simulation: Simulation = FLOAT) -> Array:
        frame, wrong = self.frame(picture, faults, simulation), self.stage
        edits = [fault.stage for fault in faults if fault.stage]
        if not self.own_stage and not edits:
            return frame
        takes_floats = wrong.model_dtype.startswith("float")
        if edits and not (takes_floats and (self.own_stage or self.description.source_format in MODEL_COLORS)):
            raise Refusal("the graph's input cannot carry such values")
        for edit in edits:
            wrong = edit(wrong)
        values, saturates = model_input(frame, wrong), any(fault.saturates for fault in faults)
        if not takes_floats or not (saturates or simulation.quantizer):
            return values
        return _in_8_bits(values, self.stage if saturates else wrong)


def _dithered(picture: Picture, seed: int) -> Picture:
    """Decoders and resizers disagree by one level here and there, except where the picture is flat."""
    rng = np.random.default_rng(seed)
    up, down = rng.integers(_MOST_DITHERED, size=2, dtype=np.uint8)
    chance = rng.integers(256, size=picture.shape, dtype=np.uint8)
    free = (picture != np.roll(picture, 1, axis=1)) & (picture > 0) & (picture < 255)
    return np.asarray(picture + (free & (chance < up)) - (free & (~chance < down)), np.uint8)


def _in_8_bits(values: Array, calibrated: Description) -> Array:
    ends = (np.array([[0.0], [255.0]]) / calibrated.divisor - calibrated.mean) / calibrated.std
    return Grid.spanning(float(ends.min()), float(ends.max()), symmetric=False).rounded(values)
