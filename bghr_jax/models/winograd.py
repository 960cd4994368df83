"""3x3 convolution by Winograd's F(4, 3): a quarter of the multiplications, all in matmuls."""

import numpy as np
from jaxtyping import Array, Float

from bghr_jax.models.patches import patch_index, take_rows
from bghr_jax.models.steering import Map, stored, with_transpose

_TILE = 4
# Lavin and Gray (2016), from the interpolation points 0, +-1, +-2 and infinity.
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def winograd_conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c k"]
) -> Float[Array, "b h w k"]:
    """A zero-padded 3x3 convolution at stride 1."""
    batch, height, width, channels = x.shape
    down, across = -(-height // _TILE), -(-width // _TILE)
    index = patch_index((batch, height, width), _TILE + 2, _TILE, (down, across))
    tiles = _transform(_INPUT, take_rows(stored(x).reshape(-1, channels), index))
    products = tiles @ _transform(_KERNEL, stored(kernel).reshape(9, channels, -1))
    y = _transform(_OUTPUT, products).reshape(_TILE, _TILE, batch, down, across, -1)
    y = stored(stored(y).transpose(2, 3, 0, 4, 1, 5))
    return y.reshape(batch, down * _TILE, across * _TILE, -1)[:, :height, :width]


def _transform(matrix: list | np.ndarray, x: Float[Array, "p m n"]) -> Float[Array, "q m n"]:
    """Applies `matrix` along both axes of flattened square tiles."""

    def times(factor: np.ndarray) -> Map:
        return lambda x: (factor @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])

    both_axes = np.kron(matrix, matrix).astype(x.dtype)
    return with_transpose(times(both_axes), times(both_axes.T))(x)
