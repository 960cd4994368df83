"""EXIF orientation: how an image's stored pixels are turned or mirrored to stand upright."""

import numpy as np
from jaxtyping import Float, Shaped

# Whether the axes are swapped, and then whether x and y are reversed.
_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


def swaps_axes(orientation: int) -> bool:
    return _STEPS[orientation][0]


def turn_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The upright size of a stored one, or the reverse."""
    return (size[1], size[0]) if swaps_axes(orientation) else size


def upright_pixels(
    pixels: Shaped[np.ndarray, "h w bands"], orientation: int
) -> Shaped[np.ndarray, "_ _ bands"]:
    swap, flip_x, flip_y = _STEPS[orientation]
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1]


def upright_points(
    points: Float[np.ndarray, "*batch 2"], orientation: int, upright_size: tuple[int, int]
) -> Float[np.ndarray, "*batch 2"]:
    swap, *flips = _STEPS[orientation]
    points = points[..., ::-1] if swap else points
    return np.where(flips, np.subtract(upright_size, points), points)


def stored_points(
    points: Float[np.ndarray, "*batch 2"], orientation: int, upright_size: tuple[int, int]
) -> Float[np.ndarray, "*batch 2"]:
    swap, *flips = _STEPS[orientation]
    points = np.where(flips, np.subtract(upright_size, points), points)
    return points[..., ::-1] if swap else points
