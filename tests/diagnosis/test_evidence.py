import numpy as np
import pytest

from prepfold.diagnosis.conclusion import diagnosis
from prepfold.diagnosis.discriminant import Discriminant
from prepfold.diagnosis.dumps import View
from prepfold.diagnosis.fit import fit, kept
from prepfold.diagnosis.ranking import Explanation
from prepfold.diagnosis.readings import Evidence, Match, Reading
from prepfold.diagnosis.simulations import FLOAT, Quantizer, Simulation


@pytest.mark.parametrize(("trims", "expected"), [(False, "none"), (True, "unexplained")])
def test_wild_simulations_excuse_a_wrong_output_only_if_their_ranges_are_the_calibrated_ones(trims, expected):
    board, exact, unrelated, *noise = np.random.default_rng(0).normal(size=(11, 1, 4, 20, 20))
    evidence = [Evidence(0, "y", [Reading(View(board.ravel()), board.shape)])]
    outputs = {FLOAT: exact, Simulation(Quantizer()): exact + 0.1 * noise[0]}
    outputs |= {Simulation(Quantizer(trims=trims), seed): exact + 2 * noise[seed] for seed in range(1, 8)}
    runs = {simulation: kept(evidence, [{"y": each}]) for simulation, each in outputs.items()}
    nothing = Explanation((), runs, fit(evidence, list(runs.values())))
    assert diagnosis(evidence, [nothing], [{"y": unrelated}], None).causes[0].id == expected


def test_the_gain_of_codes_is_no_evidence():
    pattern = np.random.default_rng(0).normal(size=(1, 4, 20, 20))
    reading = Reading(View(np.rint(30 * pattern).ravel()), pattern.shape)
    *_, as_codes = reading.matches([reading.table(gain * pattern + gain) for gain in (0.8, 1, 1.3)])
    assert "not-dequantized" in as_codes.excuses
    assert np.abs(as_codes.ours - reading.theirs).max() < 0.6


def test_the_odds_of_a_discriminant_mean_what_they_say():
    """Noise of a few strong kinds and a white rest, and a mistake of a tenth of that rest."""
    rng, odds = np.random.default_rng(0), []
    for _ in range(150):
        kinds, effect = rng.normal(size=(4, 250, 4)), 0.1 * rng.normal(size=(250, 4))
        shared = np.tensordot(rng.normal(size=(18, 4)), kinds, 1)
        right, wrong = (np.float32(shared + rng.normal(size=shared.shape) + shift) for shift in (0, effect))
        right[1], wrong[1] = 0, effect  # The float model; the board comes before it.
        readings = [Reading(View(board.ravel()), (1, 250, 4)) for board in (right[0], wrong[0])]
        odds.append(
            [Discriminant([Match(each, right[1:], {})]).log_odds([Match(each, wrong[1:], {})]) for each in readings]
        )
    if_right, if_wrong = np.array(odds).T
    assert np.mean(if_right > np.log(12)) < 1 / 12 / 2
    assert np.median(if_right) < 0 < np.median(if_wrong)
    assert 0.3 < np.mean(np.exp(-if_wrong)) < 3  # For true odds it is 1.
