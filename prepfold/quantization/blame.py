"""The layers of a simulated model, by what keeping each in 16 bits would win back."""

from collections.abc import Sequence

import numpy as np

from prepfold.graph import Array
from prepfold.graph.threads import in_parallel
from prepfold.quantization.layers import Layer
from prepfold.quantization.losses import Losses, decibels
from prepfold.quantization.statistics import SignalToNoise
from prepfold.quantization.weaknesses import weaknesses
from prepfold.results import LayerLoss

_TRIED, _EXPLAINED = 6, 20
"""So many of the worst layers are really put in 16 bits, and are searched for a cause."""
_NOTABLE = 0.02
"""The gain from a smaller share is less than the chance in measuring it."""
_PICTURES_IN_MEMORY = 4


def worst_first(losses: Losses) -> tuple[LayerLoss, ...]:
    simulator, model, shares = losses.simulator, losses.simulator.model, losses.shares
    layers, order = model.layers, np.argsort(-shares, kind="stable")
    gains = {layer: decibels(1 - noise / losses.total) for layer, noise in zip(layers, losses.by_layer, strict=True)}
    tried = [layers[at] for at in order[:_TRIED] if shares[at] >= _NOTABLE]
    for layer, noise in zip(tried, losses.without(tried), strict=True):
        # Two layers' errors can cancel by chance, which must not clear either.
        gains[layer] = max(gains[layer], decibels(noise) - decibels(losses.whole))
    pictures = losses.pictures[:_PICTURES_IN_MEMORY]
    results = [layer.outputs[0] for layer in layers if model.graph.is_float(layer.outputs[0])]
    exact = in_parallel(simulator.exact, pictures)
    rounded = in_parallel(lambda feeds: simulator.rounded(feeds, results), pictures)
    snr_db = {name: _snr_db([each[name] for each in exact], [each[name] for each in rounded]) for name in results}
    with np.errstate(invalid="ignore"):
        causes = {layers[at]: weaknesses(simulator, layers[at], exact) for at in order[:_EXPLAINED] if shares[at] > 0}

    def loss(position: int, layer: Layer) -> LayerLoss:
        return LayerLoss(
            name=layer.main.label,
            op="+".join(dict.fromkeys(node.op for node in layer.work)),
            tensor=layer.outputs[0],
            position=position,
            gain_db=gains[layer] + 0.0,
            share=float(shares[position]),
            snr_db=snr_db.get(layer.outputs[0]),
            causes=causes.get(layer, ()),
        )

    found = (loss(position, layer) for position, layer in enumerate(layers) if layer.work)
    return tuple(sorted(found, key=lambda each: (-each.gain_db, -each.share)))


def _snr_db(exact: Sequence[Array], rounded: Sequence[Array]) -> float | None:
    ratio = SignalToNoise()
    for theirs, ours in zip(exact, rounded, strict=True):
        if theirs.shape != ours.shape:
            return None
        ratio.add(theirs, ours)
    return ratio.decibels
