"""Eq. 3 to 10: centre sampling, AFSM and PRA, on boxes whose cells can be counted by hand."""

import functools
import math

import jax
import numpy as np
import pytest

from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision import assign, mine
from bghr_jax.supervision.records import Prediction
from tests.supervision.scenery import cell, places, targets

GRID = Grid.of(128, (8, 16))
CELLS = len(GRID.points)
PADDING = (1, 1, 1, 1, 1)


@jax.jit
def centre_sampling(objects, radius=1.5):
    return assign.centre_sampling(GRID, None, objects, 0, radius=radius, reach=8)


@jax.jit
def afsm(prediction, objects, radius=1.45):
    return mine.afsm(GRID, prediction, objects, 0, radius=radius, reach=8, alpha=1, beta=2)


best_predictions = jax.jit(functools.partial(mine.best_predictions, GRID))


def two(first, second=PADDING, **flags):
    return targets([first, second], [0, -1 if second is PADDING else 1], **flags)


def square(xs, ys, stride=8):
    return {(x, y, stride) for x in xs for y in ys}


def prediction(answers):
    """Specks with no confidence, but for `{cell: (box, probability of each class)}`."""
    boxes = np.tile(np.float32([-500, -500, 1, 1, 0]), (CELLS, 1))
    probabilities = np.full((CELLS, 2), 1e-4, np.float32)
    for index, (box, probability) in answers.items():
        boxes[index], probabilities[index] = box, probability
    return Prediction(np.log(probabilities / (1 - probabilities)), None, boxes)


def test_cells_lie_where_eq_3_puts_them():
    grid = Grid.of(32, (16, 32))
    assert grid.points.tolist() == [[8, 8], [24, 8], [8, 24], [24, 24], [16, 16]]
    assert grid.first.tolist() == [0, 0, 0, 0, 4]
    sizes = [len(Grid.of(side, (8, 16, 32, 64, 128)).points) for side in (1024, 800)]
    assert sizes == [21_824, 13_343]


def test_inside_is_the_whole_box_and_not_the_quadrant_that_eq_4_prints():
    boxes = np.float32([(16, 16, 20, 10, 0), (20, 20, 30, 4, math.pi / 4)])
    level, tilted = jax.jit(functools.partial(assign.inside, GRID))(boxes) & (GRID.strides == 8)
    assert places(GRID, level) == square((12, 20), (12, 20))
    assert places(GRID, tilted) == {(12, 12, 8), (20, 20, 8), (28, 28, 8)}


def test_centre_sampling_is_a_square_cut_to_the_box():
    owner = centre_sampling(two((60, 60, 60, 60, 0), (100, 20, 40, 10, 0)))
    assert places(GRID, owner == 0) == square((52, 60, 68), (52, 60, 68))
    assert places(GRID, owner == 1) == square((92, 100, 108), (20,))


def test_a_radius_of_1_45_loses_the_cells_that_1_5_just_reaches():
    objects = two((63.8, 60, 60, 10, 0))
    assert places(GRID, centre_sampling(objects, 1.5) == 0) == square((52, 60, 68), (60,))
    assert places(GRID, centre_sampling(objects, 1.45) == 0) == square((60, 68), (60,))


def test_a_cell_takes_a_box_whose_farthest_side_is_in_its_level_s_range():
    # The sides are 58 px from the centre, and the levels part at 64.
    owner = centre_sampling(two((60, 56, 116, 10, 0)))
    assert places(GRID, owner == 0) == square((60,), (52, 60)) | square((40, 72), (56,), 16)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_smaller_object_has_a_shared_cell(order):
    boxes = [(60, 60, 60, 60, 0), (60, 60, 10, 10, 0)]
    owner = centre_sampling(two(*(boxes[i] for i in order)))
    assert places(GRID, owner == order[1]) == {(60, 60, 8)}
    assert (owner == order[0]).sum() == 8


def test_padding_and_ignored_regions_get_no_cell():
    box = (60, 60, 60, 60, 0)
    assert (centre_sampling(targets([box, box], [-1, 0], ignore=[False, True])) == -1).all()


def divergence(predicted, label):
    """Eq. 7 and 8, with matrices."""

    def covariance(box):
        cos, sin = math.cos(box[4]), math.sin(box[4])
        turn = np.array([[cos, -sin], [sin, cos]])
        root = turn @ np.diag([box[2] / 2, box[3] / 2]) @ turn.T
        return root @ root

    p, g, offset = covariance(predicted), covariance(label), np.subtract(predicted[:2], label[:2])
    inverse = np.linalg.inv(g)
    ratio = np.linalg.det(g) / np.linalg.det(p)
    return (offset @ inverse @ offset + np.trace(inverse @ p) + np.log(ratio)) / 2 - 1


@pytest.mark.parametrize(("alpha", "beta"), [(1, 2), (1.5, 1), (0, 1)])
def test_match_scores_are_eq_10_and_with_no_alpha_eq_9(alpha, beta):
    box, labels = (63, 58, 50, 12, 0.6), [(60, 60, 48, 40, 0), (70, 50, 20, 30, 0)]
    found = jax.jit(mine.match_scores)(
        prediction({0: (box, (0.7, 0.2))}), two(*labels), alpha, beta
    )
    expected = [
        z**alpha * (1 / (divergence(box, label) + 1)) ** beta
        for z, label in zip((0.7, 0.2), labels, strict=True)
    ]
    np.testing.assert_allclose(np.exp(found[:, 0]), expected, rtol=1e-4)


def test_ko_takes_the_nearest_box_and_pm_weighs_confidence_in_the_label_s_class():
    label, near, sure = (60, 60, 40, 40, 0), (60, 60, 38, 38, 0), (60, 60, 44, 20, 0.7)
    answers = {
        cell(GRID, 60, 60): (near, (0.1, 0.99)),
        cell(GRID, 56, 56, 16): (sure, (0.9, 0.01)),  # another level competes too
        cell(GRID, 4, 4): (label, (0.99, 0.99)),  # perfect, but from outside the label
    }
    np.testing.assert_allclose(best_predictions(prediction(answers), two(label), 0, 2)[0], near)
    np.testing.assert_allclose(best_predictions(prediction(answers), two(label), 1, 2)[0], sure)


def test_afsm_adds_the_label_s_cells_inside_the_best_prediction():
    objects = two((60, 60, 56, 56, 0))
    beyond_the_label = (60, 60, 120, 6, math.pi / 4)
    predicted = prediction({cell(GRID, 60, 60): (beyond_the_label, 0.9)})
    centre, diagonal = square((52, 60, 68), (52, 60, 68)), {(x, x, 8) for x in range(36, 88, 8)}
    assert places(GRID, afsm(predicted, objects) == 0) == centre | diagonal
    assert places(GRID, afsm(predicted, objects, 0.0) == 0) == diagonal
    assert places(GRID, afsm(prediction({}), objects) == 0) == centre


def test_afsm_keeps_the_centre_when_predictions_have_no_size():
    empty = prediction({})
    owner = afsm(empty._replace(boxes=0 * empty.boxes), two((60, 60, 56, 56, 0)))
    assert (owner == 0).sum() == 9
