"""Eq. 1, 12 and 13, and H2RBox-v2's symmetry loss."""

import functools
import math

import jax
import numpy as np
import pytest

from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision import consistency
from tests.supervision.scenery import cell, scene, targets

GRID = Grid.of(32, (8,))
QUARTER, SIXTH = math.pi / 2, math.pi / 6
CROSSED = math.log(7)  # the size loss of 4 x 1 against 1 x 4


def test_a_quarter_turn_takes_the_top_left_cell_to_the_top_right():
    partner, on_grid = jax.jit(lambda: consistency.partners(GRID, QUARTER))()
    assert on_grid.all()
    np.testing.assert_array_equal(partner.reshape(4, 4), np.rot90(np.arange(16).reshape(4, 4)))
    assert partner[cell(GRID, 4, 4)] == cell(GRID, 28, 4)


def test_a_partner_is_the_cell_of_the_same_level_that_holds_eq_1_s_point():
    grid, turn = Grid.of(160, (8, 64)), 0.7  # 64 does not divide 160
    partner, on_grid = jax.device_get(jax.jit(lambda: consistency.partners(grid, turn))())
    landed = (grid.points @ [1, 1j] - (80 + 80j)) * np.exp(1j * turn) + (80 + 80j)
    landed = np.column_stack([landed.real, landed.imag])
    limit = np.where(grid.strides == 8, 160, 192)
    np.testing.assert_array_equal(on_grid, (landed.min(1) >= 0) & (landed.max(1) < limit))
    assert not on_grid.all()
    assert (grid.strides[partner] == grid.strides)[on_grid].all()
    assert (abs(grid.points[partner] - landed).max(1) <= grid.strides / 2)[on_grid].all()


@pytest.mark.parametrize(
    ("target", "seen", "h2rbox", "printed", "direct"),
    [
        ((4, 1, 30), (4, 1, 30), 0, 0, 0),
        ((4, 1, 30), (4, 1, -150), 0, 0, 0),
        ((4, 1, 30), (2, 1, 0), *[math.log(2) + 0.5] * 3),
        ((4, 1, 30), (4, 1, -30), *[math.sqrt(3) / 2] * 3),  # the mirror image
        ((4, 1, 30), (1, 4, -60), 0, 0.5, CROSSED + 1),  # the same box, with its sides swapped
        ((4, 1, 0), (1, 4, -90), 0, 1, CROSSED + 1),  # likewise
        ((4, 1, 0), (1, 4, 0), 1, 0, CROSSED),  # a box across it, which the paper's form accepts
    ],
)
def test_the_three_forms_of_eq_13(target, seen, h2rbox, printed, direct):
    boxes = [np.float32([0, 0, w, h, math.radians(degrees)]) for w, h, degrees in (target, seen)]
    for form, expected in {"h2rbox": h2rbox, "printed": printed, "direct": direct}.items():
        branches = jax.jit(consistency.branches, static_argnums=2)(*boxes, form)
        assert min(map(float, branches)) == pytest.approx(expected, abs=1e-5), form


# Two positives: one at its label's centre, and one with a centerness of a half.
SURE, UNSURE = cell(GRID, 4, 4), cell(GRID, 20, 12)
LABELS = targets([[(4, 4, 6, 6, 0), (23, 12, 10, 6, 0)]])


@functools.partial(jax.jit, static_argnums=0)
def eq_12(minimum, boxes, turn):
    owner = np.full((1, 16), -1)
    owner[0, [SURE, UNSURE]] = 0, 1

    def loss(boxes):
        seen = scene(GRID, LABELS, owner, boxes=boxes, turn=turn)
        terms = consistency.rotation_consistency(seen, form="h2rbox", minimum=minimum, weight=0.4)
        return terms["loss/consistency"], terms["watch/second_branch"]

    return jax.value_and_grad(loss, has_aux=True)(boxes)


def views(sure, unsure):
    """4 x 1 boxes at angle 0, and these answers at their partners after a quarter turn."""
    boxes = np.tile(np.float32([0, 0, 4, 1, 0]), (2, 16, 1))
    boxes[1, [cell(GRID, 28, 4), cell(GRID, 20, 20)], 2:] = sure, unsure
    return boxes


def test_eq_12_is_a_mean_by_centerness_and_both_views_get_gradients():
    boxes = views((4, 1, QUARTER + SIXTH), (2, 1, QUARTER))
    (loss, second), gradient = eq_12("batch", boxes, QUARTER)
    assert loss == pytest.approx(0.4 * (0.5 + math.log(2) / 2) / 1.5, rel=1e-5)
    assert second == 0
    slope = 0.4 * math.cos(SIXTH) / 1.5
    assert gradient[0, SURE, 4] == pytest.approx(-slope, rel=1e-4)
    assert gradient[1, cell(GRID, 28, 4), 4] == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    ("minimum", "loss", "second"), [("location", 0, 2 / 3), ("batch", 0.4 * (CROSSED + 1) / 3, 1)]
)
def test_the_minimum_is_taken_at_each_location_or_once_for_the_batch(minimum, loss, second):
    found, _ = eq_12(minimum, views((1, 4, 0), (4, 1, QUARTER)), QUARTER)
    np.testing.assert_allclose(found, (loss, second), atol=1e-5)


def test_a_cell_that_leaves_the_turned_view_is_left_out():
    # At 45 degrees the corner leaves. What remains weighs a half, and the divisor stays at 1.
    (loss, _), _ = eq_12("batch", views((4, 1, 0), (4, 1, 0)), math.pi / 4)
    assert loss == pytest.approx(0.4 * 0.5 * math.sqrt(0.5), rel=1e-5)


@jax.jit
def symmetry(raw, owner, objects, turn, flipped):
    def loss(raw):
        seen = scene(GRID, objects, owner, raw=raw, turn=turn, flipped=flipped)
        return consistency.symmetry(seen, weight=0.2)["loss/consistency"]

    return jax.value_and_grad(loss)(raw)


def symmetry_of(first, second, turn=0.0, flipped=False, angle_free=False):
    """One object with cells at these angles in each view, and another in the first view only."""
    raw, owner = np.zeros((2, 16, 8), np.float32), np.full((2, 16), -1)
    raw[:, :, 4] = 3  # the background's code must not count
    for view, angles in enumerate((first, second)):
        owner[view, : len(angles)] = 1
        phases = np.add.outer(2 * np.array(angles), np.radians([0, 120, 240]))
        raw[view, : len(angles), 4:7] = np.cos(phases)
    owner[0, -1] = 0
    return symmetry(raw, owner, targets(np.ones((2, 2, 5)), angle_free=angle_free), turn, flipped)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (([0.2, 0.4], [1.3], 1.0), 0),
        (([0.2, 0.4], [1.3 - math.pi], 1.0), 0),
        (([0.2, 0.4], [1.8], 1.0), 0.5**2 / 2),  # across the seam at a quarter turn
        (([0.3], [0.0], 1.0), 1.3 - 0.5),
        (([0.3], [-0.3], 0.0, True), 0),
        (([0.3], [0.3], 0.0, True), 0.6**2 / 2),
        (([0.3], [0.0], 1.0, False, True), 0),  # angle-free
        (([0.3], [], 1.0), 0),  # not in both views
    ],
)
def test_an_object_s_angle_must_follow_the_turn_or_the_flip(case, expected):
    loss, gradient = symmetry_of(*case)
    assert loss == pytest.approx(0.2 * expected, abs=1e-6)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("target", "seen", "progress", "expected"),
    [
        ((4, 1, 30), (4, 1, 30), 0.5, 0),
        ((4, 1, 30), (1, 4, -60), 0.5, 0),  # the same box, with its sides swapped
        ((4, 1, 0), (1, 4, 0), 0.5, 0.4 * 4),  # a box across it
        ((2.1, 2, 45), (2.1, 2, -45), 0.5, 0.4 * 4),  # near squares get no choice of branch
        ((1, 4, 30), (1, 2, 0), 0.5, 0.4 * (math.log(2) + 4 * 0.5)),
        ((4, 1, 30), (4, 1, 30), 0.01, SIXTH),  # at first, boxes are held upright
    ],
)
def test_the_long_side_form(target, seen, progress, expected):
    pair = np.float32([[0, 0, w, h, math.radians(degrees)] for w, h, degrees in (target, seen)])
    owner = np.where(np.arange(16) == SURE, 0, -1)[None]
    boxes = jax.numpy.repeat(pair[:, None], 16, axis=1)
    both = scene(GRID, LABELS, owner, boxes=boxes)._replace(progress=progress)
    terms = consistency.long_side_consistency(both, weight=0.4)
    assert terms["loss/consistency"] == pytest.approx(expected, abs=1e-5)
