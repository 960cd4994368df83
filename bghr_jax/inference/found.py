"""Detections on the device, padded to a fixed number."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Found(NamedTuple):
    """Best first. A score of 0 marks padding."""

    boxes: Float[Array, "*batch n 5"]
    scores: Float[Array, "*batch n"]
    labels: Int[Array, "*batch n"]


def map_real_rows(
    function: Callable[[Int[Array, " block"]], Float[Array, "block ..."]],
    padding: Float[Array, "n ..."],
    real: Int[Array, ""],
    block: int,
) -> Float[Array, "n ..."]:
    """`function` of the first `real` rows' numbers, a block at a time. Most rows are padding."""

    def one_block(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, results = state
        rows = jnp.minimum(start + jnp.arange(block), len(padding) - 1)
        return start + block, results.at[rows].set(function(rows))

    return jax.lax.while_loop(lambda state: state[0] < real, one_block, (jnp.int32(0), padding))[1]
