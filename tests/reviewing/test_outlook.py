import numpy as np
import pytest

from bghr_jax.reviewing import outlook


def counts(confidence, labels):
    made = np.zeros((2, outlook.BINS), int)
    np.add.at(made, (labels, outlook.bin_of(confidence)), 1)
    return made


@pytest.mark.parametrize("intercept", [-4.5, -3.0, -1.5])
def test_reviewing_the_doubtful_finds_this_sets_own_rate(intercept):
    rng = np.random.default_rng(0)
    confidence, labels = np.sort(rng.beta(16, 3, 40_000)), rng.integers(2, size=40_000)
    odds = np.exp(intercept - 2.5 * (np.log(confidence / (1 - confidence)) - 1))
    bad, seen = rng.random(len(odds)) < odds / (1 + odds), np.arange(len(odds)) < 4000
    found = outlook.estimate(
        *(counts(confidence[rows], labels[rows]) for rows in (~seen, seen & ~bad, seen & bad))
    )
    left = (bad & ~seen).sum()
    assert found.low <= left <= found.high and found.bad.sum() == pytest.approx(left, rel=0.3)


def test_a_class_that_is_often_wrong_is_expected_to_be_so_again():
    even = counts(np.full(200, 0.7), np.arange(200) % 2)
    found = outlook.estimate(even, even * [[1], [0]], even * [[0], [1]] // 4)
    assert found.bad[1].sum() > 10 * found.bad[0].sum()


def test_nothing_is_expected_of_a_finished_set():
    some = counts(np.full(9, 0.5), np.zeros(9, int))
    found = outlook.estimate(0 * some, some, some)
    assert (found.bad.sum(), found.low, found.high) == (0, 0, 0)
