import jax
import numpy as np
import pytest

from benchmarks.geometry import candidates, mixed, parked, pile
from bghr_jax import geometry
from bghr_jax.errors import InputError
from bghr_jax.geometry import nms

COUNT = 1200


def chain(rng, count):
    """Each box overlaps the next, so with falling scores each verdict hangs on the one before."""
    return np.array([0, 0, 10, 10, 0]) + np.arange(count)[:, None] * [6.0, 0, 0, 0, 0]


def any_size(rng, count):
    sides = np.exp(rng.uniform(-1, 7, (count, 2)))
    return np.column_stack([rng.uniform(0, 300, (count, 2)), sides, rng.uniform(-4, 4, count)])


def greedy(boxes, scores, threshold, labels):
    overlaps = np.array(geometry.rotated_iou(boxes[:, None], boxes)) > threshold
    overlaps &= labels[:, None] == labels
    keep = np.zeros(len(boxes), bool)
    for row in np.argsort(-scores, kind="stable"):
        keep[row] = not (overlaps[row] & keep).any()
    return keep


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5, 0.8])
@pytest.mark.parametrize("scene", [parked, mixed, pile, chain, any_size])
@pytest.mark.parametrize("classes", [1, 3])
def test_both_forms_are_greedy(scene, threshold, classes):
    rng = np.random.default_rng(classes)
    boxes, labels = candidates(scene, rng, COUNT), rng.integers(0, classes, COUNT)
    scores = rng.integers(1, 100, COUNT) / 100  # with ties
    if scene is chain:
        scores = 1e4 - boxes[:, 0]
    expected = greedy(boxes, scores, threshold, labels)
    for suppress in geometry.rotated_nms, geometry.nms_fixed:
        np.testing.assert_array_equal(suppress(boxes, scores, threshold, labels), expected)


@pytest.mark.parametrize("suppress", [geometry.rotated_nms, geometry.nms_fixed])
def test_special_boxes(suppress):
    rows = [
        ([888.969, 820.71576, 107.21856, 57.838154, -1.2632569], True),
        ([888.969, 820.71576, 107.21856, 57.838154, 1.8783357], False),  # the same, half a turn on
        ([888, 820, 4, 4, 0], True),  # small, and wholly inside it
        ([888, 820, 0, 0, 0], True),
        ([888, 820, 0, 0, 0], True),
        ([np.nan, 820, 107, 57, 0], True),
        ([888, 820, np.inf, 57, 0], True),
    ]
    boxes, expected = zip(*rows, strict=True)
    assert suppress(np.array(boxes), np.linspace(1, 0.1, len(rows)), 0.5).tolist() == list(expected)
    assert suppress(np.zeros((0, 5)), np.zeros(0), 0.5).shape == (0,)


def test_padding_neither_stays_nor_suppresses_under_vmap():
    rng = np.random.default_rng(0)
    boxes, labels = candidates(parked, rng, 200), np.zeros(200, int)
    scores = rng.random((3, 200)) * (rng.random((3, 200)) < np.array([[0], [0.1], [0.9]]))
    masks = jax.vmap(lambda s: geometry.nms_fixed(boxes, s, 0.1, labels))(scores)
    for mask, row in zip(masks, scores, strict=True):
        np.testing.assert_array_equal(mask, greedy(boxes, row, 0.1, labels) & (row > 0))


@pytest.mark.filterwarnings("error")
def test_lists_negative_scores_and_map_coordinates():
    boxes = [[5e6, 4e7, 1, 1, 0], [5e6 + 0.1, 4e7, 1, 1, 0], [5e6 + 0.9, 4e7, 1, 1, 0]]
    assert geometry.rotated_nms(boxes, [-2, -1, -3], 0.5).tolist() == [False, True, True]
    assert geometry.rotated_nms([], [], 0.5).tolist() == []
    assert geometry.rotated_nms(np.zeros((2, 5)), [1, 2], 0.5).all()


def test_bad_calls_name_the_cause():
    with pytest.raises(InputError, match=r"got \(3, 4\)"):
        geometry.rotated_nms(np.ones((3, 4)), np.ones(3), 0.5)
    with pytest.raises(InputError, match="threshold"):
        geometry.rotated_nms(np.ones((3, 5)), np.ones(3), -1)


@pytest.mark.parametrize("scene", [parked, mixed, pile, chain])
@pytest.mark.parametrize("seed", range(3))
def test_work_is_linear_in_the_boxes(scene, seed, monkeypatch):
    batches, overlaps = [], nms._overlaps

    def counted(frames, pairs, threshold):
        batches.append(pairs.shape[1])
        return overlaps(frames, pairs, threshold)

    monkeypatch.setattr(nms, "_overlaps", counted)
    rng, count = np.random.default_rng(seed), 50_000
    boxes = candidates(scene, rng, count)
    geometry.rotated_nms(boxes, -boxes[:, 0] if scene is chain else rng.random(count), 0.1)
    assert sum(batches) < 25 * count and len(batches) < 500
