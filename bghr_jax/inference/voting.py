"""Refining a kept box by the candidates that NMS suppressed for it."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.geometry import rotated_iou
from bghr_jax.inference.found import Found
from bghr_jax.swarm.consensus import consensus_box, displace, offsets_from

_VOTERS = 12
_LEAST_IOU = 0.55
_BLOCK = 64


def refine_by_votes(kept: Found, candidates: Found, how: Literal["average", "swarm"]) -> Found:
    """Takes the kept boxes a block at a time and stops at the padding, which is most of them."""
    vote = jax.vmap(consensus_box if how == "swarm" else _average)
    count = len(kept.scores)

    def refine_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, refined = state
        rows = jnp.minimum(start + jnp.arange(_BLOCK), count - 1)
        near = rotated_iou(kept.boxes[rows, None], candidates.boxes) > _LEAST_IOU
        near &= kept.labels[rows, None] == candidates.labels
        weights, voters = jax.lax.top_k(near * candidates.scores**2, min(_VOTERS, near.shape[1]))
        voted = vote(kept.boxes[rows], candidates.boxes[voters], weights)
        return start + _BLOCK, refined.at[rows].set(voted)

    real, first = (kept.scores > 0).sum(), (jnp.int32(0), kept.boxes)
    _, boxes = jax.lax.while_loop(lambda state: state[0] < real, refine_block, first)
    return kept._replace(boxes=boxes)


def _average(
    box: Float[Array, " 5"], candidates: Float[Array, "k 5"], weights: Float[Array, " k"]
) -> Float[Array, " 5"]:
    mean = (weights[:, None] * offsets_from(box, candidates)).sum(0) / (weights.sum() + 1e-12)
    return displace(box, mean[None])[0]
