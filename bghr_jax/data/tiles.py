"""Cutting images into tiles, and deciding which labels each tile has."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.data.records import Sample

_LEAST_SHARE = 0.7  # of a label's area, for a tile to have it
_SCENE = 1.5  # times the longest side in training


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The defaults are DOTA's single-scale tiles."""

    size: int = 1024  # a tile's side, in pixels after scaling; a multiple of 32
    overlap: int = 200  # the overlap of neighbouring tiles, in pixels after scaling
    scales: tuple[float, ...] = (1.0,)  # each image is resized by each of these, and then tiled
    fit: int | None = None  # before `scales`, resize each image so that its longer side is this
    # The training images' usual and largest longer side, recorded by training. `fit` resizes a far
    # larger image only as much as it did a usual one.
    image_sides: tuple[int, ...] = ()
    usual_tile: tuple[int, int] | None = None  # a width and height to pad to, in place of a square
    empty_share: float = 0.0  # train on at most this many empty tiles for each one with objects
    # On, an object cut by a tile's edge is ignored in training and left to the tile that sees it
    # whole. Off, as in the papers, it is background in training and a candidate in merging.
    mind_seams: bool = False
    # At all but the finest scale, an object shorter than this many pixels is left to a finer one.
    least_side: int = 0

    def is_scene(self, size: tuple[int, int]) -> bool:
        return bool(self.image_sides) and max(size) > _SCENE * self.image_sides[-1]


class Tile(NamedTuple):
    window: tuple[int, int, int, int]  # x0, y0, x1, y1 in the image
    size: tuple[int, int]  # width and height after scaling, without padding

    @property
    def scale(self) -> float:
        return float(self._factors[2])

    def boxes_from_image(self, boxes: Float[np.ndarray, "n 5"]) -> Float[np.ndarray, "n 5"]:
        return (boxes - self._origin) * self._factors

    def boxes_to_image(self, boxes: Float[np.ndarray, "n 5"]) -> Float[np.ndarray, "n 5"]:
        boxes = boxes / self._factors + self._origin
        boxes[:, 4] = boxes[:, 4].clip(-np.pi / 2)  # in float32, that bound is a hair lower
        return boxes

    @property
    def _origin(self) -> Float[np.ndarray, " 5"]:
        return np.array([*self.window[:2], 0, 0, 0])

    @property
    def _factors(self) -> Float[np.ndarray, " 5"]:
        """The two axes differ only by rounding, so the longer one speaks for the sides."""
        factors = np.divide(self.size, np.subtract(self.window[2:], self.window[:2]))
        side = factors[np.argmax(self.size)]
        return np.array([*factors, side, side, 1])


class LabelledTile(NamedTuple):
    sample: int
    tile: Tile
    rows: Int[np.ndarray, " n"]  # of all the samples' objects, one after another
    cut: Bool[np.ndarray, " n"]


def tiles_of(size: tuple[int, int], tiling: Tiling) -> list[Tile]:
    """Overlapping windows at each scale. The last of a row or column ends at the border."""
    tiles, frame = [], tiling.image_sides[0] if tiling.is_scene(size) else max(size)
    for scale in tiling.scales:
        scale *= tiling.fit / frame if tiling.fit else 1
        side = max(int(tiling.size / scale + 1e-6), 1)
        step = max(side - int(tiling.overlap / scale), 1)
        width, height = (min(side, length) for length in size)
        scaled = (
            max(round(width * tiling.size / side), 1),
            max(round(height * tiling.size / side), 1),
        )
        xs, ys = ([*range(0, length - side, step), max(length - side, 0)] for length in size)
        tiles += [Tile((x, y, x + width, y + height), scaled) for y in ys for x in xs]
    return tiles


def least_sides(tiles: Sequence[Tile], tiling: Tiling) -> list[float]:
    """The shortest object that each tile of one image answers for, in the image's pixels."""
    finest = max(tile.scale for tile in tiles)
    return [tiling.least_side / tile.scale * (tile.scale < finest) for tile in tiles]


def training_tiles(samples: Sequence[Sample], tiling: Tiling) -> list[LabelledTile]:
    """Only the horizontal labels decide, so a tile's objects say nothing about their angles."""
    tiles = list(_labelled_tiles(samples, tiling))
    empty = np.flatnonzero([tile.cut.all() for tile in tiles])
    allowed = int(tiling.empty_share * (len(tiles) - len(empty)))
    dropped = set(np.random.default_rng(0).permutation(empty)[allowed:].tolist())
    return [tile for index, tile in enumerate(tiles) if index not in dropped]


def _labelled_tiles(samples: Sequence[Sample], tiling: Tiling) -> Iterator[LabelledTile]:
    first_row = 0
    for index, sample in enumerate(samples):
        tiles, hboxes = tiles_of(sample.size, tiling), sample.objects.hboxes
        on_image = np.maximum(_area_within(hboxes, (0, 0, *sample.size)), 1e-9)
        best, sides = np.zeros(len(hboxes)), (hboxes[:, 2:] - hboxes[:, :2]).max(-1)
        seen = []
        for tile in tiles:
            share = _area_within(hboxes, tile.window) / on_image
            best = np.maximum(best, share)
            seen.append((rows := np.flatnonzero(share), share[rows]))
        # An object too large for any tile stays with those that see most of it.
        needed = np.minimum(best, _LEAST_SHARE)
        for tile, (rows, share), least in zip(tiles, seen, least_sides(tiles, tiling), strict=True):
            small = sides[rows] < least
            cut = (share < needed[rows]) | small
            kept = ~cut | small | tiling.mind_seams | sample.objects.ignore[rows]
            yield LabelledTile(index, tile, first_row + rows[kept], cut[kept])
        first_row += len(hboxes)


def _area_within(
    hboxes: Float[np.ndarray, "n 4"], window: tuple[int, int, int, int]
) -> Float[np.ndarray, " n"]:
    sides = np.minimum(hboxes[:, 2:], window[2:]) - np.maximum(hboxes[:, :2], window[:2])
    return sides.clip(0).prod(-1)
