"""Cutting DOTA scenes into the cache, against mmrotate's splitter, and reading batches from it."""

import argparse
import functools
import importlib.util
import itertools
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import timing
from benchmarks.timing import Job, Row

ROWS = ("tiling", "loading")
SIZE, OVERLAP = 1024, 200
_BATCH, _BATCHES = 2, 50


def our_tiling(scenes: str, scratch: str) -> Job:
    """From the label files to a full cache. The answer is the number of tiles."""
    return Job(lambda: len(_cut(scenes, scratch)[1]))


def mmrotate_tiling(scenes: str, scratch: str) -> Job:
    package = importlib.util.find_spec("mmrotate").submodule_search_locations[0]
    sys.path.append(f"{package}/.mim/tools/data/dota/split")
    import img_split

    logging.disable()

    def run() -> int:
        out = Path(tempfile.mkdtemp(dir=scratch), "tiles")
        options = {"img-dirs": f"{scenes}/images", "ann-dirs": f"{scenes}/labelTxt"}
        options |= {"sizes": SIZE, "gaps": OVERLAP, "nproc": os.cpu_count(), "save-dir": out}
        sys.argv[1:] = [f"--{name}={value}" for name, value in options.items()]
        img_split.main()
        return len(list(out.glob("images/*")))

    return Job(run)


def our_loading(scenes: str, scratch: str) -> Job:
    """On one core, with every tile read from the cache's files, as in a set too large to keep."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from bghr_jax.supervision.records import Targets
    from bghr_jax.training.input.loader import Loader

    samples, tiles, cache = _cut(scenes, scratch)
    no = np.zeros(sum(len(sample.objects) for sample in samples), bool)
    objects = Targets(np.ones((len(no), 5)), no.astype(np.int32), np.float32(~no), no, no)
    loader = Loader(tiles * 1000, lambda n: cache[n % len(tiles)], (SIZE, SIZE), _BATCH, seed=0)
    batches = loader.batches(objects, 0, 10**6, lambda batch: batch)
    return Job(lambda: sum(len(batch.images) for batch in itertools.islice(batches, _BATCHES)))


def _cut(scenes: str, scratch: str) -> tuple[Any, Any, Any]:
    from bghr_jax.data.images import fit_scaling
    from bghr_jax.data.reading import read_dataset
    from bghr_jax.data.tiles import Tiling, training_tiles
    from bghr_jax.training.input import tile_cache

    os.environ["BGHR_CACHE"] = tempfile.mkdtemp(dir=scratch)
    (samples,) = read_dataset(Path(scenes)).splits.values()
    tiles = training_tiles(samples, Tiling(SIZE, OVERLAP, empty_share=1e6))
    tile_cache._MEMORY_BYTES = tile_cache._SMALL = 0  # as for a set too large to keep in memory
    cache = tile_cache.TileCache(samples, tiles, fit_scaling(s.image for s in samples), print)
    cache.fill(lambda count: None)
    return samples, tiles, cache


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    inputs = {"scenes": str(args.scenes.resolve()), "scratch": str(scratch)}
    environment = timing.ON_CPU | timing.TUNED_ALLOCATOR
    measure = functools.partial(timing.measure, inputs=inputs, environment=environment)

    def tiling() -> None:
        ours, python = measure(our_tiling), timing.python_with("mmrotate", args.peer_python)
        peer = measure(mmrotate_tiling, python=python) if python else None
        timing.report(f"Cutting {ours.answer} tiles of {SIZE} px", ours, peer, "mmrotate", 0)

    def loading() -> None:
        ours = measure(our_loading)
        timing.report(f"Loading {ours.answer} tiles of {SIZE} px on one core", ours, None, "", None)
        print(f"  {ours.answer / ours.median:.0f} tiles a second")

    yield from (row for row in (tiling, loading) if row.__name__ in args.rows)
