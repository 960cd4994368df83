"""A tile's candidate boxes, padded to a fixed number, and box voting among them after NMS."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from bghr_jax.geometry import rotated_iou
from bghr_jax.swarm.consensus import consensus_box, displace, offsets_from

VOTERS = 12
LEAST_IOU = 0.55  # of a voter with the box
_BLOCK = 64


class Found(NamedTuple):
    """A score of 0 marks padding."""

    boxes: Float[Array, "*batch n 5"]
    scores: Float[Array, "*batch n"]
    labels: Int[Array, "*batch n"]


def joined(parts: Sequence[Found]) -> Found:
    """Each tile's boxes from all the parts."""
    return jax.tree.map(lambda *columns: jnp.concatenate(columns, axis=1), *parts)


def map_real_rows(
    function: Callable[[Int[Array, " block"]], Float[Array, "block ..."]],
    padding: Float[Array, "n ..."],
    real: Int[Array, ""],
    block: int,
) -> Float[Array, "n ..."]:
    """`function` of the first `real` rows' numbers, a block at a time. Most rows are padding."""

    def one_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, results = state
        rows = jnp.minimum(start + jnp.arange(min(block, len(padding))), len(padding) - 1)
        return start + block, results.at[rows].set(function(rows))

    return jax.lax.while_loop(lambda state: state[0] < real, one_block, (jnp.int32(0), padding))[1]


def iou_matrix(a: Float[Array, "n 5"], b: Float[Array, "m 5"]) -> Float[Array, "n m"]:
    return rotated_iou(a[:, None], b)


def refine_by_votes(
    kept: Found,
    candidates: Found,
    how: Literal["average", "swarm"],
    map_rows: Callable[..., Array] = map_real_rows,  # an exported graph has its own of these two
    measure: Callable[[Array, Array], Array] = iou_matrix,
) -> Found:
    def refine(rows: Int[Array, " block"]) -> Float[Array, "block 5"]:
        near = measure(kept.boxes[rows], candidates.boxes) > LEAST_IOU
        near &= kept.labels[rows, None] == candidates.labels
        scores, voters = jax.lax.top_k(near * candidates.scores, min(VOTERS, near.shape[1]))
        return voted(kept.boxes[rows], candidates.boxes[voters], scores, how)

    return kept._replace(boxes=map_rows(refine, kept.boxes, (kept.scores > 0).sum(), _BLOCK))


def voted(
    boxes: Float[Array, "n 5"],
    voters: Float[Array, "n k 5"],
    scores: Float[Array, "n k"],
    how: Literal["average", "swarm"],
) -> Float[Array, "n 5"]:
    return jax.vmap(consensus_box if how == "swarm" else _average)(boxes, voters, scores**2)


def _average(
    box: Float[Array, " 5"], candidates: Float[Array, "k 5"], weights: Float[Array, " k"]
) -> Float[Array, " 5"]:
    mean = (weights[:, None] * offsets_from(box, candidates)).sum(0) / (weights.sum() + 1e-12)
    return displace(box, mean[None])[0]
