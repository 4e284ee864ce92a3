"""Judging the differences between two models, over all the probes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from prepfold.results import Check
from prepfold.verification.difference import Difference
from prepfold.verification.probes import Probe

FLOAT32_TOLERANCE = 1e-4
FLOAT16_TOLERANCE = 1e-2
"""One float16 rounding is already 5e-4; this allows some twenty to add up."""
NO_RESPONSE = "no tensor responded to the probes, so they prove nothing"

_NOISE_MARGIN, _CHANNEL_NOISE_MARGIN = 4, 16
"""The original's own noise is one draw, and so is the error that is held against it. A channel has fewer values."""
_STEP_NEAR_ONE = {FLOAT32_TOLERANCE: 2.0**-22, FLOAT16_TOLERANCE: 2.0**-10}
"""Sigmoid and Tanh move in steps of about this size, however small their result is."""


class _Error(NamedTuple):
    size: float
    """As a share of the largest comparable value."""
    probe: Probe
    channel: str = ""


@dataclass
class ErrorStatistics:
    tolerance: float | None
    outputs: tuple[str, ...]
    order: tuple[str, ...]
    """The tensors in the order in which they are computed."""
    is_feature_map: Callable[[str], bool]
    differences: dict[str, dict[Probe, Difference]] = field(default_factory=lambda: defaultdict(dict))
    noise: dict[tuple[str, Probe], list[Difference]] = field(default_factory=lambda: defaultdict(list))
    """How far the original's own tensors move when it is disturbed by no more than rounding."""
    sensitive: dict[str, str] = field(default_factory=dict)
    unverified: list[str] = field(default_factory=list)
    problem: str | None = None
    culprit: str | None = None

    def add(self, name: str, probe: Probe, difference: Difference) -> None:
        # An approximation may move integers, but nothing else that is a mismatch.
        if difference.mismatch and (self.tolerance or difference.largest != 1):
            self.fail(f"{name!r} {difference.mismatch} on the {probe.name} probe", name)
        self.differences[name][probe] = difference

    def fail(self, problem: str, culprit: str | None = None) -> None:
        if self.problem is None:
            self.problem, self.culprit = problem, culprit

    def absorb(self, other: "ErrorStatistics") -> None:
        """What was found for a region takes the place of what the whole model showed of its result."""
        if not self.off([name for name in other.differences if name in self.differences]):
            self.differences.update(other.differences)
            self.noise.update(other.noise)
        if other.problem:
            self.fail(other.problem, other.culprit)

    def off(self, names: Iterable[str] | None = None) -> list[tuple[str, Probe]]:
        limit = self.tolerance or np.inf
        names = self.differences if names is None else names
        return [(name, each.probe) for name in names for each in self._errors(name) if each.size > limit]

    def set_aside(self, outputs_too: bool) -> None:
        """A tensor that the original itself does not hold steady, such as a sigmoid near 0, can judge nothing."""
        for name, probe in self.off():
            own = max((each.largest for each in self.noise[name, probe]), default=0.0)
            found, peak = self.differences[name][probe], self._peak(name, probe) or 1.0
            if (outputs_too or probe.is_extreme) and found.largest <= _NOISE_MARGIN * own < np.inf:
                del self.differences[name][probe]
                if not probe.optional:
                    self.sensitive[name] = (
                        f"{name!r} differs by {found.largest / peak:.1e}, but rounding its input moves the "
                        f"original's own by {own / peak:.1e}"
                    )

    def unjudged(self, names: list[str]) -> list[str]:
        """Those of the tensors about which the probes showed nothing."""
        seen = {name for name, found in self.differences.items() if any(each.peak for each in found.values())}
        return [name for name in names if name not in seen or name in self.sensitive]

    def _peers(self, name: str, probe: Probe) -> list[Difference]:
        """On a flat picture a tensor can all but vanish, so its size is the largest on any probe of no wider range."""
        return [each for other, each in self.differences[name].items() if other.reach <= probe.reach]

    def _peak(self, name: str, probe: Probe) -> float:
        return max(each.peak for each in self._peers(name, probe))

    def _errors(self, name: str) -> Iterator[_Error]:
        for probe, found in self.differences[name].items():
            peak = self._peak(name, probe)
            errors = [_Error(found.largest / peak if peak else found.largest and max(found.largest, 1.0), probe)]
            if self.tolerance and found.largests and 0 < errors[0].size <= self.tolerance:
                errors += self._channel_errors(name, probe, peak)
            yield max(errors, key=_size)

    def _channel_errors(self, name: str, probe: Probe, peak: float) -> Iterator[_Error]:
        """Scores beside pixel coordinates have a scale of their own, unless that is no more than their noise."""
        assert self.tolerance
        peers = [each.peaks for each in self._peers(name, probe) if each.peaks]
        for key, errors in (self.differences[name][probe].largests or {}).items():
            # Rows and columns hold no channels, and neither does an axis whose length varies.
            if all(key in each for each in peers) and not (key[0] > 1 and self.is_feature_map(name)):
                moves = [each.largests[key] for each in self.noise[name, probe] if each.largests]
                rounding = _STEP_NEAR_ONE[self.tolerance] + _CHANNEL_NOISE_MARGIN * np.max(moves, axis=0, initial=0)
                scales = np.maximum(np.max([each[key] for each in peers], axis=0), rounding / self.tolerance)
                shares = errors / np.minimum(scales, peak)
                yield _Error(float(shares.max()), probe, f" at index {shares.argmax()} of axis {key[0]}")

    def check(self, has_inputs: bool = True) -> Check:
        """The result. It blames the earliest tensor that is off, since later ones only inherit the error."""
        errors = {name: max(self._errors(name), key=_size) for name, found in self.differences.items() if found}
        off = [name for name, error in errors.items() if error.size > (self.tolerance or np.inf)]
        worst = max(errors, key=lambda name: errors[name].size, default=None)
        blamed = next(filter(set(off).__contains__, (*self.order, *off)), None)
        problem, culprit = self.problem, self.culprit
        if blamed and (not problem or (culprit in off and culprit != blamed)):
            size, probe, channel = errors[blamed]
            problem = f"{blamed!r} is off by {size:.1e} of its largest value{channel} on the {probe.name} probe"
            culprit = blamed
        unverified = list(dict.fromkeys(self.unverified))
        if has_inputs and not any(map(_responds, self.differences.values())):
            unverified.append(NO_RESPONSE)
        return Check(
            passed=problem is None,
            max_error=errors[worst].size if worst else 0.0,
            output_error=max((errors[name].size for name in self.outputs if name in errors), default=None),
            tolerance=self.tolerance,
            cosine=min((e.cosine for name in self.outputs for e in self.differences[name].values()), default=1.0),
            tensor=culprit if problem else worst,
            tensors=len(errors),
            probes=tuple({probe.name: None for found in self.differences.values() for probe in found}),
            problem=problem,
            unverified=tuple(unverified),
            sensitive=tuple(self.sensitive.values()),
        )


def _size(error: _Error) -> float:
    return error.size


def _responds(found: Mapping[Probe, Difference]) -> bool:
    return len({each.fingerprint for each in found.values()}) > 1
