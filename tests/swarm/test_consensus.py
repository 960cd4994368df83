import jax
import numpy as np

from bghr_jax.swarm.consensus import consensus_box, displace, offsets_from
from tests.refining.painting import iou

TRUTH = np.array([50, 40, 60, 15, 1.5], np.float32)
consensus = jax.jit(jax.vmap(consensus_box))


def jittered(rng, *shape):
    return (TRUTH + rng.normal(size=(*shape, 5)) * [2, 2, 4, 1.5, 0.08]).astype(np.float32)


def test_offsets_undo_a_displacement_whichever_side_is_named_first():
    particles = np.random.default_rng(0).uniform(-0.4, 0.4, (20, 5))
    boxes = displace(TRUTH, particles)
    renamed = boxes[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    for others in (boxes, renamed):
        np.testing.assert_allclose(offsets_from(TRUTH, others), particles, atol=1e-5)


def test_agrees_better_with_the_candidates_and_so_with_the_truth():
    rng = np.random.default_rng(0)
    candidates, weights = jittered(rng, 40, 12), rng.uniform(0.2, 1, (40, 12))
    starts = candidates[:, 0]
    found = np.asarray(consensus(starts, candidates, weights))
    before, after = ((iou(b[:, None], candidates) * weights).sum(1) for b in (starts, found))
    assert (after >= before - 1e-4).all()
    assert iou(found, TRUTH).mean() > iou(starts, TRUTH).mean() + 0.1


def test_padding_is_ignored():
    starts, padding = jittered(np.random.default_rng(0), 40), np.full((40, 12, 5), np.nan, "f")
    assert iou(consensus(starts, padding, np.zeros((40, 12))), starts).min() > 0.9999
