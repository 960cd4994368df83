"""What a run writes as it trains: its log, its checkpoints and its weights."""

import time
from pathlib import Path

import numpy as np

from bghr_jax import runs
from bghr_jax.checkpoint import Checkpoints
from bghr_jax.errors import InputError
from bghr_jax.training import hosts
from bghr_jax.training.logs import Log, Row
from bghr_jax.training.snapshot import Snapshot

_LEAST_SECONDS, _MOST_SECONDS = 10, 600  # between two checkpoints
_SHARE_AT_RISK = 0.1  # of the time trained so far


class Keeper:
    """On every host but the first, it writes nothing."""

    def __init__(self, workdir: Path, step: int, steps: int, seconds: float | None) -> None:
        self._workdir, self._steps, self._seconds = workdir, steps, seconds
        self._began = self._saved_at = time.monotonic()
        if hosts.leads():
            # Scoring follows a step's checkpoint, so a run resumed there scores again.
            (workdir / runs.SCORES).unlink(missing_ok=True)
            rows = runs.read_history(workdir)
            self._log = Log(workdir, [r for r in rows if r["step"] + ("loss" not in r) <= step])
            self._checkpoints = Checkpoints(workdir / runs.CHECKPOINTS)

    def log(self, row: Row) -> None:
        if hosts.leads():
            self._log.write(row)

    def is_due(self) -> bool:
        """A kill costs seconds of a short run, and minutes of a long one."""
        now = time.monotonic()
        usual = np.clip(_SHARE_AT_RISK * (now - self._began), _LEAST_SECONDS, _MOST_SECONDS)
        return bool(now - self._saved_at > (self._seconds or usual))

    def save(self, step: int, snapshot: Snapshot) -> None:
        if hosts.leads():
            arrays = snapshot.arrays()
            if bad := next((name for name, a in arrays.items() if not np.isfinite(a).all()), None):
                raise InputError(f"step {step}: {bad} is not finite, so it has not been saved")
            self._log.sync()
            self._checkpoints.save(step, arrays)
            self.save_weights(step, snapshot)
        self._saved_at = time.monotonic()

    def save_weights(self, step: int, snapshot: Snapshot) -> None:
        if hosts.leads():
            runs.write_weights(self._workdir, snapshot.variables, step == self._steps)

    def close(self) -> None:
        if hosts.leads():
            self._log.close()
