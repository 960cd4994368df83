"""Where training says what it is doing."""

import contextlib
from collections.abc import Callable
from typing import Protocol

Advance = Callable[..., None]  # advance(amount=1, note="")


class Display(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def bar(
        self, title: str, total: float, done: float = 0
    ) -> contextlib.AbstractContextManager[Advance]: ...


class Silent:
    """Shows nothing."""

    def say(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def bar(
        self, title: str, total: float, done: float = 0
    ) -> contextlib.AbstractContextManager[Advance]:
        return contextlib.nullcontext(lambda amount=1, note="": None)
