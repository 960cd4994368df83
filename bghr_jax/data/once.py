"""Folders of the cache, which appear whole or not at all."""

import shutil
from collections.abc import Callable
from pathlib import Path

import filelock

from bghr_jax.data import eviction


def build_once(folder: Path, write: Callable[[Path], object]) -> bool:
    """Has `write` fill the folder, unless it or another process has. Says whether it did."""
    eviction.hold(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return False
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        try:
            unfinished.mkdir()
            write(unfinished)
            unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    eviction.trim()
    return True
