"""Checkpoints: what training needs to go on exactly, its storage by Orbax, and when it is saved."""

import shutil
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import traverse_util

from bghr_jax import runs
from bghr_jax.config import Config
from bghr_jax.errors import InputError, first_line
from bghr_jax.models import Variables
from bghr_jax.training import hosts
from bghr_jax.training.logs import Log, Row
from bghr_jax.training.optimiser import build_optimiser
from bghr_jax.training.pseudo_labels import PseudoLabels
from bghr_jax.training.step import State

Arrays = dict[str, np.ndarray]

_KEPT = 2
_CHECKSUM = "checksum"  # Orbax reads a changed byte, or a lost chunk, without noticing

_LEAST_SECONDS, _MOST_SECONDS = 10, 600  # between two checkpoints
_SHARE_AT_RISK = 0.1  # of the time trained so far


class Snapshot(NamedTuple):
    state: State
    fixed: Variables
    seeds: PseudoLabels

    @property
    def variables(self) -> Variables:
        return jax.device_get(self.state.variables(self.fixed))

    def arrays(self) -> Arrays:
        """Each under its dotted path, such as `state.params.head.box.bias`."""
        leaves = jax.tree.leaves_with_path(jax.device_get(self))
        return {_name(path): leaf for path, leaf in leaves}

    @classmethod
    def of(cls, arrays: Arrays, config: Config, steps: int) -> Self:
        tree = traverse_util.unflatten_dict(arrays, sep=".")
        params, average = tree["state"]["params"], tree["state"].get("average")
        optimiser = jax.eval_shape(build_optimiser(config, steps).init, params)
        state = State(tree["state"]["batches"], params, average, optimiser)
        outline = cls(state, tree["fixed"], tree["seeds"])
        return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], outline)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


class Checkpoints:
    """The newest two. The first host keeps them, as host arrays that suit any number of devices.

    Orbax's `CheckpointManager` lays a step out in another way than stored runs have it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._folder.mkdir(exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(active_processes={0})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._checkpointer = ocp.Checkpointer(handler, multiprocessing_options=alone)

    def save(self, step: int, arrays: Arrays) -> None:
        path = self._folder / str(step)
        try:
            self._checkpointer.save(path, arrays | {_CHECKSUM: _checksum(arrays)})
        except (OSError, ValueError) as error:  # TensorStore raises the second for a full disk
            raise InputError(
                f"{path}: cannot be written; is the disk full? Earlier checkpoints are intact, so "
                f"repeat the command to go on. ({first_line(error)})"
            ) from error
        finally:
            self._keep_only(self._steps()[:_KEPT])

    def restore(self, warn: Callable[[str], object]) -> tuple[int, Arrays] | None:
        """The newest sound checkpoint and its step. Damaged ones after it are removed."""
        steps = self._steps()
        for newer, step in enumerate(steps):
            path = self._folder / str(step)
            try:
                arrays = self._checkpointer.restore(path)
                if arrays.pop(_CHECKSUM) != _checksum(arrays):
                    raise ValueError("its checksum does not match")
            except Exception as error:  # Orbax and TensorStore raise many kinds
                warn(f"{path}: damaged, so passed over ({first_line(error)})")
            else:
                self._keep_only(steps[newer:])
                return step, arrays
        return None

    def _steps(self) -> list[int]:
        """Newest first. Orbax gives a folder its step's name only when it is complete."""
        names = (path.name for path in self._folder.iterdir())
        return sorted(map(int, filter(str.isdecimal, names)), reverse=True)

    def _keep_only(self, steps: list[int]) -> None:
        for path in set(self._folder.glob("[0-9]*")) - {self._folder / str(s) for s in steps}:
            shutil.rmtree(path, ignore_errors=True)


def _checksum(arrays: Arrays) -> np.ndarray:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return np.array(total, np.uint32)


class Recorder:
    """It writes checkpoints while training goes on. On every host but the first, it is idle."""

    def __init__(self, workdir: Path, step: int, steps: int, seconds: float | None) -> None:
        self._workdir, self._steps, self._seconds = workdir, steps, seconds
        self._began = self._saved_at = time.monotonic()
        self._writer, self._writing = ThreadPoolExecutor(1), list[Future]()
        if hosts.leads():
            # Scoring follows a step's checkpoint, so a run resumed there scores again.
            (workdir / runs.SCORES).unlink(missing_ok=True)
            rows = runs.read_history(workdir)
            self._log = Log(workdir, [r for r in rows if r["step"] + ("loss" not in r) <= step])
            self._checkpoints = Checkpoints(workdir / runs.CHECKPOINTS)

    def log(self, row: Row) -> None:
        if all(future.done() for future in self._writing):
            self.wait()  # a full disk stops the run now, and not at the next checkpoint
        if hosts.leads():
            self._log.write(row)

    def is_due(self) -> bool:
        """A kill costs seconds of a short run, and minutes of a long one."""
        now = time.monotonic()
        usual = np.clip(_SHARE_AT_RISK * (now - self._began), _LEAST_SECONDS, _MOST_SECONDS)
        return bool(now - self._saved_at > (self._seconds or usual))

    def save(self, step: int, snapshot: Snapshot) -> None:
        if hosts.leads():
            self.wait()
            self._log.sync()
            # On a CPU these would be views of the buffers that the next step is to overwrite.
            copy = jax.tree.map(np.array, jax.device_get(snapshot))
            self._writing.append(self._writer.submit(self._write, step, copy))
        self._saved_at = time.monotonic()

    def wait(self) -> None:
        """Returns when the last checkpoint is on disk, or raises what kept it from being."""
        while self._writing:
            self._writing.pop().result()

    def _write(self, step: int, snapshot: Snapshot) -> None:
        arrays = snapshot.arrays()
        if bad := next((name for name, a in arrays.items() if not np.isfinite(a).all()), None):
            raise InputError(f"step {step}: {bad} is not finite, so it has not been saved")
        self._checkpoints.save(step, arrays)
        self.save_weights(step, snapshot)

    def save_weights(self, step: int, snapshot: Snapshot) -> None:
        if hosts.leads():
            runs.write_weights(self._workdir, snapshot.variables, step == self._steps)

    def close(self) -> None:
        self._writer.shutdown()
        if hosts.leads():
            self._log.close()
