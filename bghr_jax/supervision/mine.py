"""BGHR's sample mining (AFSM) and its choice of a best prediction (PRA), as masks."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.geometry import kld
from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision import assign
from bghr_jax.supervision.records import Prediction, Scalar, Targets


def match_scores(
    prediction: Prediction, targets: Targets, alpha: float, beta: float
) -> Float[Array, "objects cells"]:
    """The logarithm of Eq. 10 (PM). With `alpha` 0 it ranks cells as Eq. 9 (KO) does."""
    confidence = jax.nn.log_sigmoid(prediction.logits).T[targets.labels]
    return alpha * confidence - beta * jnp.log(1 + kld(prediction.boxes, targets.boxes[:, None]))


def best_predictions(
    grid: Grid, prediction: Prediction, targets: Targets, alpha: float, beta: float
) -> Float[Array, "objects 5"]:
    """PRA: for each label, the best-matching box predicted from inside it, on any level."""
    scores = match_scores(prediction, targets, alpha, beta)
    scores = jnp.where(assign.inside(grid, targets.boxes), scores, -jnp.inf)
    # On a CPU, `argmax` would work the scores out one at a time, five times slower.
    return prediction.boxes[jax.lax.top_k(scores, 1)[1][:, 0]]


def afsm(
    grid: Grid,
    prediction: Prediction,
    targets: Targets,
    progress: Scalar,
    *,
    radius: float,
    reach: float,
    alpha: float,
    beta: float,
) -> assign.Owner:
    """Eq. 6: cells of the label that are near its centre or inside its best prediction.

    FCOS's choice of level is kept, or one large object would make thousands of positives.
    """
    best = best_predictions(grid, prediction, targets, alpha, beta)
    mined = assign.near_centre(grid, targets.boxes, radius) | assign.inside(grid, best)
    return assign.smallest_object(assign.eligible(grid, targets, reach) & mined, targets)


def best_cells(
    grid: Grid,
    prediction: Prediction,
    targets: Targets,
    progress: Scalar,
    *,
    count: int,
    alpha: float,
    beta: float,
) -> assign.Owner:
    """AFSM with the pseudo-label as the prediction: its `count` best cells by PRA's score.

    They may be on any level. Central cells are preferred, which decides while the predictions are
    still poor. A box counts as at least one cell wide, so that no object goes without.
    """
    finest = grid.strides.min()
    half = jnp.maximum(targets.boxes[:, 2:4] / 2, 0.75 * finest)
    u, v = assign.offsets(grid.points, targets.boxes[:, None])
    u, v = u / half[:, :1], v / half[:, 1:]
    fine_enough = grid.strides <= jnp.maximum(half.max(1, keepdims=True), finest)
    allowed = targets.present[:, None] & (u < 1) & (v < 1) & fine_enough
    scores = match_scores(prediction, targets, alpha, beta) - (u * u + v * v)
    top, cells = jax.lax.top_k(jnp.where(allowed, scores, -jnp.inf), min(count, len(grid.points)))
    # A cell that several objects want goes to the one that ranks it highest.
    wins = jnp.full(len(grid.points), -jnp.inf).at[cells].max(top)[cells] == top
    claims = jnp.where(wins & (top > -jnp.inf), jnp.arange(len(cells))[:, None], -1)
    return jnp.full(len(grid.points), -1).at[cells].max(claims)
