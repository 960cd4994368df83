"""Telling that a run answers long labels with squares, which have no angle to learn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bghr_jax.supervision import MethodConfig

# Shares of long labels. A sound run starts with squares too, but has left them by the first check.
_UNDER_WAY, _AT_THE_END = 0.8, 0.6
_FIRST_CHECK, _LATEST_FIRST_CHECK = 0.09, 2000  # a share of the run, and a step


def squares_in(history: Sequence[Mapping[str, Any]]) -> list[float]:
    return [row["watch/squares"] for row in history if "watch/squares" in row]


def is_under_way(squares: Sequence[float], step: int, steps: int) -> bool:
    """Judges the last third of the log so far, from within the run's first tenth."""
    due = step >= min(_FIRST_CHECK * steps, _LATEST_FIRST_CHECK)
    return due and bool(np.mean(squares[-len(squares) // 3 :]) > _UNDER_WAY)


def has_happened(squares: Sequence[float]) -> bool:
    return bool(squares) and bool(np.mean(squares[-len(squares) // 10 :]) > _AT_THE_END)


def warning(method: MethodConfig, state: str) -> str:
    remedy = "more --steps" if method.name == "bghr-swarm" else "--method bghr-swarm"
    if method.form not in (None, "long-side"):
        remedy = f"--config.method.form=long-side, or {remedy}"
    return (
        f"this run {state} to squares: it answers most long labels with a square, which "
        f"has no angle to learn. Use {remedy}."
    )
