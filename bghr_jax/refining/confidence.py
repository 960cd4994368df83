"""A box's confidence: the IoU to expect with the box that a person would draw."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.refining.fitness import Problem
from bghr_jax.refining.network import Opinion


def confidence(
    problem: Problem,
    box: Float[Array, " 5"],
    agreement: Float[Array, ""],
    opinion: Opinion,
    overhang: Float[Array, ""],
) -> Float[Array, ""]:
    """`agreement` is the box's mean IoU with boxes drawn from the posterior. The weights are a
    least-squares fit on training splits."""
    patch, model, _ = problem
    long, short = box[2:4].max(), box[2:4].min()
    doubt = (
        0.65 * (1 - agreement)
        + 0.25 * (1 - opinion.iou)
        + 0.48 / (short * patch.scale + 2)  # a pixel is much of a thin box
        - 0.025 * jnp.log(long / short)  # a long one shows its angle
        + 0.1 * model.hugging  # such labels do not show a person's margins
        + model.noise
        + 0.2 * overhang * (box[4] != 0)
    )
    return jnp.clip(1 - doubt, 0.01, 0.99)
