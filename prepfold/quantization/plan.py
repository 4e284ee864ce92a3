"""How a model is to be quantized, beyond the vendor's defaults. A model carries its plan in `metadata_props`."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from prepfold.errors import InputError
from prepfold.frozen import Frozen
from prepfold.targets.workarounds import by_option, recorded

if TYPE_CHECKING:
    from collections.abc import Mapping

    from prepfold.graph import Graph, Node

METADATA_KEY = "prepfold.quantization"
FORMAT = 1


@dataclass(frozen=True)
class Plan(Frozen):
    calibrator: str | None = None
    """One of the vendor's own ways to find ranges, by its name."""
    wide: tuple[str, ...] = ()
    """The nodes that compute in 16 bits, by their results."""
    ranges: "Mapping[str, tuple[float, float]]" = field(default_factory=dict)
    """The lowest and highest value to represent, for tensors whose range is not left to the calibrator."""
    extremes: "Mapping[str, tuple[float, float]]" = field(default_factory=dict)
    """What those tensors reach on the calibration set. A converter that renames a tensor still finds the same."""

    @staticmethod
    def of(graph: "Graph") -> "Plan":
        if METADATA_KEY not in graph.metadata:
            # Models from prepfold 0.1 hold their plan among the workarounds, with nodes by name.
            options = by_option(recorded(graph.metadata))
            wide = tuple(node.output for node in graph.nodes if node.name in options.get("wide", ()))
            return Plan(options.get("calibrator", [None])[-1], wide)
        try:
            stored = json.loads(graph.metadata[METADATA_KEY])
            if stored.pop("format") > FORMAT:
                raise InputError("A newer prepfold tuned this model. Upgrade prepfold.")
            return Plan(**stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The model's {METADATA_KEY!r} metadata is damaged. Build the original again.") from error

    def stored_in(self, graph: "Graph") -> "Graph":
        """Vendors' settings list nodes by name, so each wide node gets one of its own."""
        uses = Counter(node.name for node in graph.nodes)

        def named(node: "Node") -> list["Node"]:
            if node.output in self.wide and (not node.name or uses[node.name] > 1):
                return [replace(node, name=f"{node.output}/{node.op}")]
            return [node]

        text = json.dumps({"format": FORMAT, **asdict(self)})
        return replace(graph, body=graph.body.substituted(named)).with_metadata(METADATA_KEY, text)
