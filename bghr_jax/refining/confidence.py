"""The box of least risk, and its confidence: the IoU to expect with the true box."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float

from bghr_jax import geometry
from bghr_jax.geometry.boxes import Array
from bghr_jax.refining.fitness import Problem

_NEAR = 0.6  # the IoU above which a draw is blended into the best one


class Fit(NamedTuple):
    box: Float[Array, "*n 5"]
    confidence: Float[Array, "*n"]  # the IoU to expect with the true box


def least_risk(
    problem: Problem,
    draws: Float[Array, "n 5"],
    weights: Float[Array, " n"],
    grid: Float[Array, " turns"],
    top: Float[Array, ""],
) -> Fit:
    """The draw with the highest mean IoU with the others, blended with those near it; or else the
    label, if that does as well or the image gives no reason to leave it.

    `grid` holds the scores along `TURNS`, and `top` is the best fitness found.
    """
    patch, model, _ = problem
    label = jnp.zeros(5).at[2:4].set(patch.label)
    choices = jnp.vstack([label, problem.boxes(draws)])
    overlaps = geometry.rotated_iou(choices[:, None], choices[1:])
    expected = overlaps @ weights
    lead = grid.max() - grid[len(grid) // 2]
    best = jnp.where(lead > model.caution, expected.argmax(), 0)
    near = weights * jnp.maximum(overlaps[best] - _NEAR, 0)
    box = jnp.where(best == 0, label, problem.boxes(near[None] @ draws / near.sum())[0])
    return Fit(box, jnp.clip(expected[best] - _doubt(box, problem, top), 0.01, 1))


def _doubt(box: Float[Array, " 5"], problem: Problem, top: Float[Array, ""]) -> Float[Array, ""]:
    """IoU lost to what the draws cannot show: a poor fit, coarse pixels, a squat shape, a slack
    or hugging label, and the border."""
    patch, model, _ = problem
    short, tilt = box[2:4].min(), abs(jnp.sin(2 * box[4]))
    return (
        # The label itself fixes an upright box.
        tilt * (0.145 + 2 * model.noise - 0.01 * jnp.clip(top, 0, 14))
        + 0.28 / (short * patch.scale + 1)
        + 0.035 * (1.1 - jnp.minimum(jnp.log(box[2:4].max() / short), 2))
        + 2.5 * model.noise
        + 0.15 * (model.roundness - 1)
        + 0.05 * patch.cut.max()
    )
