"""Charts laid out as plain numbers, in shares of the plot's sides; the templates draw them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Values = Float[np.ndarray, " n"]
Curve = tuple[Values, Values]
_MAX_POINTS = 200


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
