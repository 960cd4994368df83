"""A run's charts, laid out as numbers in shares of the plot's sides. The templates draw them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, " n"]
Curve = tuple[Values, Values]
_MAX_POINTS = 200

AP_NAMES = {"ap50": "AP50", "ap75": "AP75", "ap": "AP"}
_LINES_PER_CHART = 6  # the style sheet has this many colours
MAX_CURVES = 6 * _LINES_PER_CHART


class Axis(NamedTuple):
    low: float
    high: float
    step: float

    def place(self, values: Values) -> Values:
        return (values - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        first, last = math.ceil(self.low / self.step), math.floor(self.high / self.step + 1e-9)
        values = np.arange(first, last + 1) * self.step
        unit, suffix = (1000, "k") if self.step >= 1000 else (1, "")
        labels = [f"{value / unit:g}{suffix}" if value else "0" for value in values]
        return list(zip(self.place(values), labels, strict=True))


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    hint: str


class Chart(NamedTuple):
    title: str
    x_label: str
    x: Axis
    y: Axis
    lines: Sequence[tuple[str, Float[np.ndarray, "n 2"]]] = ()
    bars: Sequence[Bar] = ()
    note: str = ""


UNIT = Axis(0, 1, 0.25)


def line_chart(title: str, x_label: str, curves: Mapping[str, Curve], y: Axis, x: Axis) -> Chart:
    """One line for each named curve. Long curves are averaged down to a fixed number of points."""
    lines = [
        (name, np.column_stack([x.place(_thin(xs)), y.place(_thin(ys))]))
        for name, (xs, ys) in curves.items()
    ]
    return Chart(title, x_label, x, y, lines)


def histogram(title: str, x_label: str, values: Values, x: Axis) -> Chart:
    bins = 5 * round((x.high - x.low) / x.step)
    counts, edges = np.histogram(values.clip(x.low, x.high), bins, (x.low, x.high))
    y = axis_over(np.append(counts, 4))  # from 4 up, ticks are whole numbers
    bars = [
        Bar(index / bins, 1 / bins, count / y.high, f"{low:g} to {high:g}: {count:,}")
        for index, (count, low, high) in enumerate(zip(counts, edges, edges[1:], strict=False))
        if count
    ]
    return Chart(title, x_label, x, y, bars=bars)


def axis_over(values: Values) -> Axis:
    """An axis with round ticks that covers zero and all the values."""
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if high - low < 1e-12:
        return UNIT
    decade = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(decade * m for m in (1, 2, 5, 10, 20) if 5 * decade * m >= high - low)
    return Axis(math.floor(low / step) * step, math.ceil(high / step) * step, step)


def _thin(values: Values) -> Values:
    if len(values) <= _MAX_POINTS:
        return values
    means = [part.mean() for part in np.array_split(values[1:-1], _MAX_POINTS - 2)]
    return np.array([values[0], *means, values[-1]])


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
