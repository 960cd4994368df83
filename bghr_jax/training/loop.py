"""The training loop. Stopped at any moment, it goes on to the weights of an unbroken run."""

import contextlib
import dataclasses
import itertools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import filelock
import jax
import numpy as np

from bghr_jax import evaluation, refining, runs, runtime
from bghr_jax.checkpoint import Checkpoints
from bghr_jax.config import Config, check, flatten
from bghr_jax.data.cache import TileCache
from bghr_jax.data.loader import Loader
from bghr_jax.data.sources import Sources, read_sources
from bghr_jax.data.tiles import training_tiles
from bghr_jax.errors import InputError
from bghr_jax.inference.detector import Detector
from bghr_jax.supervision import build_method
from bghr_jax.supervision.records import Terms
from bghr_jax.training import plan, setup
from bghr_jax.training.logs import Log
from bghr_jax.training.step import build_step, first_state, replicate, shard

_LOG_ROWS = 200  # at least, if the run has the steps
_MOST_STEPS_TO_A_ROW = 100
_LOCK = ".lock"


class Display(Protocol):
    """Where training says what it is doing."""

    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def bar(
        self, title: str, total: float, done: float = 0
    ) -> contextlib.AbstractContextManager[Callable[..., None]]:
        """Gives a function `advance(amount=1, note="")`."""


def train(config: Config, workdir: Path, display: Display) -> tuple[Detector, Sources]:
    """Trains in `workdir`, or goes on from its last checkpoint."""
    runtime.prepare()
    check(config)
    build_method(config.method)
    sources = read_sources(config.data, display.warn)
    with _claim(workdir):
        trainer = _Trainer(config, workdir, sources, display)
        trainer.run_to_the_end()
        return trainer.detector(), sources


class _Trainer:
    def __init__(self, config: Config, workdir: Path, sources: Sources, display: Display) -> None:
        self.workdir, self.sources, self.display = workdir, sources, display
        resumed = setup.resumed_run(workdir, config, sources)
        self.run = resumed or setup.new_run(config, sources)
        _check_batch(self.run.config)
        self.method = build_method(self.run.config.method)
        self.network = self.method.network(self.run.config.network, len(sources.classes))
        self.tiles = training_tiles(sources.train, self.run.config.tiling)
        settings = self.run.config.train
        per_step = settings.batch_size * settings.accumulate
        self.steps = settings.steps or math.ceil(settings.epochs * len(self.tiles) / per_step)
        self.checkpoints = Checkpoints(workdir / runs.CHECKPOINTS)

        variables = self.network.random_variables(0)
        self.fixed = variables["fixed"]
        self.state = first_state(variables["params"], self.run.config, self.steps)
        self.seeds = np.ones((sum(len(s.objects) for s in sources.train), 6), np.float32)
        self.step, saved = self.checkpoints.restore(self._saved(), display.warn)
        self.state, self.fixed, self.seeds = saved["state"], saved["fixed"], saved["seeds"]
        if not self.step:
            self._begin()
        runs.write_run(workdir, self.run)
        chosen = flatten(self.run.config)
        if config.auto:
            display.say("Chosen: " + " ".join(f"{name}={chosen[name]}" for name in config.auto))

    def detector(self) -> Detector:
        variables = jax.device_put(jax.device_get(self.state.variables(self.fixed)))
        return Detector(self.run.config, self.run.classes, self.run.scaling, variables)

    def run_to_the_end(self) -> None:
        if self.step == self.steps:
            self.display.say(f"This run has finished its {self.steps:,} steps.")
            runs.write_weights(self.workdir, self.state.variables(self.fixed))
            return
        config, samples = self.run.config, self.sources.train
        self.display.say(
            f"{'Resuming' if self.step else 'Training'} {config.method.name} in {self.workdir}: "
            f"{len(samples):,} images, {len(self.seeds):,} objects, {len(self.tiles):,} tiles, "
            f"{self.steps:,} steps on {jax.device_count()} x {jax.devices()[0].device_kind}"
        )
        if not self.sources.val:
            self.display.say("There is no validation split, so training will not be scored.")
        with self.display.bar("Cutting tiles", len(self.tiles)) as advance:
            cache = TileCache(samples, self.tiles, self.run.scaling, advance)
        largest = np.max([labelled.tile.size for labelled in self.tiles], axis=0).tolist()
        canvas = tuple(largest) if config.augment.crop else (config.tiling.size,) * 2
        self.loader = Loader(
            self.tiles, cache.__getitem__, canvas, config.train.batch_size, config.seed
        )
        with (
            contextlib.closing(Log(self.workdir, self.step)) as log,
            self.display.bar("Training", self.steps, self.step) as advance,
            _stop_requests() as stop,
        ):
            self._train(log, advance, stop)

    def _begin(self) -> None:
        variables = setup.first_variables(self.network, self.run)
        self.fixed = variables["fixed"]
        self.state = first_state(variables["params"], self.run.config, self.steps)
        if self.method.needs_seeds:
            with self.display.bar("Seeding", len(self.sources.train)) as advance:
                refined = refining.refine_samples(
                    self.sources.train, self.run.scaling, None, advance
                )
            self.seeds = setup.seeds_from(refined)
            choice = {"augment.upright_share": plan.upright_share(self.seeds)}
            self.run = dataclasses.replace(self.run, config=plan.choose(self.run.config, choice))
        setup.targets_of(self.method, self.run, self.sources.train, self.seeds)  # fails early

    def _train(self, log: Log, advance: Callable[..., None], stop: threading.Event) -> None:
        settings = self.run.config.train
        shares = [k / settings.validations for k in range(1, settings.validations)]
        validations = self._steps_at(shares if self.sources.val else [])
        reseedings = self._steps_at(settings.reseed_at if self.method.needs_seeds else [])
        row_steps = min(max(self.steps // _LOG_ROWS, 1), _MOST_STEPS_TO_A_ROW)
        began = saved_at = time.monotonic()
        self.update = build_step(self.method, self.network, self.run.config, self.steps)
        self.state, self.fixed = replicate((self.state, self.fixed))
        self._load_batches()
        while self.step < self.steps:
            next_row = (self.step // row_steps + 1) * row_steps
            pause = min(
                s for s in (*validations, *reseedings, next_row, self.steps) if s > self.step
            )
            row = self._advance_to(pause, advance, stop)
            log.write(self.step, row)
            advance(0, f"loss {row['loss']:.3f}")
            if self.step in validations:
                log.write(self.step, self._validate())
            if self.step in reseedings:
                self._reseed()
            # A kill costs seconds of a short run, and ten minutes at most of a long one.
            now = time.monotonic()
            due = now - saved_at > np.clip((now - began) / 10, 20, 600)
            if due or stop.is_set() or self.step == self.steps:
                self.checkpoints.save(self.step, self._saved())
                runs.write_weights(self.workdir, self.state.variables(self.fixed))
                saved_at = time.monotonic()
            if stop.is_set() and self.step < self.steps:
                self.display.say(f"Stopped at step {self.step:,}. Repeat the command to go on.")
                raise KeyboardInterrupt

    def _advance_to(
        self, pause: int, advance: Callable[..., None], stop: threading.Event
    ) -> dict[str, float]:
        """Trains up to step `pause`, or until a stop is asked for. Returns the mean terms."""
        accumulate, first = self.run.config.train.accumulate, self.step
        terms: list[Terms] = []
        while self.step < pause and not (terms and stop.is_set()):
            for batch in itertools.islice(self.batches, accumulate):
                self.state, latest = self.update(self.state, self.fixed, shard(batch))
                terms.append(latest)
                terms[max(len(terms) - 3, 0)]["loss"].block_until_ready()  # bounds the queue
            self.step += 1
            advance()
        rows = jax.device_get(terms)
        for number, row in enumerate(rows, first * accumulate):
            if bad := [name for name, value in row.items() if not np.isfinite(value)]:
                tiles = self.loader.tile_numbers(number)
                images = {str(self.sources.train[self.tiles[t].sample].image) for t in tiles}
                raise InputError(
                    f"step {number // accumulate + 1}: not finite: {', '.join(bad)}; on the images "
                    f"{', '.join(sorted(images))}. The last checkpoint is intact. "
                    "A lower --config.train.learning_rate may help."
                )
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _load_batches(self) -> None:
        accumulate = self.run.config.train.accumulate
        targets = setup.targets_of(self.method, self.run, self.sources.train, self.seeds)
        self.batches = self.loader.batches(targets, self.step * accumulate, self.steps * accumulate)

    def _validate(self) -> dict[str, float]:
        scores = evaluation.evaluate(self.detector(), self.sources.val).scores
        if scores is None:
            return {}
        kind = "hull " if scores.on_hulls else ""
        self.display.say(
            f"Step {self.step:,}: {kind}AP50 {scores.ap50:.3f}, AP75 {scores.ap75:.3f}"
        )
        return evaluation.logged(scores)

    def _reseed(self) -> None:
        samples = self.sources.train
        hints = self.detector().hints(samples, self.run.classes)
        self.seeds = setup.seeds_from(refining.refine_samples(samples, self.run.scaling, hints))
        self._load_batches()

    def _steps_at(self, shares: Sequence[float]) -> set[int]:
        return {round(share * self.steps) for share in shares} - {0, self.steps}

    def _saved(self) -> dict:
        return {"state": self.state, "fixed": self.fixed, "seeds": self.seeds}


def _check_batch(config: Config) -> None:
    devices, batch = jax.device_count(), config.train.batch_size
    if batch % devices:
        raise InputError(
            f"a batch of {batch} does not divide among {devices} devices; "
            f"use --config.train.batch_size={-(-batch // devices) * devices}"
        )


@contextlib.contextmanager
def _claim(workdir: Path) -> Iterator[None]:
    """Holds a folder that is new, empty or a run's."""
    workdir.mkdir(parents=True, exist_ok=True)
    visible = {path.name for path in workdir.iterdir() if not path.name.startswith(".")}
    if visible - {runs.CHECKPOINTS} and runs.RECORD not in visible:
        raise InputError(f"{workdir}: holds files and is not a run; choose another --workdir")
    try:
        lock = filelock.FileLock(workdir / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{workdir}: another process is training in this folder") from None
    with lock:
        yield


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into an event. A second one acts at once."""
    stop = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def request(number: int, _: object) -> None:
        stop.set()
        signal.signal(number, before[signal.Signals(number)])

    for number in before:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
