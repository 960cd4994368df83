"""Boxes as Gaussians, whose standard deviations are half the sides."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.geometry.boxes import columns, wrap_angle
from bghr_jax.geometry.compiled import jit_on_floats
from bghr_jax.geometry.overlap import Frame

MIN_DEVIATION = 1e-4  # pixels; keeps values and gradients finite for boxes with no area


@jit_on_floats
def box_to_gaussian(
    boxes: Float[Array, "*batch 5"],
) -> tuple[Float[Array, "*batch 2"], Float[Array, "*batch 2 2"]]:
    """The mean, and the covariance R diag(w²/4, h²/4) Rᵀ."""
    box = Frame.of(boxes)
    along, across = box.half_w**2, box.half_h**2
    xx = along * box.cos**2 + across * box.sin**2
    yy = along * box.sin**2 + across * box.cos**2
    xy = (along - across) * box.cos * box.sin
    return boxes[..., :2], jnp.stack([xx, xy, xy, yy], axis=-1).reshape(*xx.shape, 2, 2)


@jit_on_floats
def gaussian_to_box(
    mean: Float[Array, "*batch 2"], covariance: Float[Array, "*batch 2 2"]
) -> Float[Array, "*batch 5"]:
    """The canonical box of a Gaussian. A round one has no direction, and gets angle 0."""
    xx, xy, yy = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    middle, skew = (xx + yy) / 2, (xx - yy) / 2
    is_round = skew**2 + xy**2 < MIN_DEVIATION**4
    skew = jnp.where(is_round, 1, skew)
    spread = jnp.where(is_round, 0, jnp.hypot(skew, xy))
    w, h = (2 * jnp.sqrt(jnp.maximum(middle + s, MIN_DEVIATION**2)) for s in (spread, -spread))
    angle = jnp.where(is_round, 0, wrap_angle(jnp.arctan2(xy, skew) / 2))
    return jnp.stack([*columns(mean), w, h, angle], axis=-1)


@jit_on_floats
def kld(
    predicted: Float[Array, "*#batch 5"], target: Float[Array, "*#batch 5"]
) -> Float[Array, "*batch"]:
    """The Kullback-Leibler divergence D(predicted || target) of the boxes' Gaussians."""
    p, t = Frame.of(predicted), Frame.of(target)
    pw, ph, tw, th = (
        jnp.maximum(side, MIN_DEVIATION) for side in (p.half_w, p.half_h, t.half_w, t.half_h)
    )
    x, y = t.locate(p.x, p.y)  # in the target's frame its covariance is diagonal
    cos, sin = t.turn(p.cos, p.sin)
    along = (x**2 + (pw * cos) ** 2 + (ph * sin) ** 2) * tw**-2
    across = (y**2 + (pw * sin) ** 2 + (ph * cos) ** 2) * th**-2
    return jnp.maximum((along + across) / 2 + (jnp.log(tw * th) - jnp.log(pw * ph)) - 1, 0)
