"""Anchor points: the centre of each cell of the pyramid, from which a box is predicted."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int


class Grid(NamedTuple):
    """Every cell of the pyramid, level by level and row by row."""

    points: Float[np.ndarray, "cells 2"]
    strides: Float[np.ndarray, " cells"]
    first: Int[np.ndarray, " cells"]  # where the cell's level starts
    side: int  # the image's width. In training, images are square

    @classmethod
    def of(cls, side: int, strides: Sequence[int], height: int | None = None) -> Self:
        shapes = -(-np.array([height or side, side]) // np.array(strides)[:, None])
        counts = shapes.prod(1)
        cells = np.concatenate([np.indices(shape)[::-1].reshape(2, -1).T for shape in shapes])
        cell_strides = np.repeat(strides, counts).astype(np.float32)
        points = (cells.astype(np.float32) + 0.5) * cell_strides[:, None]
        return cls(points, cell_strides, np.repeat(np.cumsum(counts) - counts, counts), side)
