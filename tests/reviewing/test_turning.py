import numpy as np
import pytest

from bghr_jax import geometry
from bghr_jax.reviewing.turning import turns


@pytest.mark.parametrize("size", [(60, 20), (20, 60), (30, 30), (400, 3)])
def test_every_turn_fits_the_label_and_they_go_clockwise_in_even_steps(size):
    boxes = np.pad(turns(np.array([0.0, 0.0, *size]), 1.0), ((0, 0), (2, 0)))
    assert np.allclose(2 * geometry.box_to_hbox(boxes)[:, 2:], size, rtol=1e-3)
    assert (np.diff(geometry.wrap_angle(boxes[:, 4] - boxes[len(boxes) // 2, 4])) >= 0).all()
    corners = geometry.box_to_quad(boxes[len(boxes) // 2 + 1 :])
    moves = np.linalg.norm(np.diff(corners, axis=0), axis=-1).mean(axis=-1)
    assert moves.max() < 2 * moves.mean()
