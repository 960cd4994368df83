"""The cache folder: entries that appear whole, and a limit that drops the least recently used.

A process lists what it holds in a lease, and keeps the lease locked. A kill ends the lock.
"""

import contextlib
import math
import os
import re
import shutil
import uuid
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from bghr_jax.data import files
from bghr_jax.data.atomic import staged
from bghr_jax.errors import InputError

COMPILED, PROGRAMS = "compiled", "programs"
_KINDS = ("tiles", "scenes", "tfds", PROGRAMS)
_OURS = re.compile(r"[0-9a-f]{16,}(\.unfinished)?")  # BGHR_CACHE may name a folder with other files
_DEFAULT_GIB = "20"

_leases: dict[Path, tuple[Path, filelock.BaseFileLock]] = {}  # this process's, by cache


class _Entry(NamedTuple):
    used: int  # in nanoseconds
    size: int
    paths: tuple[Path, ...]


def limit() -> int:
    """In bytes."""
    text = os.environ.get("BGHR_CACHE_GIB") or _DEFAULT_GIB
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 2**30)
    raise InputError(f"BGHR_CACHE_GIB must be a number of GiB, such as {_DEFAULT_GIB}, not {text}")


def hold(folder: Path) -> None:
    """Marks a folder of the cache as used, and keeps it from being dropped while in use."""
    cache = files.cache_folder()
    (cache / "leases").mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache / "leases" / ".lock"):
        if cache not in _leases:
            lease = cache / "leases" / f"{uuid.uuid4().hex}.held"
            lock = filelock.FileLock(lease.with_suffix(".lock"), thread_local=False)
            lock.acquire()
            _leases[cache] = lease, lock
        with _leases[cache][0].open("a", encoding="ascii") as names:
            print(folder.name, file=names)
        with contextlib.suppress(OSError):  # it may not be built yet
            os.utime(folder)


@contextlib.contextmanager
def bounded() -> Generator[None]:
    """Around a command. At its end, lets go of all that this process holds and trims the cache."""
    limit()  # a bad one is refused before any work
    try:
        yield
    finally:
        while _leases:
            _leases.popitem()[1][1].release()
        trim()


def trim() -> None:
    cache = files.cache_folder()
    # A cache that is absent or read-only, or a file that another process drops, fails no command.
    with contextlib.suppress(OSError):
        (cache / "leases").mkdir(exist_ok=True)
        with filelock.FileLock(cache / "leases" / ".lock"):
            held = set(_held_names(cache))
            entries = sorted([*_folders(cache), *_programs(cache)])
            excess = sum(entry.size for entry in entries) - limit()
            for entry in entries:
                if excess > 0 and entry.paths[0].stem not in held:
                    _drop(entry)
                    excess -= entry.size


def _held_names(cache: Path) -> Iterator[str]:
    """Clears away the leases of processes that have ended."""
    for lease in list(cache.glob("leases/*.held")):
        lock = lease.with_suffix(".lock")
        try:
            with filelock.FileLock(lock, blocking=False):
                lease.unlink()
            lock.unlink(missing_ok=True)
        except filelock.Timeout:
            yield from lease.read_text("ascii").split()


def _folders(cache: Path) -> Iterator[_Entry]:
    for folder in (path for kind in _KINDS for path in cache.glob(f"{kind}/*/")):
        if _OURS.fullmatch(folder.name):
            with contextlib.suppress(FileNotFoundError):  # its builder has just renamed it
                size = sum(path.lstat().st_size for path in folder.rglob("*"))
                yield _Entry(folder.stat().st_mtime_ns, size, (folder, folder.with_suffix(".lock")))


def _programs(cache: Path) -> Iterator[_Entry]:
    """JAX notes each use in a second file. A run keeps the programs that it has read in memory."""
    for program in cache.glob(f"{COMPILED}/*-cache"):
        note = program.with_name(program.name.removesuffix("cache") + "atime")
        used = (note if note.exists() else program).stat().st_mtime_ns
        yield _Entry(used, program.stat().st_size, (program, note))


def _drop(entry: _Entry) -> None:
    for path in entry.paths:
        if path.is_dir():  # renamed first, so that a kill leaves no half of it to pass as whole
            shutil.rmtree(path.rename(path.with_name(f"{uuid.uuid4().hex}.unfinished")))
        else:
            path.unlink(missing_ok=True)


def build_once(folder: Path, write: Callable[[Path], object]) -> bool:
    """Has `write` fill the folder, unless it or another process has. Says whether it did."""
    hold(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return False
        with staged(folder, unfinished := folder.with_suffix(".unfinished")):
            unfinished.mkdir()
            write(unfinished)
    trim()
    return True
