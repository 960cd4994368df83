import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bghr_jax.swarm import pso

KEY = jax.random.key(0)
BOUNDS = pso.Bounds(-np.ones(2), np.ones(2), periodic=np.array([False, True]))
START = np.random.default_rng(0).uniform(-1, 1, (16, 2)).astype(np.float32)


@functools.partial(jax.jit, static_argnames="iterations")
def fly(peak, start=START, inertia=pso.ADAPTIVE, broken_above=2.0, key=KEY, iterations=40):
    def fitness(positions):
        closeness = -(BOUNDS.shortest(positions - peak) ** 2).sum(axis=1)
        return jnp.where(positions[:, 0] > broken_above, jnp.nan, closeness)

    return pso.maximise(key, fitness, BOUNDS, start, iterations=iterations, inertia=inertia)


def test_finds_the_peak_and_reports_the_way_there():
    result = fly(np.array([0.3, -0.6]))
    np.testing.assert_allclose(result.best, [0.3, -0.6], atol=0.01)
    assert result.history.shape == (41,) and (np.diff(result.history) >= 0).all()
    assert result.history[0] < result.history[-1] == result.fitness
    assert result.fitness == result.swarm.best_fitness.max()


def test_the_key_alone_decides_the_flight():
    peak = np.zeros(2)
    flights = [fly(peak, key=jax.random.key(seed)).swarm.positions for seed in (1, 1, 2)]
    assert np.array_equal(flights[0], flights[1]) and not np.array_equal(flights[0], flights[2])


def test_never_ends_worse_than_it_starts():
    np.testing.assert_array_equal(fly(START[5]).best, START[5])


def test_a_nan_never_wins():
    result = fly(np.array([0.8, 0.0]), broken_above=0.5)
    assert 0.45 < result.best[0] <= 0.5 and np.isfinite(result.history).all()


def test_with_nothing_but_nans_a_start_comes_back():
    np.testing.assert_array_equal(fly(np.zeros(2), broken_above=-2.0).best, START[0])


def test_a_length_is_clamped():
    result = fly(np.array([3.0, 0.0]))
    assert result.best[0] == 1 and (abs(result.swarm.positions) <= 1).all()


def test_an_angle_wraps_across_the_seam():
    start = START * np.float32([1, 0.1]) + np.float32([0, 0.8])
    assert fly(np.array([0.0, -0.95]), start).best[1] == pytest.approx(-0.95, abs=0.01)


@pytest.mark.parametrize("inertia", [pso.ADAPTIVE, (0.7, 0.7)])
def test_follows_the_papers_update(inertia):
    peak, steps = np.array([0.3, -0.6]), 4
    draws = np.asarray(jax.random.uniform(KEY, (steps + 1, 2, *START.shape)))

    def towards(target, positions):
        gap = target - positions
        return np.column_stack([gap[:, 0], (gap[:, 1] + 1) % 2 - 1])

    def distance(positions):
        return np.linalg.norm(towards(peak, positions), axis=1)

    x, v, own = START, 0 * START, START
    for t, (r1, r2) in enumerate(draws):
        own = np.where((distance(x) < distance(own))[:, None], x, own)
        leader = own[distance(own).argmin()]
        weight = inertia[0] - (inertia[0] - inertia[1]) * t / steps
        v = np.clip(weight * v + 2 * r1 * towards(own, x) + 2 * r2 * towards(leader, x), -0.4, 0.4)
        x = np.column_stack([np.clip((x + v)[:, 0], -1, 1), ((x + v)[:, 1] + 1) % 2 - 1])
    swarm = fly(peak, inertia=inertia, iterations=steps).swarm
    np.testing.assert_allclose(swarm.positions, x, atol=1e-5)
    np.testing.assert_allclose(swarm.velocities, v, atol=1e-5)


def test_thousands_fly_at_once_and_none_depends_on_its_batch():
    peaks, others = np.random.default_rng(1).uniform(-0.9, 0.9, (2, 2000, 2))
    others[-7] = peaks[3]
    others[::2] = np.nan
    many = jax.jit(jax.vmap(fly))
    found = many(peaks).best
    assert np.median(abs(found - peaks)) < 0.005
    np.testing.assert_array_equal(many(others).best[-7], found[3])
