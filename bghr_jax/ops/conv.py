"""One convolution, with the fastest implementation for the device and the shape."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bghr_jax.ops.matmul import matmul
from bghr_jax.ops.patches import patch_index, take_rows
from bghr_jax.ops.winograd import winograd_conv
from bghr_jax.ops.xla import stored, tuned_for_cpu

_FEWEST_WINOGRAD_CELLS = 512  # below this, transforming the kernel costs more than it saves


def conv(
    x: Float[Array, "b h w c"],
    kernel: Float[Array, "n n c k"],
    stride: int = 1,
    bias: Float[Array, " k"] | None = None,
) -> Float[Array, "b h_out w_out k"]:
    """Convolves in `x`'s type, with PyTorch's symmetric padding of half the kernel."""
    if tuned_for_cpu() and len(kernel) <= 3:
        y = _by_matmuls(x, stored(kernel), stride)  # in float32, which XLA sums faster
    else:
        padding, axes = [(len(kernel) // 2, len(kernel) // 2)] * 2, ("NHWC", "HWIO", "NHWC")
        y = jax.lax.conv_general_dilated(
            x, kernel.astype(x.dtype), (stride, stride), padding, dimension_numbers=axes
        )
    return (y if bias is None else y + bias.astype(y.dtype)).astype(x.dtype)


def _by_matmuls(
    x: Float[Array, "b h w c"], kernel: Float[Array, "n n c k"], stride: int
) -> Float[Array, "b h_out w_out k"]:
    size, (batch, height, width, channels) = len(kernel), x.shape
    if size == 1:
        return _pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    if stride == 1 and 9 * kernel.shape[-1] <= channels:
        return _shifted_sum(x, kernel)
    if stride == 1 and batch * height * width >= _FEWEST_WINOGRAD_CELLS:
        return winograd_conv(x, kernel)
    counts = (-(-height // stride), -(-width // stride))
    index = patch_index((batch, height, width), size, stride, counts)
    patches = take_rows(stored(x).reshape(-1, channels), index.T)
    return _pointwise(patches.reshape(batch, *counts, -1), kernel.reshape(9 * channels, -1))


def _pointwise(x: Float[Array, "b h w c"], matrix: Float[Array, "c k"]) -> Float[Array, "b h w k"]:
    return matmul(x.reshape(-1, len(matrix)), matrix, x.dtype).reshape(*x.shape[:3], -1)


def _shifted_sum(
    x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c k"]
) -> Float[Array, "b h w k"]:
    """For few outputs: multiplies first, so that only narrow maps are moved about."""
    _, height, width, channels = x.shape
    products = _pointwise(x, kernel.transpose(2, 0, 1, 3).reshape(channels, -1))
    taps = jnp.split(jnp.pad(products, ((0, 0), (1, 1), (1, 1), (0, 0))), 9, axis=-1)
    shifted = (taps[3 * i + j][:, i : i + height, j : j + width] for i, j in np.ndindex(3, 3))
    return functools.reduce(jnp.add, shifted)
