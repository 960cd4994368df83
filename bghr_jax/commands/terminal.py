"""Messages, progress bars and tables."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TYPE_CHECKING

from rich import progress, table, text
from rich.console import Console

if TYPE_CHECKING:
    from bghr_jax.metrics import Scores

_SECONDS_BETWEEN_LINES = 20


class Terminal:
    def say(self, message: str) -> None:
        print(message, flush=True)

    def warn(self, message: str) -> None:
        print(f"warning: {message}", file=sys.stderr, flush=True)

    @contextlib.contextmanager
    def bar(self, title: str, total: float, done: float = 0) -> Generator[Callable[..., None]]:
        """A progress bar with the time left. In a log file it is a line now and then."""
        console = Console(stderr=True)
        bars = progress.Progress(
            *progress.Progress.get_default_columns(),
            progress.TextColumn("{task.fields[note]}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=2,
            speed_estimate_period=120,
        )
        task = bars.add_task(title, total=total, completed=int(done), note="")
        state, last_line = bars.tasks[0], time.monotonic()

        def advance(amount: float = 1, note: str = "") -> None:
            nonlocal last_line
            bars.update(task, advance=amount, note=note or state.fields["note"])
            if bars.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line, seconds = time.monotonic(), state.time_remaining
                left = "" if seconds is None else f", {datetime.timedelta(seconds=seconds)} left"
                share = f"{state.completed:,.0f} of {total:,.0f} ({state.percentage:.0f}%)"
                line = f"{title}: {share}{left} {state.fields['note']}"
                print(line.rstrip(), file=sys.stderr, flush=True)

        with bars:
            yield advance

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        grid = table.Table(*headings, box=None, pad_edge=False)
        for row in rows:
            grid.add_row(*map(text.Text, row))
        Console().print(grid)

    def scores(self, scores: "Scores") -> None:
        rows = (
            (name, *(f"{row[key]:.4f}" for key in ("ap50", "ap75", "ap")))
            for name, row in [*scores.per_class.items(), ("mean", scores.to_json())]
        )
        self.table(("class", "AP50", "AP75", "AP"), rows)
        self.say(scores.protocol)
        if scores.angle_error is not None:
            self.say(f"Mean angle error: {scores.angle_error:.1f} degrees")
