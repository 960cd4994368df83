"""A box's confidence: the IoU to expect with the true box."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.refining.fitness import Problem
from bghr_jax.refining.network import Opinion


def confidence(
    problem: Problem, box: Float[Array, " 5"], agreement: Float[Array, ""], opinion: Opinion
) -> Float[Array, ""]:
    """`agreement` is the box's mean IoU with boxes drawn from the posterior."""
    return jnp.clip((agreement + opinion.iou) / 2 - 0.1 * problem.patch.cut.max(), 0.01, 0.99)
