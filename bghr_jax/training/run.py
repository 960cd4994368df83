"""A run, from its config to its last step: it takes its folder, and begins there or goes on."""

import contextlib
import dataclasses
import difflib
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

from bghr_jax import runs
from bghr_jax.config import PLACES, Config, check, flatten
from bghr_jax.data.findings import abridge
from bghr_jax.data.fingerprint import exactness, fingerprint
from bghr_jax.data.formats.shapes import class_key
from bghr_jax.data.records import without_angles
from bghr_jax.data.sources import Sources, read_sources
from bghr_jax.errors import InputError
from bghr_jax.inference.detector import Detector
from bghr_jax.metrics import Scores
from bghr_jax.runs import requested
from bghr_jax.supervision import build_method
from bghr_jax.training import auto_settings, hosts, validation
from bghr_jax.training.display import Display

_NAMING_CLASSES = ("data.classes", "method.angle_free")

_LOCK = ".lock"
_FIRST_WEIGHTS = ("network.weights", "train.start_from")
_PACE = ("checkpoint_seconds", "validations")  # of `train`; they do not touch the weights
# Between two starts the pace may change, and the data may move: the fingerprint watches it.
_FREE = {*(f"train.{name}" for name in _PACE), *set(PLACES) - set(_FIRST_WEIGHTS)}


def train(config: Config, workdir: Path, display: Display) -> tuple[Detector, Sources]:
    """Trains in `workdir`, or goes on from its last checkpoint. Every host makes this call."""
    check(config)
    build_method(config.method)  # a wrong name fails before the data is read
    sources = read_sources(config.data, display.warn)
    for warning in unknown_classes(config, sources.classes):
        display.warn(warning)
    identity = fingerprint(sources.classes, sources.train)
    identity += "" if config.data.horizontal else exactness(sources.train)
    _check_hosts_agree(config, identity, sources)

    def find_run() -> list[Any]:
        begun = begun_run(workdir, config, sources, identity)
        if begun and begun != runs.read_run(workdir):
            runs.write_run(workdir, begun)  # later commands look for the data where it now lies
        run = begun or auto_settings.new_run(config, as_learnt(sources, config), identity)
        return [runs.encode_run(run), bool(begun), runs.has_finished(workdir)]

    with claim(workdir):
        record, resumed, finished = hosts.from_leader(find_run)
        run = runs.decode_run(record)
        sources = validation.without_copies(workdir, run, as_learnt(sources, run.config), display)
        if finished:
            display.say(f"The run in {workdir} has already finished.")
        else:
            from bghr_jax.training.loop import Trainer  # Orbax and Grain are slow to load

            run = Trainer(workdir, run, resumed, sources, display).run_to_the_end()
        variables = hosts.from_leader(lambda: runs.read_weights(workdir))
    return Detector(run.config, run.classes, run.scaling, jax.device_put(variables)), sources


def as_learnt(sources: Sources, config: Config) -> Sources:
    """Strips the training angles of a horizontal run, so that nothing later can see them."""
    hidden = config.data.horizontal and not build_method(config.method).needs_angles
    return sources._replace(train=without_angles(sources.train)) if hidden else sources


def close_run(
    workdir: Path, detector: Detector, sources: Sources, display: Display
) -> Scores | None:
    """Scores a finished run and writes its report. Every host makes this call."""
    with claim(workdir):
        return validation.final_scores(workdir, detector, sources, display)


def _check_hosts_agree(config: Config, identity: str, sources: Sources) -> None:
    settings = {k: v for k, v in requested(config).items() if k not in PLACES}
    facts = {"training data": identity, "validation data": [s.name for s in sources.val]}
    first, *others = hosts.gather(facts | settings)
    for number, other in enumerate(others, 1):
        if differing := [name for name in first if first[name] != other.get(name)]:
            raise InputError(f"hosts 0 and {number} differ in {', '.join(differing)}")


def unknown_classes(config: Config, classes: Sequence[str]) -> Iterator[str]:
    """A warning for each setting that names a class which the data lacks, as a preset's may."""
    spellings = {class_key(name): name for name in classes}

    def with_a_guess(name: str) -> str:
        near = difflib.get_close_matches(class_key(name), spellings, n=1)
        return f"{name!r} (did you mean {spellings[near[0]]!r}?)" if near else repr(name)

    for setting in _NAMING_CLASSES:
        if unknown := [name for name in flatten(config)[setting] or () if name not in classes]:
            yield (
                f"{setting} has no effect on {', '.join(map(with_a_guess, unknown))}: the data "
                f"has no such class. It has {abridge(list(classes), 20)}."
            )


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
    elif not identity.startswith(run.fingerprint):  # a horizontal run's leaves out `exactness`
        changes.append("the training images or labels have changed")
    if changes:
        raise InputError(
            f"{workdir}: holds another run: {'; '.join(changes)}. Choose a new --workdir; "
            f"to build on this run, add --start-from {workdir}."
        )
    train = dataclasses.replace(run.config.train, **{n: getattr(config.train, n) for n in _PACE})
    data = dataclasses.replace(config.data, horizontal=run.config.data.horizontal)
    return dataclasses.replace(run, config=dataclasses.replace(run.config, data=data, train=train))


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
