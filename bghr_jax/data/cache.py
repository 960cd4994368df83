"""Training tiles as TFDS data sets of ArrayRecord files.

The cache holds pixels alone. Labels are joined to them when a batch is made, so edited labels and
new seeds are never served stale. It is built in parts: TFDS holds all that it is to write in order
in memory, and a kill or a damaged file then costs only one part.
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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from jaxtyping import UInt8
from tensorflow_datasets.core.writer import ExampleWriter

from bghr_jax.data import files
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.once import build_once
from bghr_jax.data.records import Sample
from bghr_jax.data.tiles import LabelledTile, Tile
from bghr_jax.errors import InputError, first_line

Pixels = UInt8[np.ndarray, "h w 3"]

_PART_BYTES = 3 << 28  # under the 1,000 MiB from which TFDS spills to disk
_THREADS = min(os.cpu_count() or 1, 8)


class Tiles(tfds.core.GeneratorBasedBuilder):
    """Raw pixels, which load many times faster than PNG, in the order given."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, tiles: Iterable[Pixels] = ()) -> None:
        self._tiles = tiles
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        pixels = tfds.features.Tensor(shape=(None, None, 3), dtype=np.uint8, encoding="bytes")
        features = tfds.features.FeaturesDict({"pixels": pixels})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Pixels]]]:
        return enumerate({"pixels": pixels} for pixels in self._tiles)

    def _example_writer(self) -> ExampleWriter:
        return _Uncompressed(self.info.file_format)


class _Uncompressed(ExampleWriter):
    """Compression saves little on photographs, and takes most of the time to write and read."""

    def write(self, path: Any, examples: Iterable[tuple[Any, bytes]]) -> None:
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
        for _, example in examples:
            writer.write(example)
        writer.close()


class TileCache:
    """The pixels of each tile. They are cut again if an image changes or a file is damaged."""

    def __init__(
        self,
        samples: Sequence[Sample],
        tiles: Sequence[LabelledTile],
        scaling: PixelScaling,
        warn: Callable[[str], object],
    ) -> None:
        cuts = [(samples[labelled.sample].image, labelled.tile) for labelled in tiles]
        self._length = max(_PART_BYTES // max(3 * t.size[0] * t.size[1] for _, t in cuts), 1)
        starts = range(0, len(cuts), self._length)
        self._parts = [_Part(cuts[at : at + self._length], scaling, warn) for at in starts]

    def fill(self, on_tiles: Callable[[int], object]) -> None:
        """Cuts the tiles that are not there yet."""
        for part in self._parts:
            if not part.build(on_tiles):
                on_tiles(len(part.cuts))

    def __getitem__(self, index: int) -> Pixels:
        return self._parts[index // self._length].read(index % self._length)


class _Part:
    _building = threading.Lock()  # TFDS is not made for threads

    def __init__(
        self, cuts: list[tuple[Path, Tile]], scaling: PixelScaling, warn: Callable[[str], object]
    ) -> None:
        self.cuts, self._scaling, self._warn = cuts, scaling, warn
        stat = functools.cache(Path.stat)
        recipe = [
            (str(files.absolute(p)), stat(p).st_size, stat(p).st_mtime_ns, t) for p, t in cuts
        ]
        key = hashlib.sha256(ascii((recipe, scaling)).encode()).hexdigest()[:20]
        self._folder = files.cache_folder() / "tiles" / key
        self._source: Any = None

    def build(self, on_tiles: Callable[[int], object] = lambda count: None) -> bool:
        def write(folder: Path) -> None:
            offline = tfds.download.DownloadConfig(try_download_gcs=False)
            tiles = self._cut(on_tiles)
            tfds.disable_progress_bar()
            try:
                with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download
                    Tiles(folder, tiles).download_and_prepare(download_config=offline)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"{folder.parent}: tiles cannot be written; is the disk full? Make room, or "
                    f"set BGHR_CACHE to another folder. ({first_line(error)})"
                ) from error

        return build_once(self._folder, write)

    def read(self, index: int) -> Pixels:
        try:
            return self._opened()[index]["pixels"]
        except Exception:  # TFDS and ArrayRecord raise many kinds
            with self._building:
                self._mend(index)
                return self._opened()[index]["pixels"]

    def _opened(self) -> Any:
        source = self._source or Tiles(self._folder).as_data_source("train")
        self._source = source
        return source

    def _mend(self, index: int) -> None:
        try:
            self._source = None
            self._opened()[index]  # another thread or process may have mended it
        except Exception as error:
            self._warn(f"{self._folder}: damaged tiles are being cut again ({first_line(error)})")
            shutil.rmtree(self._folder, ignore_errors=True)
            self.build()
            self._source = None

    def _cut(self, on_tiles: Callable[[int], object]) -> Iterator[Pixels]:
        def cut(image: Path, tiles: list[Tile]) -> list[Pixels]:
            with open_image(image, self._scaling) as raster:
                return [raster.read(*tile) for tile in tiles]

        groups = itertools.groupby(self.cuts, lambda pair: pair[0])
        jobs = [(image, [tile for _, tile in group]) for image, group in groups]
        with ThreadPoolExecutor(_THREADS) as pool:
            for done in pool.map(cut, *zip(*jobs, strict=True)):
                yield from done
                on_tiles(len(done))
