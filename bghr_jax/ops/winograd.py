"""3x3 convolution by Winograd's F(4, 3): a quarter of the multiplications, all in matmuls."""

import numpy as np
from jaxtyping import Array, Float

from bghr_jax.ops.matmul import matmul
from bghr_jax.ops.patches import patch_index, take_rows
from bghr_jax.ops.xla import Map, stored, with_transpose

_TILE = 4
# With infinity. These lose under half as much to rounding as Lavin and Gray's (2016) 0, +-1, +-2.
_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)


def _evaluation(terms: int) -> Float[np.ndarray, "6 terms"]:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_INPUT, _KERNEL, _OUTPUT = np.linalg.inv(_evaluation(6)).T, _evaluation(3), _evaluation(_TILE).T


def winograd_conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c k"]
) -> Float[Array, "b h w k"]:
    """A zero-padded 3x3 convolution at stride 1, transformed and summed in float32."""
    factors, x, kernel = x.dtype, x.astype(np.float32), kernel.astype(np.float32)
    batch, height, width, channels = x.shape
    down, across = -(-height // _TILE), -(-width // _TILE)
    index = patch_index((batch, height, width), _TILE + 2, _TILE, (down, across))
    tiles = _transform(_INPUT, take_rows(stored(x).reshape(-1, channels), index))
    kernels = _transform(_KERNEL, kernel.reshape(9, channels, -1))
    products = matmul(tiles, kernels, factors)
    y = _transform(_OUTPUT, products).reshape(_TILE, _TILE, batch, down, across, -1)
    y = stored(stored(y).transpose(2, 3, 0, 4, 1, 5))
    return y.reshape(batch, down * _TILE, across * _TILE, -1)[:, :height, :width]


def _transform(matrix: np.ndarray, x: Float[Array, "p m n"]) -> Float[Array, "q m n"]:
    """Applies `matrix` along both axes of flattened square tiles."""

    def times(factor: np.ndarray) -> Map:
        return lambda x: (factor @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])

    both_axes = np.kron(matrix, matrix).astype(x.dtype)
    return with_transpose(times(both_axes), times(both_axes.T))(x)
