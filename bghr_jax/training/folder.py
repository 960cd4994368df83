"""Taking a run's folder: for one process at a time, and only for the run that it holds."""

import contextlib
import dataclasses
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import filelock

from bghr_jax import runs
from bghr_jax.config import PLACES, Config, flatten
from bghr_jax.data.sources import Sources
from bghr_jax.errors import InputError
from bghr_jax.training import hosts

_LOCK = ".lock"
_FIRST_WEIGHTS = ("network.weights", "train.start_from")
_PACE = ("checkpoint_seconds", "validations")  # of `train`; they do not touch the weights
# Between two starts the pace may change, and the data may move: the fingerprint watches it.
_FREE = {*(f"train.{name}" for name in _PACE), *set(PLACES) - set(_FIRST_WEIGHTS)}


@contextlib.contextmanager
def claim(workdir: Path) -> Generator[None]:
    """Holds a folder that is new, empty or a run's. The lock ends with the process."""
    with contextlib.ExitStack() as held:
        if hosts.leads():
            if workdir.is_file() or (_has_files(workdir) and not (workdir / runs.RECORD).exists()):
                raise InputError(f"{workdir}: is in use and is not a run; choose another --workdir")
            workdir.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(filelock.FileLock(workdir / _LOCK, blocking=False))
            except filelock.Timeout:
                raise InputError(f"{workdir}: another process is training in this folder") from None
        yield


def requested(config: Config) -> dict[str, Any]:
    """The settings as they were given, as JSON holds them."""
    settings = flatten(config) | dict.fromkeys(config.auto, runs.AUTOMATIC)
    del settings["auto"]
    return json.loads(json.dumps(settings))


def begun_run(workdir: Path, config: Config, sources: Sources, identity: str) -> runs.Run | None:
    """The folder's run, if it has saved any work. It must have these settings and data."""
    if not (workdir / runs.RECORD).exists():
        return None
    run = runs.read_run(workdir)
    saved = any(path.name.isdecimal() for path in workdir.glob(f"{runs.CHECKPOINTS}/*"))
    if not saved and not (workdir / runs.WEIGHTS).exists():
        return None
    changes = _changed_settings(run, config)
    if run.classes != sources.classes:
        changes.append("the classes are different")
    elif run.fingerprint != identity:
        changes.append("the training images or labels have changed")
    if changes:
        raise InputError(
            f"{workdir}: holds another run: {'; '.join(changes)}. Choose a new --workdir; "
            f"to build on this run, add --start-from {workdir}."
        )
    train = dataclasses.replace(run.config.train, **{n: getattr(config.train, n) for n in _PACE})
    current = dataclasses.replace(run.config, data=config.data, train=train)
    return dataclasses.replace(run, config=current)


def _changed_settings(run: runs.Run, config: Config) -> list[str]:
    """A setting that is newer than the run had its default. An automatic one may be spelt out."""
    used = requested(dataclasses.replace(run.config, auto=()))
    before = used | run.requested
    return [
        f"{name} was {used[name]} and is now {now}"
        for name, now in requested(config).items()
        if now not in (before[name], used[name])
        and name not in _FREE
        and not (name in _FIRST_WEIGHTS and _has_moved(before[name], now))
    ]


def _has_moved(before: str | None, now: str | None) -> bool:
    return bool(
        before and now and Path(before).name == Path(now).name and not Path(before).exists()
    )


def _has_files(folder: Path) -> bool:
    return any(
        path.name != runs.THUMBNAILS for path in folder.glob("[!.]*")
    )  # it precedes the record
