"""The views of a batch that go through the network. One random draw serves the whole batch."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bghr_jax.geometry import rotate, warp_affine, wrap_angle
from bghr_jax.ops.xla import stored
from bghr_jax.supervision.records import Scalar, Targets, Views

Images = Float[Array, "b side side 3"]


def single(key: PRNGKeyArray, images: Images, targets: Targets) -> Views:
    return Views(images, targets)


def with_turned(key: PRNGKeyArray, images: Images, targets: Targets, *, crop: bool) -> Views:
    """H2RBox's views: the second is turned by any angle, and has no targets.

    With `crop`, both are cut to the central square that no turn leaves.
    """
    turn = jax.random.uniform(key, minval=-jnp.pi, maxval=jnp.pi)
    full = images.shape[1]
    side = max(int(full / math.sqrt(2)) // 32, 1) * 32 if crop else full
    border = (full - side) // 2
    first = images[:, border : border + side, border : border + side]
    targets = targets._replace(boxes=targets.boxes.at[..., :2].add(-border))
    return Views(jnp.concatenate([first, _turn(images, turn, 1.0, side)]), targets, turn)


def with_turned_or_flipped(
    key: PRNGKeyArray, images: Images, targets: Targets, *, flip_share: float
) -> Views:
    """H2RBox-v2's views, in their two-view form. The labels move with the second view."""
    flip, turn = jax.random.uniform(key, (2,))
    flipped = flip < flip_share
    turn = jnp.where(flipped, 0, (turn + 0.5) * jnp.pi / 2)
    sign, side = jnp.where(flipped, -1.0, 1.0), images.shape[1]
    boxes = targets.boxes
    centres = rotate((boxes[..., :2] - side / 2).at[..., 1].multiply(sign), turn) + side / 2
    angles = wrap_angle(sign * boxes[..., 4:] + turn)
    moved = targets._replace(boxes=jnp.concatenate([centres, boxes[..., 2:4], angles], axis=-1))
    both = jax.tree.map(lambda *views: jnp.concatenate(views), targets, moved)
    return Views(jnp.concatenate([images, _turn(images, turn, sign, side)]), both, turn, flipped)


def _turn(images: Images, turn: Scalar, vertical_sign: Scalar | float, side: int) -> Images:
    """Flips top to bottom if the sign is -1, then turns about the centre, mirroring the borders."""
    linear = rotate(jnp.eye(2), -turn).T.at[1].multiply(vertical_sign)
    matrix = jnp.column_stack([linear, (images.shape[1] - side * linear.sum(-1)) / 2])
    warp = jax.vmap(lambda image: warp_affine(image, matrix, (side, side), "mirror"))
    return stored(warp(stored(images)))
