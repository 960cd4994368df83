import numpy as np
import pytest

from bghr_jax import geometry


def hboxes(rng, count, largest):
    """Whole-numbered, so that many only just touch; some have no width or height."""
    low = rng.integers(-200, 200, (count, 2))
    return np.column_stack([low, low + np.floor(largest ** rng.uniform(-0.2, 1, (count, 2)))])


@pytest.mark.parametrize("count", [0, 30, 900])
@pytest.mark.parametrize("largest", [1.01, 20, 3000])
@pytest.mark.parametrize("scale", [1, 0.1])
def test_finds_exactly_the_pairs_that_touch(count, largest, scale):
    rng = np.random.default_rng(0)
    a, b = hboxes(rng, 700, largest) * scale, hboxes(rng, count, largest) * scale
    a[0], a[1], b[:1] = np.nan, [1e9, 1e9, 1e9 + 5, 1e9 + 5], [-1e9, 0, -1e9, 4]
    groups = rng.integers(-2, 4, len(a)) * 1000, rng.integers(-1, 2, count) * 1000
    touch = ((a[:, None, :2] <= b[:, 2:]) & (b[:, :2] <= a[:, None, 2:])).all(axis=-1)
    for given, expected in (None, touch), (groups, touch & (groups[0][:, None] == groups[1])):
        i, j = geometry.overlapping_pairs(a, b, given)
        np.testing.assert_array_equal(np.sort(i * count + j), np.flatnonzero(expected))


def test_identical_points_all_touch():
    i, _ = geometry.overlapping_pairs(np.ones((400, 4)), np.ones((400, 4)))
    assert len(i) == 400 * 400
