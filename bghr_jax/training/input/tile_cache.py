"""The pixels of the training tiles: from memory, from their own images, or from the cache's files.

All three give the same bytes. Labels are joined to them when a batch is made, so edited labels and
new seeds are never served stale.
"""

import collections
import itertools
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import psutil

from bghr_jax.data.fingerprint import stamp
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Sample
from bghr_jax.data.tiles import LabelledTile
from bghr_jax.errors import InputError, first_line
from bghr_jax.training.input.pieces import Mosaic, Piece, Pixels, byte_counts, cut, join, mosaics

_MEMORY_BYTES = min(psutil.virtual_memory().total // 6, 4 << 30)
_SMALL = 2**21  # pixels and bytes of an image that is cheap to decode for each of its tiles


class _Store(Protocol):
    def fill(self, on_pieces: Callable[[int], object]) -> None: ...

    def __getitem__(self, number: int) -> Pixels: ...


class TileCache:
    """Keeps every image that fits in memory, or else the large ones, in memory or on disk."""

    def __init__(
        self,
        samples: Sequence[Sample],
        tiles: Sequence[LabelledTile],
        scaling: PixelScaling,
        warn: Callable[[str], object],
    ) -> None:
        self._cuts = [(samples[labelled.sample].image, labelled.tile) for labelled in tiles]
        self._scaling = scaling
        self._stamps = {sample.image: stamp(sample.image) for sample in samples}
        self._mosaics = _mosaics_of(self._cuts)
        if not _fits_in_memory(self._pieces()):
            small = {s.image for s in samples if _is_small(s, self._stamps[s.image][0])}
            self._mosaics = {
                n: m for n, m in self._mosaics.items() if self._cuts[n][0] not in small
            }
        pieces = self._pieces()
        try:
            self._store = _store_for(pieces, scaling, warn)
        except ImportError as error:
            warn(
                "tiles cannot be cached on this system, so each one decodes its whole image, which "
                f"is slow. On Windows, train under WSL or cut the images up. ({first_line(error)})"
            )
            self._store, self._mosaics, pieces = _InMemory([], scaling), {}, []
        self._numbers = {piece: number for number, piece in enumerate(pieces)}

    def fill(self, on_tiles: Callable[[float], object]) -> None:
        """Cuts what is to be kept and is not there yet."""
        on_tiles(len(self._cuts) - len(self._mosaics))
        self._store.fill(lambda count: on_tiles(count * len(self._mosaics) / len(self._numbers)))

    def __getitem__(self, index: int) -> Pixels:
        image, tile = self._cuts[index]
        if mosaic := self._mosaics.get(index):
            rows = [[self._store[self._numbers[image, piece]] for piece in row] for row in mosaic]
            return join(rows, tile)
        with open_image(image, self._scaling) as raster:
            if stamp(image) != self._stamps[image]:
                raise InputError(
                    f"{image}: changed in training; put it back and repeat the command"
                )
            return raster.read(*tile)

    def _pieces(self) -> list[Piece]:
        each = ((self._cuts[n][0], m) for n, m in self._mosaics.items())
        return list(dict.fromkeys((image, p) for image, m in each for row in m for p in row))


class _InMemory:
    """In a mapping of its own, as gigabytes on the heap would upset `process.lay_out_heap`."""

    def __init__(self, pieces: Sequence[Piece], scaling: PixelScaling) -> None:
        self._pieces, self._scaling = pieces, scaling
        self._starts = [0, *itertools.accumulate(byte_counts(pieces))]
        self._memory = mmap.mmap(-1, max(self._starts[-1], 1))

    def fill(self, on_pieces: Callable[[int], object]) -> None:
        for number, pixels in enumerate(cut(self._pieces, self._scaling)):
            self[number][:] = pixels
            on_pieces(1)

    def __getitem__(self, number: int) -> Pixels:
        width, height = self._pieces[number][1].size
        return np.ndarray((height, width, 3), np.uint8, self._memory, self._starts[number])


def _store_for(
    pieces: Sequence[Piece], scaling: PixelScaling, warn: Callable[[str], object]
) -> _Store:
    if _fits_in_memory(pieces):
        return _InMemory(pieces, scaling)
    from bghr_jax.training.input.piece_files import PieceFiles

    return PieceFiles(pieces, scaling, warn)


def _mosaics_of(cuts: Sequence[Piece]) -> dict[int, Mosaic]:
    """By each tile's number, image after image."""
    numbers = collections.defaultdict(list)
    for number, (image, _) in enumerate(cuts):
        numbers[image].append(number)
    return {
        number: mosaic
        for group in numbers.values()
        for number, mosaic in zip(group, mosaics([cuts[n][1] for n in group]), strict=True)
    }


def _fits_in_memory(pieces: Sequence[Piece]) -> bool:
    return sum(byte_counts(pieces)) <= _MEMORY_BYTES


def _is_small(sample: Sample, file_bytes: int) -> bool:
    return max(math.prod(sample.size), file_bytes) <= _SMALL
