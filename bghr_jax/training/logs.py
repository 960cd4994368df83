"""A run's curves, as JSON Lines and as TensorBoard events."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorboardX import event_file_writer
from tensorboardX.proto.event_pb2 import Event, SessionLog

from bghr_jax import runs
from bghr_jax.data.atomic import write_whole

Row = Mapping[str, float]  # `step`, and values by name


class Log:
    """Begins both files again with the `kept` rows, so a resumed run repeats none."""

    def __init__(self, workdir: Path, kept: Sequence[Row]) -> None:
        write_whole(workdir / runs.METRICS, "".join(map(_line, kept)).encode())
        self._lines = (workdir / runs.METRICS).open("a", encoding="utf-8", buffering=1)
        folder = workdir.resolve() / runs.EVENTS
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob("events.out.*"):
            earlier.unlink()
        # Not SummaryWriter: if its thread dies, as on a full disk, training blocks for ever.
        self._events = event_file_writer.EventsWriter(str(folder / "events"))
        self._events.write_event(Event(session_log=SessionLog(status=SessionLog.START)))
        for row in kept:
            self._events.write_event(_event(row))

    def write(self, row: Row) -> None:
        self._lines.write(_line(row))
        self._events.write_event(_event(row))

    def sync(self) -> None:
        os.fsync(self._lines.fileno())
        self._events.flush()

    def close(self) -> None:
        with self._lines:
            self._events.close()


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"


def _event(row: Row) -> Event:
    values = [{"tag": name, "simple_value": v} for name, v in row.items() if name != "step"]
    return Event(wall_time=time.time(), step=int(row["step"]), summary={"value": values})
