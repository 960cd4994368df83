import math

import jax
import numpy as np
import pytest

from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision import coders

GRID = Grid.of(16, (16,))  # one cell, at (8, 8)


def decode(coder, raw):
    return jax.jit(lambda raw: coder.decode(raw, GRID)[0])(np.float32([raw]))


def phases(angle):
    return np.cos(np.add.outer(2 * angle, np.radians([0, 120, 240])))


def test_sides_are_in_strides_along_the_box_s_own_axes():
    # Left 1, top 0.5, right 2 and bottom 0 put the centre at (8, -4) in the box's frame.
    angle = math.atan2(3, 4)
    box = decode(coders.sides_and_angle("relu"), [1, 0.5, 2, -3, angle + math.pi, 0])
    np.testing.assert_allclose(box, (8 + 6.4 + 2.4, 8 + 4.8 - 3.2, 48, 8, angle), rtol=1e-5)


def test_exponential_sides_are_positive_and_finite():
    box = decode(coders.sides_and_angle("exp"), [0, -1, math.log(2), 1000, 0, 0])
    assert box[2] == pytest.approx(48) and np.isfinite(box).all()


def test_phases_give_back_any_angle_whatever_their_amplitude_and_offset():
    angles = np.linspace(-1.57, 1.57, 41)
    found = jax.jit(coders.angle_from_phases)(0.3 * phases(angles) + 2)
    np.testing.assert_allclose(found, angles, atol=1e-5)


def test_a_box_decoded_from_phases_passes_no_gradient_to_them():
    coder, raw = coders.sides_and_phases("relu"), [1, 1, 2, 1, *phases(0.4), 0]
    expected = (8 + 8 * math.cos(0.4), 8 + 8 * math.sin(0.4), 48, 32, 0.4)
    np.testing.assert_allclose(decode(coder, raw), expected, rtol=1e-5)
    gradient = jax.jit(jax.grad(lambda raw: coder.decode(raw, GRID).sum()))(np.float32([raw]))
    assert (gradient[0, :4] != 0).all() and (gradient[0, 4:] == 0).all()


@pytest.mark.parametrize("make", [coders.sides_and_phases, lambda _: coders.centre_and_log_shape()])
def test_an_untrained_head_has_finite_gradients(make):
    coder = make("exp")

    def outputs(raw):
        return coder.decode(raw, GRID).sum() + coders.angle_from_phases(raw[0, -3:])

    raw = np.zeros((1, coder.outputs.channels), np.float32)
    assert np.isfinite(jax.jit(jax.grad(outputs))(raw)).all()


def test_upright_keeps_a_circle_s_size_and_is_exact_at_a_quarter_turn():
    boxes = np.float32([(1, 2, 10, 10, 0.6), (1, 2, 30, 10, math.pi / 2)])
    expected = [(1, 2, 10, 10, 0), (1, 2, 10, 30, 0)]
    np.testing.assert_allclose(jax.jit(coders.upright)(boxes), expected, atol=1e-5)
