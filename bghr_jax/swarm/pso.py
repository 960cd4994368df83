"""Particle swarm optimisation with a falling inertia. It knows nothing of boxes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

ADAPTIVE = (0.9, 0.4)  # inertia at the start and at the end; standard PSO has the two equal


class Bounds(NamedTuple):
    """The space to search. Periodic dimensions wrap round; the others are clamped."""

    low: Float[ArrayLike, " d"]
    high: Float[ArrayLike, " d"]
    periodic: Bool[ArrayLike, "#d"] = False

    def confine(self, positions: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        span = jnp.subtract(self.high, self.low)
        wrapped = positions - span * jnp.floor((positions - self.low) / span)
        return jnp.where(self.periodic, wrapped, jnp.clip(positions, self.low, self.high))

    def shortest(self, steps: Float[Array, "*n d"]) -> Float[Array, "*n d"]:
        """The same steps, taken the short way round in periodic dimensions."""
        span = jnp.subtract(self.high, self.low)
        return jnp.where(self.periodic, steps - span * jnp.round(steps / span), steps)

    def uniform(self, key: PRNGKeyArray, count: int) -> Float[Array, "count d"]:
        shape = (count, *jnp.shape(self.low))
        return jax.random.uniform(key, shape, minval=self.low, maxval=self.high)


class Swarm(NamedTuple):
    positions: Float[Array, "particles d"]
    velocities: Float[Array, "particles d"]
    best_positions: Float[Array, "particles d"]  # each particle's own best
    best_fitness: Float[Array, " particles"]


class Result(NamedTuple):
    best: Float[Array, " d"]
    fitness: Float[Array, ""]
    swarm: Swarm
    history: Float[Array, " iterations+1"]  # the best fitness so far, from the start on


def maximise(
    key: PRNGKeyArray,
    fitness: Callable[[Float[Array, "particles d"]], Float[Array, " particles"]],
    bounds: Bounds,
    start: Float[Array, "particles d"],
    *,
    iterations: int = 40,
    inertia: tuple[float, float] = ADAPTIVE,
    acceleration: float = 2.0,
    speed_limit: float = 0.2,
) -> Result:
    """Flies one swarm from the positions `start`; `jax.vmap` it to solve many problems at once.

    v <- inertia v + c r1 (own best - x) + c r2 (swarm's best - x), where c is `acceleration` and
    r1, r2 are uniform in each dimension. With c = 2 this diverges while the inertia is over 0.5,
    so speed is held to the share `speed_limit` of each range. A NaN fitness never wins, and the
    result is never worse than the best start.
    """
    top_speed = speed_limit * jnp.subtract(bounds.high, bounds.low)

    def step(swarm: Swarm, inputs: tuple[Array, Array]) -> tuple[Swarm, Array]:
        weight, (own_pull, social_pull) = inputs
        values = fitness(swarm.positions)
        improved = values > swarm.best_fitness  # false for NaN
        best_positions = jnp.where(improved[:, None], swarm.positions, swarm.best_positions)
        best_fitness = jnp.where(improved, values, swarm.best_fitness)
        leader = best_positions[jnp.argmax(best_fitness)]
        velocities = (
            weight * swarm.velocities
            + own_pull * bounds.shortest(best_positions - swarm.positions)
            + social_pull * bounds.shortest(leader - swarm.positions)
        )
        velocities = jnp.clip(velocities, -top_speed, top_speed)
        positions = bounds.confine(swarm.positions + velocities)
        return Swarm(positions, velocities, best_positions, best_fitness), best_fitness.max()

    # Each step scores and then moves, so that the fitness is compiled once.
    weights = jnp.linspace(*inertia, iterations + 1)
    pulls = acceleration * jax.random.uniform(key, (iterations + 1, 2, *start.shape))
    swarm = Swarm(start, jnp.zeros_like(start), start, jnp.full(len(start), -jnp.inf))
    swarm, history = jax.lax.scan(step, swarm, (weights, pulls))
    return Result(swarm.best_positions[jnp.argmax(swarm.best_fitness)], history[-1], swarm, history)
