import chex
import jax
import numpy as np
import pytest

from bghr_jax import geometry

A, B = np.random.default_rng(0).uniform([0, 0, 40, 5, -4], [50, 50, 90, 30, 4], (2, 50, 5))


def covariance(box):
    cos, sin = np.cos(box[4]), np.sin(box[4])
    turn = np.array([[cos, -sin], [sin, cos]])
    return turn @ np.diag(box[2:4] ** 2 / 4) @ turn.T


def test_kld_is_the_textbook_divergence():
    expected = []
    for a, b in zip(A, B, strict=True):
        p, t, offset = covariance(a), covariance(b), a[:2] - b[:2]
        ratio = np.linalg.solve(t, p)
        distance = offset @ np.linalg.solve(t, offset)
        expected.append((distance + np.trace(ratio) - np.log(np.linalg.det(ratio))) / 2 - 1)
    np.testing.assert_allclose(geometry.kld(A, B), expected, rtol=1e-4)


def test_kld_of_a_box_and_its_hull():
    side = 120 / np.sqrt(2)
    divergence = geometry.kld([0, 0, 100, 20, np.pi / 4], [0, 0, side, side, 0])
    assert divergence == pytest.approx(1.0032, abs=1e-4)


def test_kld_is_zero_for_every_spelling_of_one_box():
    swapped = A[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    divergence = geometry.kld(np.stack([A, swapped]), A)
    assert ((divergence >= 0) & (divergence < 1e-5)).all()


def test_gaussians_round_trip():
    mean, spread = geometry.box_to_gaussian(A)
    np.testing.assert_allclose(spread, [covariance(box) for box in A], atol=2e-3)
    np.testing.assert_allclose(
        geometry.gaussian_to_box(mean, spread), geometry.canonical(A), atol=1e-3
    )


def test_degenerate_boxes_have_finite_gradients():
    boxes = np.array([[0, 0, 0, 0, 0], [2e4, 2e4, 9, 0, 1], [5, 5, 8, 8, 0], [5, 5, 8, 8, 0.3]])

    def total(boxes):
        round_trip = geometry.gaussian_to_box(*geometry.box_to_gaussian(boxes))
        return geometry.kld(boxes[:, None], boxes).sum() + round_trip.sum()

    chex.assert_tree_all_finite(jax.jit(jax.value_and_grad(total))(boxes))
