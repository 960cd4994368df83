"""Training batches. A batch depends only on the seed and its number, so resuming is exact."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from bghr_jax.data.tiles import LabelledTile
from bghr_jax.inference.detector import pad_to
from bghr_jax.supervision.records import Targets
from bghr_jax.training.input.sampling import Visit, each_tile_once

_BYTES_KEPT_IN_MEMORY = 1 << 30
_BUCKET_RATIO = 8
_THREADS = min(os.cpu_count() or 1, 8)
_BATCHES_AHEAD = 8


class Batch(NamedTuple):
    images: UInt8[np.ndarray, "*batch h w 3"]
    extents: Float[np.ndarray, "*batch 2"]  # each tile's width and height within the padding
    targets: Targets
    focus: Bool[np.ndarray, "*batch objects"] | None = None  # what a crop should show; else any


@dataclasses.dataclass(frozen=True)
class Loader:
    tiles: Sequence[LabelledTile]
    pixels: Callable[[int], UInt8[np.ndarray, "h w 3"]]
    canvas: tuple[int, int]  # the width and height that tiles are padded to
    batch_size: int  # over all hosts
    seed: int
    host: int = 0
    hosts: int = 1
    visits: Sequence[Visit] = ()  # of an epoch; by default, one to each tile
    smallest_bucket: int = 32

    def tile_numbers(self, batch: int) -> Int[np.ndarray, " batch_size"]:
        return np.array([self._visits[number].tile for number in np.asarray(self._order[batch])])

    def batches(
        self, objects: Targets, start: int, stop: int, place: Callable[[Batch], Batch]
    ) -> grain.DatasetIterator:
        """This host's share of each batch, read and `place`d on the devices ahead of its use.

        `objects` has a row for every object of the set.
        """
        dataset = self._order[start:stop].map(functools.partial(self._load, objects)).map(place)
        return iter(dataset.to_iter_dataset(grain.ReadOptions(_THREADS, _BATCHES_AHEAD)))

    @functools.cached_property
    def buckets(self) -> list[int]:
        """The object counts that batches are padded to. Each costs one compilation."""
        most = max(len(tile.rows) for tile in self.tiles)
        sizes = [-(-most // 8) * 8]
        while sizes[0] >= _BUCKET_RATIO * self.smallest_bucket:
            sizes.insert(0, sizes[0] // _BUCKET_RATIO)
        return sizes

    @functools.cached_property
    def _visits(self) -> Sequence[Visit]:
        return self.visits or each_tile_once(self.tiles)

    @functools.cached_property
    def _order(self) -> grain.MapDataset:
        visits = grain.MapDataset.range(len(self._visits))
        # There is no remainder, but counting one overflows in Grain for a batch of 1.
        return visits.shuffle(self.seed).repeat().batch(self.batch_size, drop_remainder=True)

    @functools.cached_property
    def _padded(self) -> Callable[[int], UInt8[np.ndarray, "h w 3"]]:
        def padded(number: int) -> UInt8[np.ndarray, "h w 3"]:
            return pad_to(self.pixels(number), self.canvas[::-1])

        fits = len(self.tiles) * 3 * math.prod(self.canvas) <= _BYTES_KEPT_IN_MEMORY
        return functools.cache(padded) if fits else padded

    def _load(self, objects: Targets, numbers: Int[np.ndarray, " batch_size"]) -> Batch:
        most = max(len(self._visits[number].focus) for number in numbers)  # the same on every host
        bucket = next(size for size in self.buckets if size >= most)
        share = [self._visits[number] for number in np.split(numbers, self.hosts)[self.host]]
        targets = [_padded_targets(objects, self.tiles[visit.tile], bucket) for visit in share]
        return Batch(
            np.stack([self._padded(visit.tile) for visit in share]),
            np.array([self.tiles[visit.tile].tile.size for visit in share], np.float32),
            Targets._make(map(np.stack, zip(*targets, strict=True))),
            np.stack([np.pad(visit.focus, (0, bucket - len(visit.focus))) for visit in share]),
        )


def _padded_targets(objects: Targets, labelled: LabelledTile, bucket: int) -> list[np.ndarray]:
    boxes, labels, confidence, ignore, angle_free = (np.asarray(c)[labelled.rows] for c in objects)
    boxes = labelled.tile.boxes_from_image(boxes).astype(np.float32)
    columns = boxes, labels, confidence, ignore | labelled.cut, angle_free
    padded = []
    for column, fill in zip(columns, (1, -1, 0, False, False), strict=True):
        padded.append(np.full((bucket, *column.shape[1:]), fill, column.dtype))
        padded[-1][: len(column)] = column
    return padded
