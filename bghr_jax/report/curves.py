"""The charts of a run: its history, and precision against recall."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bghr_jax.report.charts import UNIT, Axis, Chart, Curve, axis_over, line_chart

AP_NAMES = {"ap50": "AP50", "ap75": "AP75", "ap": "AP"}
_LINES_PER_CHART = 6  # the style sheet has this many colours
MAX_CURVES = 6 * _LINES_PER_CHART


def loss_charts(history: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """The total and each term, on a scale of its own."""
    curves = _curves(history, "loss")
    return [
        _by_step(f"Loss: {key[5:]}" if key[5:] else "Total loss", {"": curves[key]})
        for key in sorted(curves, key=lambda key: key != "loss")
    ]


def validation_charts(history: Sequence[Mapping[str, Any]]) -> list[Chart]:
    """The three APs together, and any other validation figure alone."""
    curves = {key.removeprefix("val/"): curve for key, curve in _curves(history, "val/").items()}
    aps = {name: curves.pop(key) for key, name in AP_NAMES.items() if key in curves}
    return ([_by_step("Average precision", aps, UNIT)] if aps else []) + [
        _by_step(key.replace("_", " ").capitalize(), {"": curve}) for key, curve in curves.items()
    ]


def comparison_charts(title: str, curves: Mapping[str, Curve]) -> list[Chart]:
    """One figure of several runs, by step."""
    runs = list(curves.items())
    starts = range(0, len(runs), _LINES_PER_CHART)
    return [_by_step(title, dict(runs[i : i + _LINES_PER_CHART])) for i in starts]


def precision_recall_charts(curves: Mapping[str, Curve]) -> list[Chart]:
    turns = [(name, _peaks(*curve)) for name, curve in list(curves.items())[:MAX_CURVES]]
    groups = [dict(turns[i : i + _LINES_PER_CHART]) for i in range(0, len(turns), _LINES_PER_CHART)]
    return [line_chart("Precision at IoU 0.5", "recall", group, UNIT, UNIT) for group in groups]


def _peaks(recall: np.ndarray, precision: np.ndarray) -> Curve:
    """The curve at each correct detection, carried back to a recall of zero."""
    rows = np.flatnonzero(np.diff(recall, prepend=0))
    first = precision[rows[0]] if len(rows) else 0
    return np.r_[0, recall[rows]], np.r_[first, precision[rows]]


def _curves(history: Sequence[Mapping[str, Any]], prefix: str) -> dict[str, Curve]:
    """Steps and values by key. Where a resumed run repeats a step, the later row counts."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for row in history:
        for key, value in row.items():
            if key.startswith(prefix) and value is not None:
                series[key][row["step"]] = value
    tables = {key: np.array(sorted(by_step.items()), float) for key, by_step in series.items()}
    return {key: (table[:, 0], table[:, 1]) for key, table in tables.items()}


def _by_step(title: str, curves: Mapping[str, Curve], y: Axis | None = None) -> Chart:
    steps, values = np.concatenate(list(curves.values()), axis=1)
    finite = np.isfinite(values)
    last = max(steps.max(), 4)
    x = axis_over(np.array([last]))._replace(high=last)
    drawn = {name: (s[np.isfinite(v)], v[np.isfinite(v)]) for name, (s, v) in curves.items()}
    chart = line_chart(title, "step", drawn, y or axis_over(values[finite]), x)
    if finite.all():
        return chart
    return chart._replace(note=f"Not a finite number at step {steps[~finite].min():,.0f}.")
