"""Validation on images that the run has not seen."""

from pathlib import Path

import numpy as np

from bghr_jax import evaluation, runs
from bghr_jax.data.copies import Thumbnails, are_copies, thumbnails_of
from bghr_jax.data.sources import Sources
from bghr_jax.training import hosts
from bghr_jax.training.display import Display


def without_copies(workdir: Path, run: runs.Run, sources: Sources, display: Display) -> Sources:
    """Leaves the copies of training images out of the validation split, and says so."""

    def find() -> np.ndarray:
        seen = runs.read_thumbnails(workdir, run) or _note_seen(workdir, run, sources, display)
        with display.bar("Looking for copies", len(sources.val)) as advance:
            return are_copies(thumbnails_of(sources.val, run.scaling, advance), seen)

    kept, caveat = evaluation.held_out(sources.val, hosts.from_leader(find))
    if caveat:
        display.warn(caveat)
    return sources._replace(val=[sources.val[index] for index in kept], caveat=caveat)


def _note_seen(workdir: Path, run: runs.Run, sources: Sources, display: Display) -> Thumbnails:
    """Stores the training images' thumbnails, after those of any run that this one starts from."""
    with display.bar("Reading images", len(sources.train)) as advance:
        seen = thumbnails_of(sources.train, run.scaling, advance)
    start = run.config.train.start_from
    if start and (earlier := runs.read_thumbnails(Path(start))):
        seen = Thumbnails._make(map(np.concatenate, zip(earlier, seen, strict=True)))
    runs.write_thumbnails(workdir, run, seen)
    return seen
