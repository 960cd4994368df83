import pytest

from bghr_jax.training.closing import collapse_warning


@pytest.mark.parametrize(
    ("first", "last", "method", "advice"),
    [(0.9, 0.1, "bghr", None), (0.1, 0.9, "bghr", "bghr-swarm"), (1, 1, "bghr-swarm", "--steps")],
)
def test_a_run_that_ends_in_squares_is_told_what_to_do(first, last, method, advice):
    history = [{"watch/squares": first}] * 18 + [{"watch/squares": last}] * 2 + [{"val/ap": 0}]
    warning = collapse_warning(history, method)
    assert advice in warning if advice else warning is None
