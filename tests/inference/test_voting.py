import jax
import numpy as np
import pytest

from bghr_jax.inference.candidates import Found, refine_by_votes

COUNT = 70  # more than one block


@pytest.mark.parametrize(
    ("how", "shift"), [("average", 2 * 2 * 0.64 / (0.81 + 2 * 0.64)), ("swarm", 2)]
)
def test_only_near_candidates_of_its_class_move_a_box(how, shift):
    """Two votes 2 px on outweigh the box's own: the mean goes part way, and the swarm all."""
    boxes = np.array([(100 * i, 0, 40, 10, 0) for i in range(COUNT)], np.float32)
    votes = [(0, 0.9, 0), (2, 0.8, 0), (2, 0.8, 0), (-4, 0.9, 1), (-20, 0.9, 0)]
    shifts, scores, labels = np.repeat(votes, COUNT, axis=0).T
    moved = np.tile(boxes, (len(votes), 1)) + np.outer(shifts, [1, 0, 0, 0, 0])
    kept = Found(boxes, scores[:COUNT], labels[:COUNT])
    refined = jax.jit(refine_by_votes, static_argnums=2)(kept, Found(moved, scores, labels), how)
    tolerance = 1e-3 if how == "average" else 0.5
    np.testing.assert_allclose(refined.boxes, np.add(boxes, [shift, 0, 0, 0, 0]), atol=tolerance)
