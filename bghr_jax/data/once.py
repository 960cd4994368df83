"""Folders of the cache, which appear whole or not at all."""

from collections.abc import Callable
from pathlib import Path

import filelock

from bghr_jax.data import eviction
from bghr_jax.data.atomic import staged


def build_once(folder: Path, write: Callable[[Path], object]) -> bool:
    """Has `write` fill the folder, unless it or another process has. Says whether it did."""
    eviction.hold(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return False
        with staged(folder, unfinished := folder.with_suffix(".unfinished")):
            unfinished.mkdir()
            write(unfinished)
    eviction.trim()
    return True
