"""A small network that judges a box by what lies in and round it, trained on generated shapes.

It sees the image from the box's own frame, and treats its four quarters alike, so it favours no
angle. `python -m benchmarks.train_fitness` makes its weights.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from bghr_jax.refining.maps import VIEW, views


class Opinion(NamedTuple):
    """What the network makes of each box."""

    log_odds: Float[Array, "*n"]
    iou: Float[Array, "*n"]  # to expect with the true box
    longer: Float[Array, "*n"]  # the log of the true length over the box's
    wider: Float[Array, "*n"]
    skew: Float[Array, "*n"]  # from the box's angle to the true one, over its width to length
    fill: Float[Array, "*n"]  # the share of its box that the object's convex hull covers
    round: Float[Array, "*n"]  # the chance that the object is a disc


WEIGHTS = Path(__file__).with_name("network.npz")
SHAPES = {
    "quarter": (VIEW, 64),
    "quarter_bias": (64,),
    "whole": (3 * 64, 96),
    "size": (4, 96),
    "traits": (96, 64),
    "traits_bias": (64,),
    "heads": (64, 6),
    "skew": (64, 64),
}
Weights = dict[str, Float[Array | np.ndarray, "..."]]


@functools.cache
def trained() -> Weights:
    with np.load(WEIGHTS) as stored:
        return {name: stored[name].astype(np.float32) for name in SHAPES}


def judge(
    weights: Weights,
    maps: Int32[Array, " pixels"],
    scale: Float[Array, ""],
    boxes: Float[Array, "n 5"],
) -> Opinion:
    quarters = jax.nn.relu(views(maps, boxes) @ weights["quarter"] + weights["quarter_bias"])
    a, b, c, d = jnp.unstack(quarters, axis=1)
    pooled = jnp.hstack([a + b + c + d, abs(a - b) + abs(c - d), abs(a - c) + abs(b - d)]) / 4
    long, short = boxes[:, 2], boxes[:, 3]
    sizes = [jnp.log(long / short) - 1, 4 / (short * jnp.minimum(scale, 1) + 2), 4 / (short + 2)]
    sizes = jnp.column_stack([*sizes, jnp.ones_like(long)])
    hidden = jax.nn.relu(pooled @ weights["whole"] + sizes @ weights["size"])
    traits = jax.nn.relu(hidden @ weights["traits"] + weights["traits_bias"])
    odds, iou, longer, wider, fill, disc = (traits @ weights["heads"]).T
    iou, fill, disc = map(jax.nn.sigmoid, (iou, fill, disc))
    skew = ((a - b - c + d) * (traits @ weights["skew"])).mean(axis=1)  # changes sign in a mirror
    return Opinion(odds, iou, longer / 10, wider / 10, skew, fill, disc)
