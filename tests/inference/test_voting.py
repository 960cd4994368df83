import operator

import jax
import numpy as np
import pytest

from bghr_jax.config import Config, override
from bghr_jax.data.records import Detections
from bghr_jax.inference import sparse
from bghr_jax.inference.candidates import Found, refine_by_votes
from bghr_jax.inference.tile_detector import TileDetector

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


@pytest.mark.parametrize(("how", "most"), [("average", 2000), ("none", 100)])
def test_a_cpu_suppresses_and_votes_as_an_accelerator_does(how, most):
    rng = np.random.default_rng(0)
    objects = rng.uniform([0, 0, 10, 5, -2], [600, 600, 60, 20, 2], (150, 5))
    rows = rng.integers(0, rng.integers(1, 151, 900))  # some have more voters than are heard
    boxes = (objects[rows] + rng.normal(size=(900, 5)) * [1, 1, 1, 0.5, 0.05]).astype(np.float32)
    scores = rng.uniform(-0.2, 1, 900).round(2).clip(0).astype(np.float32)  # ties and padding
    labels = (rows % 2 ^ (rng.random(900) < 0.1)).astype(np.int32)
    changes = {"detect.refine": how, "detect.most_boxes": most, "method.angle_free": ("tank",)}
    detector = TileDetector(override(Config(), changes | {"detect.nms_iou": 0.35}), ("car", "tank"))
    dense = jax.jit(detector.suppress)(Found(boxes[None], scores[None], labels[None]))
    expected = [np.asarray(column[0])[np.asarray(dense.scores[0] > 0)] for column in dense]
    found = sparse.suppress(detector, Detections(boxes, scores, labels), operator.call)
    assert len(found.scores) >= min(most, 129)
    for column, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(column, wanted, atol=1e-3)
