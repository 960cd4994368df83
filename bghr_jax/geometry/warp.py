"""Bilinear sampling and affine warps. Pixel (i, j) covers [i, i+1) x [j, j+1)."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

Mode = Literal["mirror", "nearest", "constant"]
Tap = tuple[Int[Array, "*batch"], Float[Array, "*batch"]]  # a pixel's index and its weight


@functools.partial(jax.jit, static_argnames="mode")
def sample_bilinear(
    image: Shaped[Array, "h w c"], points: Float[Array, "*batch 2"], mode: Mode = "mirror"
) -> Float[Array, "*batch c"]:
    """The image's values at (x, y) points.

    Outside the image, `mirror` reflects about the centres of the border pixels, `nearest` repeats
    them, and `constant` fades to 0.
    """
    return _sample(image, points[..., 0], points[..., 1], mode)


@functools.partial(jax.jit, static_argnames=("shape", "mode"))
def warp_affine(
    image: Shaped[Array, "h w c"],
    matrix: Float[Array, "2 3"],
    shape: tuple[int, int],
    mode: Mode = "mirror",
) -> Float[Array, "out_h out_w c"]:
    """An image of `shape` (height, width) whose point (x, y) shows `matrix @ (x, y, 1)`."""
    y, x = jnp.arange(shape[0])[:, None] + 0.5, jnp.arange(shape[1]) + 0.5
    source_x, source_y = (row[0] * x + (row[1] * y + row[2]) for row in matrix)
    return _sample(image, source_x, source_y, mode)


def _sample(
    image: Shaped[Array, "h w c"], x: Float[Array, "*batch"], y: Float[Array, "*batch"], mode: Mode
) -> Float[Array, "*batch c"]:
    height, width, channels = image.shape
    pixels = image.reshape(-1, channels)
    terms = [
        (row_weight * weight)[..., None] * pixels.at[row * width + column].get(mode="clip")
        for row, row_weight in _taps(y, height, mode)
        for column, weight in _taps(x, width, mode)
    ]
    return functools.reduce(jnp.add, terms)


def _taps(position: Float[Array, "*batch"], size: int, mode: Mode) -> list[Tap]:
    """The two pixels to blend along one axis."""
    position, last = position.astype(jnp.float32) - 0.5, size - 1
    if mode == "mirror":
        period = max(2 * last, 1)
        position = abs(position - period * jnp.floor(position / period + 0.5))
    elif mode not in ("nearest", "constant"):
        raise ValueError(f"mode is {mode!r}; it must be 'mirror', 'nearest' or 'constant'")
    below = jnp.floor(position)
    taps = []
    for index, weight in ((below, 1 - (position - below)), (below + 1, position - below)):
        inside = jnp.clip(index, 0, last)
        if mode == "constant":
            weight = jnp.where(inside == index, weight, 0)
        taps.append((inside.astype(jnp.int32), weight))
    return taps
