import pytest

from bghr_jax.supervision import MethodConfig
from bghr_jax.training import collapse


@pytest.mark.parametrize(("first", "last", "collapsed"), [(0.9, 0.1, False), (0.1, 0.9, True)])
def test_a_finished_run_is_judged_by_its_last_tenth(first, last, collapsed):
    history = [{"watch/squares": first}] * 18 + [{"watch/squares": last}] * 2 + [{"val/ap": 0}]
    assert collapse.has_happened(collapse.squares_in(history)) is collapsed


@pytest.mark.parametrize("steps", [200, 6000, 77_000])
def test_a_collapse_is_told_within_the_first_tenth_and_a_square_start_is_not_one(steps):
    def first_warning(squares_at):
        logged = range(0, steps, min(steps // 200, 100))[1:]
        squares = list(map(squares_at, logged))
        warned = (
            s for n, s in enumerate(logged, 1) if collapse.is_under_way(squares[:n], s, steps)
        )
        return next(warned, None)

    assert first_warning(lambda step: 0.94) <= min(steps / 10, 2000)
    assert first_warning(lambda step: 0.94 if step < steps / 100 else 0.55) is None


@pytest.mark.parametrize(
    ("method", "advice"),
    [
        (MethodConfig("bghr", form="printed"), "form=long-side"),
        (MethodConfig("bghr"), "Use --method bghr-swarm"),
        (MethodConfig("bghr-swarm"), "--steps"),
    ],
)
def test_the_warning_says_what_to_do(method, advice):
    assert advice in collapse.warning(method, "has collapsed")
