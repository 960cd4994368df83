"""Refining a kept box by the candidates that NMS suppressed for it."""

from typing import Literal

import jax
from jaxtyping import Array, Float

from bghr_jax.geometry import rotated_iou
from bghr_jax.swarm.consensus import consensus_box, displace, offsets_from

_VOTERS = 12
_LEAST_IOU = 0.55


def refine_by_votes(
    boxes: Float[Array, "n 5"],
    candidates: Float[Array, "k 5"],
    scores: Float[Array, "n k"],
    how: Literal["average", "swarm"],
) -> Float[Array, "n 5"]:
    """`scores` holds each candidate's score where its class is the box's, and 0 elsewhere."""
    near = rotated_iou(boxes[:, None], candidates) > _LEAST_IOU
    weights, voters = jax.lax.top_k(near * scores**2, min(_VOTERS, len(candidates)))
    return jax.vmap(consensus_box if how == "swarm" else _average)(
        boxes, candidates[voters], weights
    )


def _average(
    box: Float[Array, " 5"], candidates: Float[Array, "k 5"], weights: Float[Array, " k"]
) -> Float[Array, " 5"]:
    mean = (weights[:, None] * offsets_from(box, candidates)).sum(0) / (weights.sum() + 1e-12)
    return displace(box, mean[None])[0]
