"""Finding images that are copies of others, even if renamed, saved in another format or resized."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt16

from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Sample

_CELLS = 32  # along each side of a thumbnail
_NOISE = 0.1  # the root mean square of a copy's differences, as a share of its contrast
# In levels of 255, for any one cell: rounding, and what saving again does to a cell of one pixel.
_ROUNDING, _BLUR = 1.5, 40
_ROWS_AT_ONCE = 256
_THREADS = min(os.cpu_count() or 1, 8)


class Thumbnails(NamedTuple):
    cells: UInt16[np.ndarray, "images cells"]  # red, green and blue, summed
    sides: Int[np.ndarray, " images"]  # each image's shorter one


def thumbnails_of(
    samples: Sequence[Sample], scaling: PixelScaling, on_image: Callable[[], object] = lambda: None
) -> Thumbnails:
    def shrink(sample: Sample) -> np.ndarray:
        with open_image(sample.image, scaling) as raster:
            return raster.read(size=(_CELLS, _CELLS)).sum(-1, np.uint16)

    cells = np.zeros((len(samples), _CELLS**2), np.uint16)
    with ThreadPoolExecutor(_THREADS) as pool:
        for index, thumbnail in enumerate(pool.map(shrink, samples)):
            cells[index] = thumbnail.ravel()
            on_image()
    return Thumbnails(cells, np.array([min(sample.size) for sample in samples], np.int32))


def are_copies(images: Thumbnails, originals: Thumbnails) -> Bool[np.ndarray, " images"]:
    """A copy is close to its original all over. One object on the same ground tells two apart."""
    ours, theirs = images.cells / 3, originals.cells / 3
    lengths, found = np.square(theirs).sum(1), np.zeros(len(ours), bool)
    for start in range(0, len(ours), _ROWS_AT_ONCE):
        rows = ours[start : start + _ROWS_AT_ONCE]
        squares = np.square(rows).sum(1)[:, None] + lengths - 2 * rows @ theirs.T
        for index, near in enumerate(squares / _CELLS**2, start):
            near = near <= _NOISE**2 * ours[index].var() + 1e-6
            cell_sides = np.minimum(originals.sides[near], images.sides[index]) / _CELLS
            worst = abs(theirs[near] - ours[index]).max(1)
            found[index] = (worst <= _ROUNDING + _BLUR / cell_sides).any()
    return found
