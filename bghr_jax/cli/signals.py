"""Ctrl-C and SIGTERM, for a command that keeps its progress as it goes."""

import contextlib
import signal
import sys
import threading
from collections.abc import Generator
from typing import NoReturn


@contextlib.contextmanager
def resumable() -> Generator[None]:
    """The first signal unwinds the work, which waits for the device. A second kills at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def stop(received: int, frame: object) -> NoReturn:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    try:
        for number in numbers:
            signal.signal(number, stop)
        yield
    except (KeyboardInterrupt, SystemExit):
        print("Stopped. Repeat the command to go on.", file=sys.stderr)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
