"""A run's curves, as JSON Lines and as TensorBoard events."""

import json
from collections.abc import Mapping
from pathlib import Path

import tensorboardX

from bghr_jax import runs
from bghr_jax.evaluation import read_history


class Log:
    """Rows after `step`, which a resumed run will write again, are dropped on opening."""

    def __init__(self, workdir: Path, step: int) -> None:
        self._path = workdir / runs.METRICS
        kept = [row for row in read_history(workdir) if row["step"] <= step]
        runs.write_whole(self._path, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self._events = tensorboardX.SummaryWriter(str(workdir / runs.EVENTS), purge_step=step + 1)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, step)

    def close(self) -> None:
        self._events.close()
