"""The yaml's say in how a model is quantized: the calibrator, and which nodes compute in int16."""

import re
from typing import Any

from prepfold.vendors.horizon.reader import is_nash
from prepfold.vendors.spec import ModelSpec
from prepfold.vendors.stages import require

_METHOD = re.compile(r"default|mix|kl|max|p(?P<percentile>[5-9]\d(\.\d+)?)", re.ASCII)
_OPTIMIZATIONS = {"asymmetric": "asymmetric", "bias-correction": "bias_correction"}
_EXTRAS = ("per-channel", *_OPTIMIZATIONS)
_INT16 = {"InputType": "int16", "OutputType": "int16"}


def calibrator(spec: ModelSpec, march: str) -> dict[str, Any]:
    """The plan names it, as in `kl` or `p99.995+per-channel+asymmetric`."""
    usual = "default" if spec.values_matter and not is_nash(march) else "max"
    spelt = usual if spec.plan.calibrator is None else spec.plan.calibrator
    method, *extras = spelt.split("+")
    match = _METHOD.fullmatch(method)
    require(
        match and set(extras) <= set(_EXTRAS),
        f"the calibrator {spelt!r} is not default, mix, kl, max or a percentile such as p99.995, followed by any of "
        + ", ".join(f"+{each}" for each in _EXTRAS),
    )
    fields: dict[str, Any] = {"calibration_type": method}
    if match and match["percentile"]:
        fields = {"calibration_type": "max", "max_percentile": float(f"{match['percentile']}e-2")}
    if "per-channel" in extras:
        fields["per_channel"] = True
    if optimizations := [word for extra, word in _OPTIMIZATIONS.items() if extra in extras]:
        fields["optimization"] = ";".join(optimizations)
    return fields


def node_info(spec: ModelSpec, march: str) -> dict[str, Any]:
    """Int16 is for a node's feature maps: its weights stay int8. The tool skips what it cannot widen."""
    nodes = {name: dict(_INT16) for name in spec.wide_nodes}
    # In int8, a Softmax over some hundred values is mostly noise.
    nodes |= {name: {"ON": "BPU", **_INT16} for name in spec.workarounds.get("run_on_bpu", ())}
    require(not (nodes and march == "bernoulli2"), "the model asks for nodes in int16, which X3 does not have")
    return {"node_info": nodes} if nodes else {}
