"""The training loop. Stopped at any moment, it goes on to the weights of an unbroken run.

Training runs in stretches that end with a checkpoint. Scoring and relabelling come between them,
depend only on that checkpoint, and so may be cut short and done again.
"""

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import jax
import numpy as np

from bghr_jax import runs
from bghr_jax.config import flatten
from bghr_jax.data.sources import Sources
from bghr_jax.data.tiles import training_tiles
from bghr_jax.errors import InputError, first_line
from bghr_jax.inference import evaluation
from bghr_jax.supervision import build_method
from bghr_jax.supervision.records import Terms
from bghr_jax.training import collapse, hosts, pseudo_labels, start
from bghr_jax.training.checkpoints import Recorder
from bghr_jax.training.display import Advance, Display
from bghr_jax.training.input.loader import Batch, Loader
from bghr_jax.training.input.sampling import balanced_visits
from bghr_jax.training.input.tile_cache import TileCache
from bghr_jax.training.step import build_step, replicate, shard

_LOG_ROWS = 200  # at least, if the run has the steps
_MOST_STEPS_TO_A_ROW = 100
_STEPS_BETWEEN_POLLS = 10  # of several hosts, on whether to stop or save
_BATCHES_QUEUED = 3  # on the device
_FREE_OBJECTS = 512  # on an accelerator, padding to this many costs less than another compilation


class Trainer:
    def __init__(
        self, workdir: Path, run: runs.Run, resumed: bool, sources: Sources, display: Display
    ) -> None:
        self.workdir, self.sources, self.display = workdir, sources, display
        self.tiles = training_tiles(sources.train, run.config.tiling)
        self.steps = start.count_steps(run.config.train, len(self.tiles))
        self.run, self.step, first, self.targets = start.open_run(
            workdir, run, resumed, sources, self.tiles, display
        )
        self.snapshot = first._replace(state=replicate(first.state), fixed=replicate(first.fixed))
        config = self.run.config
        self.method = build_method(config.method)
        precision = config.train.precision or config.network.precision
        network = self.method.network(
            dataclasses.replace(config.network, precision=precision), len(run.classes)
        )
        self.update = build_step(self.method, network, config, self.steps)
        self.squares, self.warned = collapse.squares_in(runs.read_history(workdir)), False

    def run_to_the_end(self) -> runs.Run:
        self._announce()
        settings = self.run.config.train
        shares = [k / settings.validations for k in range(1, settings.validations)]
        validations = self._steps_at(shares if self.sources.val else [])
        guessed = self.method.needs_seeds and not pseudo_labels.all_exact(self.sources.train)
        relabellings = self._steps_at(settings.reseed_at if guessed else [])
        self.loader = self._loader()
        self.recorder = Recorder(self.workdir, self.step, self.steps, settings.checkpoint_seconds)
        with contextlib.closing(self.recorder), _memory_advice():
            if self.step:
                self.recorder.save_weights(self.step, self.snapshot)  # they may lag or be damaged
            while self.step < self.steps:
                if self.step in validations:
                    self._validate()
                if self.step in relabellings:
                    self._relabel()
                ends = (*validations, *relabellings, self.steps)
                self._train_stretch(min(end for end in ends if end > self.step))
        return self.run

    def _train_stretch(self, end: int) -> None:
        accumulate = self.run.config.train.accumulate
        batches = self.loader.batches(self.targets, self.step * accumulate, end * accumulate, shard)
        with (
            contextlib.closing(batches),
            self.display.bar("Training", self.steps, self.step) as advance,
            deferred_signals() as received,
        ):
            stop = 0
            while self.step < end and not stop:
                stop, due = self._train_row(batches, end, advance, received)
                if stop or due or self.step == end:
                    self.recorder.save(self.step, self.snapshot)
            self.recorder.wait()
        if stop := max(hosts.gather(received())):
            self.display.say(f"Stopped at step {self.step:,}. Repeat the command to go on.")
            stop_for(stop)

    def _train_row(
        self, batches: Iterator[Batch], end: int, advance: Advance, received: Callable[[], int]
    ) -> tuple[int, bool]:
        """Trains for one row of the log, or until there is a signal or a checkpoint is due."""
        accumulate = self.run.config.train.accumulate
        row_steps = min(max(self.steps // _LOG_ROWS, 1), _MOST_STEPS_TO_A_ROW)
        poll_steps = 1 if jax.process_count() == 1 else _STEPS_BETWEEN_POLLS
        first, end = self.step, min((self.step // row_steps + 1) * row_steps, end)
        began, waited, stop, due = time.monotonic(), 0.0, 0, False
        terms: list[Terms] = []
        while self.step < end and not (stop or due):
            for _ in range(accumulate):
                asked = time.monotonic()
                batch = next(batches)
                waited += time.monotonic() - asked
                state, latest = self.update(self.snapshot.state, self.snapshot.fixed, batch)
                self.snapshot = self.snapshot._replace(state=state)
                terms.append(latest)
                terms[max(len(terms) - _BATCHES_QUEUED, 0)]["loss"].block_until_ready()
            self.step += 1
            advance()
            if self.step % poll_steps == 0:
                jax.block_until_ready(latest if poll_steps > 1 else ())  # one exchange at a time
                stop, due = np.max(hosts.gather([received(), self.recorder.is_due()]), 0).tolist()
        row = self._means(jax.device_get(terms), first * accumulate)
        seconds = time.monotonic() - began
        pace = {"time/step": seconds / (self.step - first), "time/waiting": waited / seconds}
        self.recorder.log({"step": self.step, **row, **pace})
        self._watch_for_collapse(row["watch/squares"])
        advance(0, f"loss {row['loss']:.3f}")
        return stop, bool(due)

    def _watch_for_collapse(self, squares: float) -> None:
        self.squares.append(squares)
        if not self.warned and collapse.is_under_way(self.squares, self.step, self.steps):
            self.warned = True
            self.display.warn(collapse.warning(self.run.config.method, "is collapsing"))

    def _means(self, rows: Sequence[Terms], first_batch: int) -> dict[str, float]:
        """Raises at the first batch with a term that is not finite."""
        for number, row in enumerate(rows, first_batch):
            if bad := [name for name, value in row.items() if not math.isfinite(value)]:
                tiles = self.loader.tile_numbers(number)
                images = {str(self.sources.train[self.tiles[t].sample].image) for t in tiles}
                raise InputError(
                    f"step {number // self.run.config.train.accumulate + 1}: not finite: "
                    f"{', '.join(bad)}; on the images {', '.join(sorted(images))}. No checkpoint "
                    "holds this step. A new run with a lower --config.train.learning_rate may help."
                )
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _validate(self) -> None:
        with self.display.bar("Scoring", len(self.sources.val) / jax.process_count()) as advance:
            result = evaluation.evaluate(self._detector(), self.sources.val, on_progress=advance)
        if scores := result.scores:
            self.recorder.log({"step": self.step, **evaluation.logged(scores)})
            kind = "hull " if scores.on_hulls else ""
            self.display.say(
                f"Step {self.step:,}: {kind}AP50 {scores.ap50:.3f}, AP75 {scores.ap75:.3f}"
            )

    def _relabel(self) -> None:
        seeds = pseudo_labels.better_pseudo_labels(
            self._detector(), self.sources.train, self.display
        )
        self.snapshot = self.snapshot._replace(seeds=seeds)
        self.targets = pseudo_labels.targets_of(self.method, self.run, self.sources.train, seeds)

    def _detector(self) -> hosts.SharedDetector:
        variables = jax.device_put(self.snapshot.variables)
        return hosts.SharedDetector(self.run.config, self.run.classes, self.run.scaling, variables)

    def _loader(self) -> Loader:
        config = self.run.config
        cache = TileCache(self.sources.train, self.tiles, self.run.scaling, self.display.warn)
        with self.display.bar("Cutting tiles", len(self.tiles)) as advance:
            cache.fill(advance)
        width, height = np.max([labelled.tile.size for labelled in self.tiles], axis=0).tolist()
        canvas = (
            (width, height) if config.augment.crop else (config.tiling.size, config.tiling.size)
        )
        place = jax.process_index(), jax.process_count()
        crop, balance = config.augment.crop or config.tiling.size, config.augment.balance
        visits = balanced_visits(self.sources.train, self.tiles, crop, balance) if balance else ()
        batch_size = config.train.batch_size
        loader = Loader(
            self.tiles, cache.__getitem__, canvas, batch_size, config.seed, *place, visits
        )
        if jax.default_backend() == "cpu":
            return loader
        return dataclasses.replace(loader, smallest_bucket=_FREE_OBJECTS)

    def _announce(self) -> None:
        config, say = self.run.config, self.display.say
        chosen = flatten(config)
        if names := [name for name, v in self.run.requested.items() if v == runs.AUTOMATIC]:
            say("Chosen: " + " ".join(f"{name}={chosen[name]}" for name in names))
        begins = f"Resuming at step {self.step:,}:" if self.step else "Training"
        say(
            f"{begins} {config.method.name} in {self.workdir}: {len(self.sources.train):,} images, "
            f"{len(self.snapshot.seeds):,} objects, {len(self.tiles):,} tiles, "
            f"{self.steps:,} steps on {jax.device_count()} x {jax.devices()[0].device_kind}"
        )
        if not self.sources.val:
            say("There is no validation split, so training will not be scored.")

    def _steps_at(self, shares: Sequence[float]) -> set[int]:
        return {round(share * self.steps) for share in shares} - {0, self.steps}


@contextlib.contextmanager
def _memory_advice() -> Generator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise InputError(
            "the device is out of memory. Lower --config.train.batch_size, and raise "
            f"--config.train.accumulate by the same factor. ({first_line(error)})"
        ) from error


@contextlib.contextmanager
def deferred_signals() -> Generator[Callable[[], int]]:
    """Gives a function that returns the signal received, or 0. A second signal acts at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}
    received = 0

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        nonlocal received
        received = number
        restore()

    for number in numbers:
        signal.signal(number, note)
    try:
        yield lambda: received
    finally:
        restore()


def stop_for(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
