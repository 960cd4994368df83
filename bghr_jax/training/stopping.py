"""Ctrl-C and SIGTERM, put off until there is a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Callable, Generator
from typing import NoReturn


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
