"""Which tiles an epoch visits, and which objects each visit's crop is placed on."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.data.records import Sample
from bghr_jax.data.tiles import LabelledTile

_BEST_SIDE = 0.4  # of a crop: an object is sought at the scale that brings it nearest to this
_LEAST_ON_IMAGE = 0.6  # of a label's area, for a crop to be placed on it


class Visit(NamedTuple):
    tile: int
    focus: Bool[np.ndarray, " n"]  # among the tile's rows


def each_tile_once(tiles: Sequence[LabelledTile]) -> list[Visit]:
    return [Visit(number, ~tile.cut) for number, tile in enumerate(tiles)]


def balanced_visits(
    samples: Sequence[Sample], tiles: Sequence[LabelledTile], crop: int, balance: float
) -> list[Visit]:
    """A visit to each class of each tile, repeated for rare classes. Empty tiles get one.

    This is Gupta et al.'s (2019) repeat-factor sampling, with crops that seek the repeated class.
    Only the horizontal labels decide.
    """
    visits: dict[int, list[Visit]] = collections.defaultdict(list)
    firsts = np.cumsum([0, *(len(sample.objects) for sample in samples)])
    scales = collections.defaultdict(set)
    for tile in tiles:
        scales[tile.sample].add(tile.tile.scale)
    for number, tile in enumerate(tiles):
        sample = samples[tile.sample]
        objects = sample.objects[tile.rows - firsts[tile.sample]]
        sought = ~tile.cut & ~objects.ignore & _mostly_on_image(objects.hboxes, sample.size)
        sides = (objects.hboxes[:, 2:] - objects.hboxes[:, :2]).max(-1) / (_BEST_SIDE * crop)
        sought &= _best_scales(sides, scales[tile.sample]) == tile.tile.scale
        for label in np.unique(objects.labels[sought]).tolist():
            visits[label].append(Visit(number, sought & (objects.labels == label)))
        if (tile.cut | objects.ignore).all():
            visits[-1].append(Visit(number, sought))
    empty = visits.pop(-1, [])
    most = max(map(len, visits.values()), default=0)
    repeated = (own * round((most / len(own)) ** balance) for own in visits.values())
    return [visit for own in (*repeated, empty) for visit in own] or each_tile_once(tiles)


def _mostly_on_image(
    hboxes: Float[np.ndarray, "n 4"], size: tuple[int, int]
) -> Bool[np.ndarray, " n"]:
    seen = hboxes.clip(0, size * 2)
    area, seen_area = ((x[:, 2:] - x[:, :2]).prod(-1) for x in (hboxes, seen))
    return seen_area > _LEAST_ON_IMAGE * area


def _best_scales(sides: Float[np.ndarray, " n"], scales: set[float]) -> Float[np.ndarray, " n"]:
    """For each side, the scale that brings it nearest to 1."""
    choices = np.array(sorted(scales))
    return choices[abs(np.log(np.maximum(sides[:, None], 1e-6) * choices)).argmin(1)]
