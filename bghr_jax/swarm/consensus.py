"""Refines a detection with no truth: the box that best overlaps the candidates it stood for."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bghr_jax import geometry
from bghr_jax.geometry.boxes import columns, namespace
from bghr_jax.swarm import pso

# A particle moves a box along and across itself, scales its sides (as logs) and turns it.
_REACH = np.array([0.5, 0.5, 0.7, 0.7, math.pi / 2], np.float32)
BOUNDS = pso.Bounds(-_REACH, _REACH, periodic=np.arange(5) == 4)
_PARTICLES, _ITERATIONS = 12, 16


def displace(box: Float[Array, " 5"], particles: Float[Array, "n 5"]) -> Float[Array, "n 5"]:
    """The boxes that particles stand for; the particle at 0 is `box`. Takes NumPy arrays too."""
    xp = namespace(box, particles)
    centres = box[:2] + geometry.rotate(particles[:, :2] * box[2:4], box[4])
    return xp.hstack([centres, box[2:4] * xp.exp(particles[:, 2:4]), box[4] + particles[:, 4:]])


@jax.jit
def consensus_box(
    box: Float[Array, " 5"], candidates: Float[Array, "k 5"], weights: Float[Array, " k"]
) -> Float[Array, " 5"]:
    """The box near `box` with the highest weighted mean IoU with the candidates, made canonical.

    It is never worse than `box` by that measure. A candidate of weight 0 is padding, and with no
    others `box` comes back. `jax.vmap` this over detections.
    """
    candidates = jnp.where(weights[:, None] > 0, candidates, box)
    weights = jnp.maximum(weights, 0) / jnp.maximum(weights.sum(), 1e-12)

    def fitness(particles: Array) -> Array:
        return geometry.rotated_iou(displace(box, particles)[:, None], candidates) @ weights

    # The swarm starts on the box, on the candidates' mean, and half-way from that to the heaviest.
    offsets = offsets_from(box, candidates)
    mean = weights @ offsets
    heaviest = offsets[jnp.resize(jnp.argsort(-weights), (_PARTICLES - 2,))]
    start = BOUNDS.confine(jnp.vstack([jnp.zeros(5), mean, (mean + heaviest) / 2]))
    result = pso.maximise(
        jax.random.key(0), fitness, BOUNDS, start, iterations=_ITERATIONS, speed_limit=0.02
    )
    return geometry.canonical(displace(box, result.best[None])[0])


def offsets_from(box: Float[Array, " 5"], others: Float[Array, "k 5"]) -> Float[Array, "k 5"]:
    """Undoes `displace`, naming each box by whichever of its sides is the nearer in angle."""
    _, _, w, h, angle = columns(others)
    quarters = jnp.round((angle - box[4]) / (math.pi / 2))
    sides = jnp.where(quarters[:, None] % 2 == 1, jnp.stack([h, w], 1), others[:, 2:4])
    size = jnp.maximum(box[2:4], 1e-6)
    shifts = geometry.rotate(others[:, :2] - box[:2], -box[4]) / size
    turns = angle - box[4] - quarters * math.pi / 2
    return jnp.column_stack([shifts, jnp.log(jnp.maximum(sides, 1e-6) / size), turns])
