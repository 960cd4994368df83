"""Training tiles as a TFDS data set of ArrayRecord files.

The cache holds pixels alone. Labels are joined to them when a batch is made, so edited labels and
new seeds are never served stale.
"""

import contextlib
import hashlib
import io
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import UInt8

from bghr_jax.data import files
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Sample
from bghr_jax.data.tiles import LabelledTile
from bghr_jax.errors import InputError

Pixels = UInt8[np.ndarray, "h w 3"]


class Tiles(tfds.core.GeneratorBasedBuilder):
    """Raw pixels, which load many times faster than PNG, in the order given."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder: Path, cut: Callable[[], Iterator[Pixels]]) -> None:
        self._cut = cut
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        pixels = tfds.features.Tensor(shape=(None, None, 3), dtype=np.uint8, encoding="bytes")
        features = tfds.features.FeaturesDict({"pixels": pixels})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Pixels]]]:
        return enumerate({"pixels": pixels} for pixels in self._cut())


class TileCache:
    """The pixels of each tile. They are cut on first use, and again if an image changes."""

    def __init__(
        self,
        samples: Sequence[Sample],
        tiles: Sequence[LabelledTile],
        scaling: PixelScaling,
        on_tile: Callable[[], object] = lambda: None,
    ) -> None:
        def cut() -> Iterator[Pixels]:
            for index, of_sample in itertools.groupby(tiles, lambda tile: tile.sample):
                with open_image(samples[index].image, scaling) as raster:
                    for labelled in of_sample:
                        yield raster.read(*labelled.tile)
                        on_tile()

        self.folder = files.cache_folder() / "tiles" / _key(samples, tiles, scaling)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder.with_suffix(".lock")):
            if not self.folder.exists():
                _build(self.folder, cut)
        with self._discarded_if_damaged():
            self._source = Tiles(self.folder, cut).as_data_source("train")

    def __getitem__(self, index: int) -> Pixels:
        with self._discarded_if_damaged():
            return self._source[index]["pixels"]

    @contextlib.contextmanager
    def _discarded_if_damaged(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TFDS and ArrayRecord raise many kinds
            shutil.rmtree(self.folder, ignore_errors=True)
            raise InputError(
                f"{self.folder}: the tile cache was damaged, and has been removed ({error}). "
                "Repeat the command to build it again and go on."
            ) from error


def _build(folder: Path, cut: Callable[[], Iterator[Pixels]]) -> None:
    unfinished = folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        tfds.disable_progress_bar()
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download
            Tiles(unfinished, cut).download_and_prepare(download_config=offline)
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _key(samples: Sequence[Sample], tiles: Sequence[LabelledTile], scaling: PixelScaling) -> str:
    stats = [(files.absolute(sample.image), sample.image.stat()) for sample in samples]
    sources = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats]
    recipe = sources, [(tile.sample, *tile.tile) for tile in tiles], scaling
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:20]
