import numpy as np
import pytest

from bghr_jax import geometry
from bghr_jax.geometry.family import box_at
from bghr_jax.refining.search import TURNS
from tests.refining.painting import boxes_on_grid, iou

LABELS = np.vstack([np.random.default_rng(0).uniform(5, 47, (50, 2)), [[30, 30], [47, 1]]])


@pytest.mark.parametrize("roundness", [1, 1.4, 2])
def test_every_box_spans_its_label(roundness):
    boxes = box_at(TURNS.astype(float), LABELS[:, None], roundness)
    axis = abs(np.stack([np.cos(boxes[..., 4]), np.sin(boxes[..., 4])], axis=-1))
    for side, parts in enumerate((axis, axis[..., ::-1])):
        span = np.linalg.norm(boxes[..., 2:4] * parts, roundness, axis=-1)
        np.testing.assert_allclose(span / LABELS[:, side, None], 1, atol=1e-3)


def test_the_middle_is_the_label_and_the_halves_are_mirror_twins():
    hulls = geometry.box_to_hbox(box_at(np.zeros(1), LABELS, 1.0))
    np.testing.assert_allclose(hulls[:, 2:], LABELS / 2, rtol=1e-3)
    left, right = (box_at(np.array([turn]), LABELS, 1.0) for turn in (-0.6, 0.6))
    np.testing.assert_allclose(left * [1, 1, 1, 1, -1], right)


def test_the_grid_comes_near_any_box():
    truth = boxes_on_grid(np.random.default_rng(0), 12, aspect=(1.2, 8)) * [0, 0, 1, 1, 1]
    family = box_at(TURNS, 2 * geometry.box_to_hbox(truth)[:, None, 2:], 1.0)
    assert iou(family, truth[:, None]).max(axis=1).min() > 0.9
