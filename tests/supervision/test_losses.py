"""Eq. 11 and the yardsticks' box losses, against arithmetic done by hand."""

import functools
import math

import jax
import numpy as np
import pytest

from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision import losses
from tests.supervision.scenery import scene, targets

GRID = Grid.of(16, (8,))  # cells at (4, 4), (12, 4), (4, 12) and (12, 12)
LABEL, REGION = (6, 4, 16, 6, 0), (12, 12, 4, 4, 0)
OWNER = np.array([[0, 0, -1, -1]])
CENTERNESS = math.sqrt(6 / 10), math.sqrt(2 / 14)
LOGITS = np.float32([[(0.5, -1), (-2, 1), (0, -3), (2, 2)]])
RAW = np.float32([[(9, 0.3), (9, -0.8), (9, 5), (9, 5)]])
BOXES = np.float32([[(6, 4, 6, 8, math.pi / 2), (10, 4, 16, 6, 0), (0,) * 5, (0,) * 5]])


def weak_terms(objects, owner, boxes):
    seen = scene(GRID, objects, owner, boxes=boxes, raw=RAW, logits=LOGITS)
    box_term = losses.box_by_centerness(seen, distance=losses.hull_distance)
    return losses.focal_and_centerness(seen) | box_term


@pytest.fixture(scope="module")
def terms():
    compiled = jax.jit(weak_terms)
    return lambda ignore=False, owner=OWNER: compiled(
        targets([[LABEL, REGION]], [[1, 0]], ignore=[False, ignore]), owner, BOXES
    )


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def focal(logit, is_object):
    right = sigmoid(logit) if is_object else 1 - sigmoid(logit)
    return -(0.25 if is_object else 0.75) * (1 - right) ** 2 * math.log(right)


def focal_sum(cells, positives):
    return sum(focal(LOGITS[0, i, c], c == 1 and i < positives) for i in cells for c in (0, 1))


def test_the_class_term_is_focal_loss_over_the_count_of_positives(terms):
    assert terms()["loss/class"] == pytest.approx(focal_sum(range(4), 2) / 2, rel=1e-5)


def test_an_ignored_region_is_not_background(terms):
    assert terms(ignore=True)["loss/class"] == pytest.approx(focal_sum(range(3), 2) / 2, rel=1e-5)


def test_the_centerness_term_is_cross_entropy_against_the_horizontal_label(terms):
    expected = sum(
        -c * math.log(sigmoid(logit)) - (1 - c) * math.log(1 - sigmoid(logit))
        for c, logit in zip(CENTERNESS, (0.3, -0.8), strict=True)
    )
    assert terms()["loss/centerness"] == pytest.approx(expected / 2, rel=1e-5)


def test_the_box_term_is_log_iou_of_the_hull_weighted_by_centerness(terms):
    expected = np.average(-np.log([8 / 16, 12 / 20]), weights=CENTERNESS)
    assert terms()["loss/box"] == pytest.approx(expected, rel=1e-5)


def test_an_image_with_no_object_has_only_a_class_term(terms):
    found = terms(owner=np.full((1, 4), -1))
    assert found["loss/class"] == pytest.approx(focal_sum(range(4), 0), rel=1e-5)
    assert found["loss/box"] == found["loss/centerness"] == 0


@functools.cache
def with_gradient(distance):
    return jax.jit(jax.value_and_grad(distance))


def measure(distance, box, label, **flags):
    return with_gradient(distance)(np.float32(box), targets(label, **flags))


HULL_AT_30 = 40 * math.cos(math.pi / 6) + 5, 20 + 10 * math.cos(math.pi / 6)  # of 40 x 10


def test_a_hull_cannot_tell_a_box_from_its_mirror_image_but_trains_the_angle():
    label = (0, 0, *HULL_AT_30, 0)
    for angle in (math.pi / 6, -math.pi / 6):
        assert measure(losses.hull_distance, (0, 0, 40, 10, angle), label)[0] < 1e-5
    assert measure(losses.hull_distance, (0, 0, 40, 10, 0.2), label)[1][4] < -0.1


def test_fcos_compares_the_rotated_boxes():
    loss, _ = measure(losses.rotated_distance, (0, 0, 40, 10, 0.3), (0, 0, 10, 40, 0.3))
    assert loss == pytest.approx(math.log(7), rel=1e-5)


def test_circumscribed_iou_works_in_the_turned_label_s_frame_and_leaves_the_angle_alone():
    turn, width = 1.0, HULL_AT_30[0]
    box = (5 * math.cos(turn), 5 * math.sin(turn), 40, 10, turn + math.pi / 6)
    loss, gradient = measure(losses.circumscribed_distance, box, (0, 0, *HULL_AT_30, turn))
    assert loss == pytest.approx(math.log((width + 5) / (width - 5)), rel=1e-4)
    assert gradient[4] == 0 and gradient[0] > 0


@pytest.mark.parametrize(("turn", "size"), [(0.7, (20, 10)), (0.9, (10, 20))])
def test_an_angle_free_object_is_compared_along_the_nearest_axes(turn, size):
    box, label = (0, 0, *size, 0.4), (0, 0, 20, 10, turn)
    assert measure(losses.circumscribed_distance, box, label, angle_free=True)[0] < 1e-5
    assert measure(losses.circumscribed_distance, box, label)[0] > 0.2


@pytest.mark.parametrize(
    "distance", [losses.hull_distance, losses.rotated_distance, losses.circumscribed_distance]
)
def test_a_box_with_no_size_has_a_finite_loss_and_gradient(distance):
    loss, gradient = measure(distance, (0, 0, 0, 0, 0), (0, 0, 20, 10, 0))
    assert loss == pytest.approx(-math.log(1e-6)) and np.isfinite(gradient).all()


def test_a_crowd_of_four_weighs_twice_a_lone_object_of_another_class():
    grid = Grid.of(32, (8,))
    labels = targets([[(4, 4, 8, 8, 0)] * 7], [[0, 0, 0, 0, 1, 1, -1]])  # the sixth has no cell
    owner = np.array([[0, 0, 1, 2, 3, 4] + [-1] * 10])
    seen = scene(grid, labels, owner, logits=np.zeros((1, 16, 3)))
    by_class, by_cell = losses.class_weights(seen, 0.5)
    np.testing.assert_allclose(by_class, [[[0.5, 1, 1]]])
    np.testing.assert_allclose(by_cell, [[0.5] * 5 + [1] + [0] * 10])
