"""Folders of the cache, which appear whole or not at all."""

import shutil
from collections.abc import Callable
from pathlib import Path

import filelock


def build_once(folder: Path, write: Callable[[Path], object]) -> bool:
    """Has `write` fill the folder, unless it or another process has. Says whether it did."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return False
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        try:
            write(unfinished)
            unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
        return True
