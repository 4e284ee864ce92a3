"""Which of two explanations gave the board's output, where they differ by less than its noise.

The board is projected on the direction in which their simulations differ most, for their scatter. Each in turn then
plays the board, which shows what such a projection is worth.
"""

from collections.abc import Sequence

import numpy as np

from prepfold.diagnosis.readings import Match, covariance
from prepfold.graph import Array

_CAUTION = 0.3
"""Keeps the direction from trusting a few simulations' scatter too far."""
_SIMULATIONS_TO_WHITEN = 12
"""Enough for the covariance of the channels; more only take time."""
_QUIETEST_POSITION, _QUIETEST_ANYWHERE = 0.1, 0.01
"""The least noise that a position is credited with, as a share of the mean and outright: none may decide alone."""
_OWN_SPREAD = 0.75
"""A side's spread is this much its own, and otherwise its rival's, which steadies an estimate from few draws."""
_FAIR_EXCESS, _COST_OF_EXCESS = 2, 5
"""A board may be this much noisier than a side's simulations. Beyond that it counts against the side, by this much."""
_TINY = 1e-9
_FLOAT_WEIGHT = 6
"""In simulations. The float model shows a mistake's effect free of noise, though not quite as a board has it."""


class Discriminant:
    """Holds rivals against one explanation. Each has the float model's tables first, and then the same simulations'."""

    def __init__(self, leader: Sequence[Match]) -> None:
        self._readings = [each.reading for each in leader]
        self._weights = [_whitening(each) for each in leader]
        self._leader = self._misses(leader)
        self._products = self._leader @ self._leader.T

    def accepts(self, rival: Sequence[Match]) -> bool:
        return all(each.reading is reading for each, reading in zip(rival, self._readings, strict=True))

    def log_odds(self, rival: Sequence[Match]) -> float:
        """For the rival."""
        misses = self._misses(rival)
        across = self._leader @ misses.T
        return _log_odds(np.block([[self._products, across], [across.T, misses @ misses.T]]).astype(np.float64))

    def _misses(self, matches: Sequence[Match]) -> Array:
        """For each simulation, how it differs from the board, as one long vector."""
        return np.hstack(
            [
                ((each.ours - each.reading.theirs) @ channels * positions).reshape(len(each.ours), -1)
                for each, (channels, positions) in zip(matches, self._weights, strict=True)
            ]
        )


def _whitening(match: Match) -> tuple[Array, Array]:
    """Factors that make the noise about equal in all channels, and at all positions."""
    noise = np.concatenate([match.ours[1 : 1 + _SIMULATIONS_TO_WHITEN], [match.reading.theirs]]) - match.mean
    channels = np.linalg.inv(np.linalg.cholesky(covariance(np.vstack(noise), match.reading.floor))).T.astype(np.float32)
    power = np.mean((noise @ channels) ** 2, axis=(0, 2))[:, None]
    return channels, (power + _QUIETEST_POSITION * power.mean() + _QUIETEST_ANYWHERE) ** -0.5


def _log_odds(gram: Array) -> float:
    """All that follows blends the two sides' misses, so their products are enough. The board is the blend of none."""
    count = len(gram) // 2
    simulations = np.arange(1, count)
    board, board_noise = _project(gram, simulations, np.zeros((1, 2 * count)))
    played = [
        _project(gram, simulations[simulations != each], np.eye(2 * count)[[each, count + each]])
        for each in simulations
    ]
    places, noise = (np.array(each) for each in zip(*played, strict=True))
    excess = board_noise[0] / (noise.mean(axis=0).diagonal() + _TINY)
    spread = places.var(axis=0, ddof=1)
    blended = _OWN_SPREAD * spread + (1 - _OWN_SPREAD) * spread[::-1]
    variance = blended * max(excess.min(), 1) * (1 + 1 / len(simulations)) + _TINY
    reach = max(np.diff(places.mean(axis=0))[0] / 2, 0)
    # Student's t, since the scatter is known from a few simulations only.
    freedom = len(simulations)
    misplaced = (freedom + 1) * np.log1p((board + np.array([reach, -reach])) ** 2 / (freedom * variance))
    too_noisy = _COST_OF_EXCESS * np.log1p(np.log(np.maximum(excess / _FAIR_EXCESS, 1)) ** 2)
    return float(-np.diff(misplaced + np.log(variance) + too_noisy)[0] / 2)


def _project(gram: Array, simulations: Array, points: Array) -> tuple[Array, Array]:
    """Where `points` lie between the two sets of `simulations`, and their squared distance from each set."""
    sides = np.eye(len(gram)).reshape(2, -1, len(gram))
    means = sides[:, simulations].mean(axis=1)
    scatter = np.vstack(sides[:, simulations] - means[:, None])
    centres = len(simulations) * means + _FLOAT_WEIGHT * sides[:, 0]
    effect = (centres[1] - centres[0]) / (len(simulations) + _FLOAT_WEIGHT)
    inner = scatter @ gram @ scatter.T
    inner += (_CAUTION * inner.trace() / len(inner) + _TINY) * np.eye(len(inner))
    direction = effect - np.linalg.solve(inner, scatter @ gram @ effect) @ scatter
    offsets = points[:, None] - means
    return (points - means.mean(axis=0)) @ gram @ direction, ((offsets @ gram) * offsets).sum(axis=-1)
