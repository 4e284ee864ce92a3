"""The layers of a replica, by what keeping each in 16 bits would win back."""

import numpy as np

from prepfold.quantization.fidelity import snr_db
from prepfold.quantization.layers import Layer
from prepfold.quantization.losses import Losses, decibels
from prepfold.quantization.weaknesses import weaknesses
from prepfold.results import LayerLoss

_TRIED, _EXPLAINED = 6, 20
"""So many of the worst layers are really put in 16 bits, and are searched for a cause."""
_NOTABLE = 0.02
"""The gain from a smaller share is less than the chance in measuring it."""
_PICTURES_IN_MEMORY = 4


def worst_first(losses: Losses) -> tuple[LayerLoss, ...]:
    replica, shares = losses.replica, losses.shares
    layers, order = replica.layers, np.argsort(-shares, kind="stable")
    gains = {layer: decibels(1 - noise / losses.total) for layer, noise in zip(layers, losses.by_layer, strict=True)}
    tried = [layers[at] for at in order[:_TRIED] if shares[at] >= _NOTABLE]
    for layer, noise in zip(tried, losses.without(tried), strict=True):
        # Two layers' errors can cancel by chance, which must not clear either.
        gains[layer] = max(gains[layer], decibels(noise) - decibels(losses.whole))
    pictures = losses.pictures[:_PICTURES_IN_MEMORY]
    exact = list(map(replica.exact, pictures))
    rounded = [replica.rounded({name: each[name] for name in replica.graph.inputs}) for each in pictures]
    explained = {layers[at] for at in order[:_EXPLAINED] if shares[at] > 0}

    def loss(position: int, layer: Layer) -> LayerLoss:
        tensor = layer.outputs[0]
        pairs = [[each[tensor] for each in some] for some in (exact, rounded)]
        is_comparable = replica.graph.is_float(tensor) and all(a.shape == b.shape for a, b in zip(*pairs, strict=True))
        return LayerLoss(
            name=layer.main.label,
            op="+".join(dict.fromkeys(node.op for node in layer.work)) or layer.main.op,
            tensor=tensor,
            position=position,
            gain_db=gains[layer] + 0.0,
            share=float(shares[position]),
            snr_db=snr_db(*pairs) if is_comparable else None,
            causes=weaknesses(replica, layer, exact) if layer in explained else (),
        )

    found = (loss(position, layer) for position, layer in enumerate(layers) if layer.work)
    return tuple(sorted(found, key=lambda each: (-each.gain_db, -each.share)))
