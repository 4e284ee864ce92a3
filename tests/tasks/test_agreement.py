"""Each task's agreement: 1 for the same answers, high for near ties, and low for what a user would notice."""

from itertools import groupby, product

import numpy as np
import pytest
from heads import OBJECTS, outputs
from meanings import agreement, fields, heat_maps, logits, noise, pictures, sigmoid, softmax, steps, task_of


def test_a_sure_class_that_is_lost_counts_and_a_near_tie_does_not():
    sure = logits(10, [0, 1, 2, 3])
    assert agreement(pictures(sure), pictures(sure)) == 1
    assert agreement(pictures(sure), pictures(logits(10, [0, 1, 2, 4]))) == pytest.approx(0.75, abs=0.01)
    tied, flipped = sure.copy(), sure.copy()
    tied[3, 4], flipped[3, 4] = sure[3, 3] - 0.02, sure[3, 3] + 0.02
    assert agreement(pictures(tied), pictures(flipped)) > 0.99


def test_the_same_class_with_a_much_lower_probability_is_a_loss():
    sure = logits(1000, [0, 1, 2, 3])
    assert agreement(pictures(sure), pictures(sure / 4)) < 0.92


def test_labels_agree_over_all_thresholds():
    exact = np.float32([[0.9, 0.5, 0.01]])
    assert agreement(pictures(exact), pictures(exact * [0.5, 1, 5]), "multilabel") == pytest.approx(0.75 / 1.2)


def test_the_background_cannot_carry_a_mask():
    exact = np.zeros((1, 100, 100), np.int64)
    exact[0, :10, :10] = 1
    chip = exact.copy()
    chip[0, :5] = 0
    assert agreement(pictures(exact), pictures(chip)) == 0.5


def test_a_mask_of_background_alone_proves_nothing():
    empty = pictures(np.zeros((2, 32, 32), np.int64))
    assert agreement(empty, empty) is None


def test_a_line_counts_as_a_whole_wherever_its_characters_lie():
    lines = [[0, 3, 0, 4, 0, 0], [5, 0, 5, 0, 6, 0]]
    exact, shifted, wrong = (
        pictures(map(steps, each)) for each in (lines, [[3, 3, 0, 0, 4, 0], lines[1]], [lines[0], [5, 5, 5, 0, 6, 0]])
    )
    assert agreement(exact, shifted, "text") == 1
    assert agreement(exact, wrong, "text") == pytest.approx(0.5, abs=0.01)


def test_another_line_counts_by_its_likelihood_over_all_paths():
    exact = softmax(2 * noise(5, 4) + [2, 0, 0, 0], 1)
    chip = steps([1, 0, 1, 2, 0], 4)
    likelihoods = {}
    for path in product(range(4), repeat=5):
        line = tuple(each for each, _ in groupby(path) if each)
        likelihoods[line] = likelihoods.get(line, 0) + exact[range(5), path].prod()
    best = tuple(each for each, _ in groupby(exact.argmax(axis=1)) if each)
    share, sure = likelihoods[1, 1, 2] / likelihoods[best], likelihoods[best]
    expected = (sure * share + (0.2 - sure) * share / 0.05) / 0.2  # It is unsure, and this line is no close rival.
    assert agreement(pictures([exact]), pictures([chip]), "text") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 1, 1), (1, 0.7, 0.9), (6, 0, 0.01)])
def test_heat_maps_agree_by_the_distance_of_their_peaks(shift, least, most):
    points = np.array([(5, 9), (30, 20), (40, 41)])
    exact, chip = (pictures([heat_maps(each)]) for each in (points, points + np.array([shift, 0])))
    assert least <= agreement(exact, chip) <= most


def test_coordinates_agree_by_their_distance_over_the_objects_size():
    points = np.float32([[(0, 0), (100, 0), (0, 50), (100, 50), (50, 25)]])
    assert agreement(pictures(points), pictures(points + np.array([4, 0]))) == pytest.approx(np.exp(-0.5))


def test_embeddings_that_share_a_large_mean_must_still_keep_their_neighbours():
    exact = noise(40, 64) + 20
    assert agreement(pictures(exact), pictures(exact + noise(40, 64, seed=1) / 20), "embed") > 0.98
    assert agreement(pictures(exact), pictures(exact + noise(40, 64, seed=1)), "embed") < 0.8


def test_a_large_constant_excuses_no_error_in_a_depth():
    exact = fields(1) + 100
    chip = exact + 0.2 * exact.std(axis=(1, 2, 3), keepdims=True)
    assert agreement(pictures(exact), pictures(chip), "dense") == pytest.approx(0.8, abs=1e-3)


def _scaled(objects, factor):
    return [(box, label, score * factor) for box, label, score in objects]


@pytest.mark.parametrize("family", ["yolov5", "yolov8", "ssd", "detr"])
def test_halved_scores_are_noticed_though_every_box_is_found(family):
    exact, chip = outputs(family), outputs(family, _scaled(OBJECTS, 0.5))
    assert agreement([exact], [exact]) == pytest.approx(1)
    assert agreement([exact], [chip]) == pytest.approx(0.5 / 1.6, abs=0.01)


def test_pictures_without_objects_prove_nothing():
    assert agreement([outputs("yolov8", [])], [outputs("yolov8", [])]) is None


def test_masks_count_as_well_as_their_boxes():
    exact = outputs("yolov8 with masks")
    exact["protos"] = fields(32)[:1]
    assert agreement([exact], [exact]) == pytest.approx(1)
    assert agreement([exact], [{**exact, "protos": fields(32, seed=1)[:1]}]) < 0.7


def test_key_points_count_as_well_as_their_boxes():
    rows = outputs("yolov8")["boxes"]
    points = np.tile(np.float32([100, 120, 0.9]).reshape(1, 3, 1), (1, 5, rows.shape[2]))
    exact, chip = ({"boxes": np.concatenate([rows, points * scale], axis=1)} for scale in (1, 1.1))
    assert agreement([exact], [exact]) == pytest.approx(1)
    assert agreement([exact], [chip]) < 0.1


def test_a_raw_head_agrees_by_its_scores_and_the_numbers_beside_them():
    scores = sigmoid(noise(1, 400, 3) - 6)
    scores[0, 7, 1] = 0.9
    exact = {"scores": scores, "offsets": noise(1, 400, 4)}
    assert task_of([exact], op="Sigmoid").outputs == ("scores", "offsets")
    assert agreement([exact], [{**exact, "scores": scores / 2}], op="Sigmoid") == pytest.approx(0.25 / 0.7)
    assert agreement([exact], [{**exact, "offsets": exact["offsets"] + 1}], op="Sigmoid") == 0


def test_a_flip_among_the_guesses_of_an_unsure_model_costs_their_difference():
    exact = np.log(np.float32([[0.54, 0.44, 0.019, 0.001]]))
    rival, stranger = exact[:, [1, 0, 2, 3]], exact[:, [3, 1, 2, 0]]
    assert agreement(pictures(exact), pictures(rival), "classify") == pytest.approx(0.9, abs=0.03)
    assert agreement(pictures(exact), pictures(stranger), "classify") < 0.05
