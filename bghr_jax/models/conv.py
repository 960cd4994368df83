"""One convolution, with the fastest implementation for the device and the shape."""

import jax
from jaxtyping import Array, Float

from bghr_jax.models.patches import patch_index, take_rows
from bghr_jax.models.winograd import winograd_conv

# `with portable_convolutions(True):` traces XLA's own convolution on a CPU too, as export needs.
portable_convolutions = jax.make_user_context(False)

_FEWEST_WINOGRAD_CELLS = 512  # below this, transforming the kernel costs more than it saves


def conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "n n c k"], stride: int = 1
) -> Float[Array, "b h_out w_out k"]:
    """Convolves in `x`'s type, with PyTorch's symmetric padding of half the kernel."""
    kernel = kernel.astype(x.dtype)
    size, (batch, height, width, channels) = len(kernel), x.shape
    if portable_convolutions.value or jax.default_backend() != "cpu" or size > 3:
        padding = [(size // 2, size // 2)] * 2
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
    if size == 3 and stride == 1 and batch * height * width >= _FEWEST_WINOGRAD_CELLS:
        return winograd_conv(x, kernel)
    counts = (-(-height // stride), -(-width // stride))
    if size == 1:
        patches = x[:, ::stride, ::stride]
    else:
        index = patch_index((batch, height, width), size, stride, counts)
        patches = take_rows(x.reshape(-1, channels), index.T)
    matrix = kernel.reshape(size * size * channels, -1)
    return (patches.reshape(-1, len(matrix)) @ matrix).reshape(batch, *counts, -1)
