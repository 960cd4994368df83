"""The pieces of an image that its tiles are put together from, so that no pixel is kept twice."""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.tiles import Tile

Pixels = UInt8[np.ndarray, "h w 3"]
Piece = tuple[Path, Tile]
Mosaic = list[list[Tile]]  # rows of pieces

_THREADS = min(os.cpu_count() or 1, 8)


def mosaics(tiles: Sequence[Tile]) -> list[Mosaic]:
    """One image's tiles, split at each other's edges. A tile that is shrunk stays in one piece."""
    windows = [tile.window for tile in tiles if not _is_shrunk(tile)]
    xs, ys = (sorted({edge for window in windows for edge in window[axis::2]}) for axis in (0, 1))

    def split(x0: int, y0: int, x1: int, y1: int) -> Mosaic:
        return [
            [Tile((a, b, c, d), (c - a, d - b)) for a, c in _spans(xs, x0, x1)]
            for b, d in _spans(ys, y0, y1)
        ]

    return [[[tile]] if _is_shrunk(tile) else split(*tile.window) for tile in tiles]


def join(rows: Sequence[Sequence[Pixels]], tile: Tile) -> Pixels:
    """A mosaic's pixels, exactly as if the tile had been read from its image."""
    whole = rows[0][0] if len(rows) == len(rows[0]) == 1 else np.vstack(list(map(np.hstack, rows)))
    if whole.shape[1::-1] == tile.size:
        return whole
    return open_image(whole, PixelScaling()).read(size=tile.size)


def cut(pieces: Sequence[Piece], scaling: PixelScaling) -> Iterator[Pixels]:
    """Each piece's pixels, in order. An image is opened once for each stretch of its pieces."""

    def cut_one(job: tuple[Path, list[Tile]]) -> list[Pixels]:
        with open_image(job[0], scaling) as raster:
            return [raster.read(*tile) for tile in job[1]]

    groups = itertools.groupby(pieces, lambda piece: piece[0])
    jobs = [(image, [tile for _, tile in group]) for image, group in groups]
    with ThreadPoolExecutor(_THREADS) as pool:
        for batch in itertools.batched(jobs, 4 * _THREADS):  # bounds what waits in memory
            yield from itertools.chain.from_iterable(pool.map(cut_one, batch))


def byte_counts(pieces: Sequence[Piece]) -> list[int]:
    return [3 * tile.size[0] * tile.size[1] for _, tile in pieces]


def _is_shrunk(tile: Tile) -> bool:
    x0, y0, x1, y1 = tile.window
    return tile.size[0] < x1 - x0 or tile.size[1] < y1 - y0


def _spans(edges: list[int], start: int, stop: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(edges[bisect.bisect_left(edges, start) : bisect.bisect(edges, stop)])
