"""How a target's converter quantizes: the `[int8]` table of its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from prepfold.frozen import Frozen
from prepfold.targets.verdicts import Source


@dataclass(frozen=True)
class Scheme(Frozen):
    """A tensor has one scale, from its lowest and highest value on the calibration pictures."""

    symmetric: bool = True
    """The tensors' grids are centred on 0."""
    unsigned: bool = False
    """But a tensor that is never negative has all its steps above 0."""
    symmetric_weights: bool = True
    per_channel: bool = True
    """Of the weights."""
    fused: tuple[str, ...] = ("Relu", "Clip")
    """Ops that are applied before the result of the layer in front of them is rounded."""
    activations: str = "table"
    """An activation of several nodes is one `table`, is `fused` with the layer in front, or stays separate `nodes`."""
    shares_scale: tuple[str, ...] = ("MaxPool",)
    """Ops whose result keeps their input's grid, besides those that only rearrange it."""
    reads_floats: tuple[str, ...] = ()
    """Ops that run in floats, so that a tensor which only they read is not rounded."""
    saturates: Mapping[str, float] = field(default_factory=dict)
    """Ops whose input's range is cut off at this magnitude."""
    fuses_attention: bool = False
    """It is one layer, which rounds only its Softmax's input and result."""
    has_gelu: bool = False
    """Its QDQ models have each Gelu as one node, since the chip lacks Erf."""
    wide_ends: bool = False
    """Behind the last layers with weights, tensors have 16 bits or more."""
    wide: str = "none"
    """What a layer in 16 bits widens: `all`, only its `tensors`, or `none` if the chip has no such layers."""
    calibrators: Mapping[str, float] = field(default_factory=dict)
    """The converter's other ways to find ranges, in the order to try them, each with its time in plain builds."""
    by_extremes: str | None = None
    """The calibrator that takes each tensor's extremes, if the usual one does not."""
    source: Source | None = None

    def is_centred(self, low: float) -> bool:
        """The grid of a tensor with this lowest value."""
        return self.symmetric and not (self.unsigned and low >= 0)

    def for_widening(self) -> "Scheme":
        """A residual Add can leave its layer and take 16 bits alone, which spares doubling the layer's weights."""
        if self.wide != "all":
            return self
        return replace(self, fused=tuple(op for op in self.fused if op != "Add"))

    def __str__(self) -> str:
        tensors, weights = ("symmetric" if each else "asymmetric" for each in (self.symmetric, self.symmetric_weights))
        known = "assumed, not compared with its tool"
        if self.source:
            known = f"{self.source.kind}: {self.source.title}"
        return f"{tensors} tensors, {weights} weights per {'channel' if self.per_channel else 'layer'} ({known})"
