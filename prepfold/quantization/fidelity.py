"""How close quantized outputs are to the float model's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from prepfold.graph import Array
from prepfold.quantization.sharing import unequal_parts
from prepfold.quantization.tasks import task_agreements
from prepfold.results import OutputAccuracy

_EXACT_DB = 150.0
"""Beyond what float32 holds. JSON has no infinity."""


def fidelity(exact: Sequence[Mapping[str, Array]], rounded: Sequence[Mapping[str, Array]]) -> list[OutputAccuracy]:
    """Both have the outputs for each picture."""
    tasks = task_agreements(exact, rounded)
    outputs = (_of_output(name, [each[name] for each in exact], [each[name] for each in rounded]) for name in exact[0])
    return [replace(each, task=tasks.get(each.name)) for each in outputs]


def snr_db(exact: Sequence[Array], rounded: Sequence[Array]) -> float | None:
    pairs = [(np.nan_to_num(a.astype(np.float64)), np.nan_to_num(b)) for a, b in zip(exact, rounded, strict=True)]
    with np.errstate(over="ignore"):
        signal, noise = sum(np.square(a).sum() for a, _ in pairs), sum(np.square(a - b).sum() for a, b in pairs)
    if not 0 < signal < np.inf:
        return None
    return float(-10 * np.log10(np.clip(noise / signal, 10 ** (-_EXACT_DB / 10), 10 ** (_EXACT_DB / 10))))


def _of_output(name: str, exact: Sequence[Array], rounded: Sequence[Array]) -> OutputAccuracy:
    if not all(isinstance(a, np.ndarray) and a.shape == b.shape for a, b in zip(exact, rounded, strict=True)):
        return OutputAccuracy(name=name, snr_db=None)
    if exact[0].dtype.kind != "f":
        equal = np.concatenate([(a == b).ravel() for a, b in zip(exact, rounded, strict=True)])
        return OutputAccuracy(
            name=name, snr_db=snr_db(exact, rounded), agreement=float(equal.sum() / max(equal.size, 1))
        )
    small = None
    if len({each.shape for each in exact}) == 1 and (parts := unequal_parts(exact[0])):
        axis, large = parts
        small = snr_db(*([each.compress(~large, axis) for each in some] for some in (exact, rounded)))
    return OutputAccuracy(name=name, snr_db=snr_db(exact, rounded), small_part_snr_db=small)
