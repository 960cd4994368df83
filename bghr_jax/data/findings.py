"""Collects what is wrong with the input, so that it can all be told at once."""

import collections
import contextlib
from collections.abc import Generator

from bghr_jax.errors import InputError

SEVERAL_PAGES = "images with several pages or frames, of which only the first is used"
_PROBLEMS_SHOWN = 1000
_EXAMPLES_SHOWN = 10


class Findings:
    """Problems, which stop a command, and warnings, which are counted by kind."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._examples: dict[str, list[str]] = collections.defaultdict(list)

    def problem(self, where: object, cause: object) -> None:
        self.problems.append(f"{where}: {cause}")

    def warn(self, kind: str, example: object) -> None:
        self._examples[kind].append(str(example))

    @contextlib.contextmanager
    def collecting(self) -> Generator[None]:
        """Notes an `InputError` as a problem, and carries on after the block."""
        try:
            yield
        except InputError as error:
            self.problems.append(str(error))

    @contextlib.contextmanager
    def at(self, where: object) -> Generator[None]:
        """Notes a `ValueError` as a problem in that place, and carries on after the block."""
        try:
            yield
        except ValueError as error:
            self.problem(where, error)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"{kind} ({len(examples)}): {abridge(examples)}"
            for kind, examples in self._examples.items()
        )

    def raise_problems(self) -> None:
        problems = list(dict.fromkeys(self.problems))
        if len(problems) == 1:
            raise InputError(problems[0])
        if problems:
            listed = abridge(problems, _PROBLEMS_SHOWN, "\n  ")
            raise InputError(f"{len(problems)} problems:\n  {listed}")


def abridge(items: list[str], shown: int = _EXAMPLES_SHOWN, separator: str = ", ") -> str:
    rest = [f"and {len(items) - shown} more"] if len(items) > shown else []
    return separator.join(items[:shown] + rest)
