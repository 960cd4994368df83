"""Exact greedy non-maximum suppression with fixed shapes, for use inside `jit` and `vmap`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from bghr_jax.geometry.iou import rotated_iou

_CPU_BLOCK, _GPU_BLOCK = 64, 512  # on a GPU pairs are cheap, and each step waits for the host


@jax.jit
def nms_fixed(
    boxes: Float[Array, "n 5"],
    scores: Float[Array, " n"],
    iou_threshold: float,
    labels: Int[Array, " n"] | None = None,
) -> Bool[Array, " n"]:
    """The keep mask of `rotated_nms`, where a score of 0 or less marks padding, which is not kept.

    Each step settles the best block of boxes still waiting, and drops all that they suppress. So
    the work follows the number of real objects, and no n x n matrix is formed.
    """
    if not len(scores):
        return jnp.zeros(0, bool)
    groups = jnp.zeros(len(scores), int) if labels is None else labels
    size = min(_CPU_BLOCK if jax.default_backend() == "cpu" else _GPU_BLOCK, len(scores))
    earlier = jnp.triu(jnp.ones((size, size), bool), 1)

    def settle_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        waiting, keep = state
        _, block = jax.lax.top_k(jnp.where(waiting, scores, -jnp.inf), size)
        overlaps = rotated_iou(boxes[block, None], boxes) > iou_threshold
        overlaps &= groups[block, None] == groups
        winners = _greedy(waiting[block], overlaps[:, block] & earlier)
        suppressed = (overlaps & winners[:, None]).any(axis=0)
        return (waiting & ~suppressed).at[block].set(False), keep.at[block].max(winners)

    start = scores > 0, jnp.zeros(len(scores), bool)
    return jax.lax.while_loop(lambda state: state[0].any(), settle_block, start)[1]


def _greedy(real: Bool[Array, " k"], suppresses: Bool[Array, "k k"]) -> Bool[Array, " k"]:
    """Iterate "kept unless a kept box suppresses it" to its fixed point, the greedy answer."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        keep = state[0]
        return real & ~(suppresses & keep[:, None]).any(axis=0), keep

    return jax.lax.while_loop(lambda s: (s[0] != s[1]).any(), step, (real, ~real))[0]
