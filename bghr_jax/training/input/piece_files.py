"""Pieces of images in the cache, as TFDS data sets of ArrayRecord files, compressed without loss.

They are built in parts: TFDS holds all that it is to write in order in memory, and a kill or a
damaged file then costs only one part.
"""

import contextlib
import functools
import hashlib
import io
import itertools
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tensorflow_datasets.core.writer import ExampleWriter

from bghr_jax.data import files
from bghr_jax.data.cache_folder import build_once, hold
from bghr_jax.data.fingerprint import stamp
from bghr_jax.data.images import PixelScaling
from bghr_jax.errors import InputError, first_line
from bghr_jax.training.input.pieces import Piece, Pixels, byte_counts, cut

_PART_BYTES = 3 << 28  # under the 1,000 MiB from which TFDS spills to disk
_STRIP = 32  # rows; each strip starts afresh, so that all of them are decoded together


class PieceFiles:
    """They are cut again if an image changes or a file is damaged."""

    def __init__(
        self, pieces: Sequence[Piece], scaling: PixelScaling, warn: Callable[[str], object]
    ) -> None:
        parts = np.cumsum(byte_counts(pieces)) // _PART_BYTES
        starts = [*np.unique(parts, return_index=True)[1].tolist(), len(pieces)]
        spans = itertools.pairwise(starts)
        self._parts = [_Part(pieces[start:stop], scaling, warn) for start, stop in spans]
        self._places = [(part, index) for part in self._parts for index in range(len(part.pieces))]

    def fill(self, on_pieces: Callable[[int], object]) -> None:
        for part in self._parts:
            hold(part.folder)  # or an early part could take the room of a later one
        for part in self._parts:
            if not part.build(on_pieces):
                on_pieces(len(part.pieces))

    def __getitem__(self, number: int) -> Pixels:
        part, index = self._places[number]
        width, height = part.pieces[index][1].size
        return _from_residuals(part.read(index).reshape(3, height, width))


def _to_residuals(pixels: Pixels) -> np.ndarray:
    """Each band less green, and each pixel less the one above, modulo 256.

    With Zstandard these are smaller than a PNG, and take a fraction of its time to decode.
    """
    red, green, blue = pixels.transpose(2, 0, 1)
    bands = np.stack([red - green, green, blue - green])
    above = np.roll(bands, 1, axis=1)
    above[:, ::_STRIP] = 0
    return bands - above


def _from_residuals(residuals: np.ndarray) -> Pixels:
    red, green, blue = bands = residuals.copy()
    for row in range(1, _STRIP):
        bands[:, row::_STRIP] += bands[:, row - 1 : -1 : _STRIP]
    return cv2.merge([red + green, green, blue + green])


class Pieces(tfds.core.GeneratorBasedBuilder):
    """The residuals of each piece, in the order given."""

    VERSION = tfds.core.Version("2.1.0")

    def __init__(self, folder: Path, pixels: Iterable[Pixels] = ()) -> None:
        self._pixels = pixels
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        residuals = tfds.features.Tensor(shape=(None,), dtype=np.uint8, encoding="bytes")
        features = tfds.features.FeaturesDict({"residuals": residuals})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        return enumerate({"residuals": _to_residuals(pixels).ravel()} for pixels in self._pixels)

    def _example_writer(self) -> ExampleWriter:
        return _Zstandard(self.info.file_format)


class _Zstandard(ExampleWriter):
    def write(self, path: Any, examples: Iterable[tuple[Any, bytes]]) -> None:
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,zstd:1")
        for _, example in examples:
            writer.write(example)
        writer.close()


class _Part:
    _building = threading.Lock()  # TFDS is not made for threads

    def __init__(
        self, pieces: Sequence[Piece], scaling: PixelScaling, warn: Callable[[str], object]
    ) -> None:
        self.pieces, self._scaling, self._warn = pieces, scaling, warn
        identity = functools.cache(lambda path: (str(files.absolute(path)), stamp(path)))
        recipe = [(identity(path), tile) for path, tile in pieces], scaling, str(Pieces.VERSION)
        key = hashlib.sha256(ascii(recipe).encode()).hexdigest()[:20]
        self.folder = files.cache_folder() / "tiles" / key
        self._source: Any = None

    def build(self, on_pieces: Callable[[int], object] = lambda count: None) -> bool:
        def counted() -> Iterator[Pixels]:
            for pixels in cut(self.pieces, self._scaling):
                yield pixels
                on_pieces(1)

        def write(folder: Path) -> None:
            offline = tfds.download.DownloadConfig(try_download_gcs=False)
            tfds.disable_progress_bar()
            try:
                with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download
                    Pieces(folder, counted()).download_and_prepare(download_config=offline)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"{folder.parent}: tiles cannot be written; is the disk full? Make room, or "
                    f"set BGHR_CACHE to another folder. ({first_line(error)})"
                ) from error

        return build_once(self.folder, write)

    def read(self, index: int) -> np.ndarray:
        try:
            return self._opened()[index]["residuals"]
        except Exception:  # TFDS and ArrayRecord raise many kinds
            with self._building:
                self._mend(index)
                return self._opened()[index]["residuals"]

    def _opened(self) -> Any:
        source = self._source or Pieces(self.folder).as_data_source("train")
        self._source = source
        return source

    def _mend(self, index: int) -> None:
        try:
            self._source = None
            self._opened()[index]  # another thread or process may have mended it
        except Exception as error:
            self._warn(f"{self.folder}: damaged tiles are being cut again ({first_line(error)})")
            shutil.rmtree(self.folder, ignore_errors=True)
            self.build()
            self._source = None
