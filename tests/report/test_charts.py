import numpy as np
import pytest

from bghr_jax.report import charts


@pytest.mark.parametrize(
    "values, labels",
    [
        ([0.3, 7.2], "0 2 4 6 8"),
        ([0.29], "0 0.1 0.2 0.3"),
        ([-0.7, 1.2], "-1 -0.5 0 0.5 1 1.5"),
        ([76800], "0 20k 40k 60k 80k"),
        ([0], "0 0.25 0.5 0.75 1"),
        ([], "0 0.25 0.5 0.75 1"),
    ],
)
def test_axes_have_round_ticks_from_end_to_end(values, labels):
    places, texts = zip(*charts.axis_over(np.array(values, float)).ticks, strict=True)
    assert " ".join(texts) == labels
    np.testing.assert_allclose(places, np.linspace(0, 1, len(places)), atol=1e-9)


def test_histogram_counts_every_value():
    chart = charts.histogram("", "", np.array([0, 0.01, 0.52, 1.0, 1.2]), charts.UNIT)
    assert [bar.hint for bar in chart.bars] == ["0 to 0.05: 2", "0.5 to 0.55: 1", "0.95 to 1: 2"]
    assert [(bar.left, bar.height) for bar in chart.bars] == [(0, 0.5), (0.5, 0.25), (0.95, 0.5)]


def test_a_long_curve_keeps_its_ends_and_its_course():
    (chart,) = charts.loss_charts([{"step": s, "loss": 1 - s / 5000} for s in range(5001)])
    ((_, points),) = chart.lines
    assert len(points) == 200
    np.testing.assert_allclose(points[[0, -1]], [[0, 1], [1, 0]])
    np.testing.assert_allclose(points.sum(axis=1), 1)


def test_steps_repeated_after_a_resume_are_drawn_once():
    rows = [(2, 1.0), (4, 0.9), (2, 0.8), (4, 1.0)]
    (chart,) = charts.loss_charts([{"step": step, "loss": loss} for step, loss in rows])
    np.testing.assert_allclose(chart.lines[0][1], [[0.5, 0.8], [1, 1]])


def test_precision_is_drawn_at_each_gain_in_recall():
    curve = np.array([0.25, 0.25, 0.5, 0.5]), np.array([1, 1 / 2, 2 / 3, 1 / 2])
    first, second = charts.precision_recall_charts({str(name): curve for name in range(7)})
    assert (len(first.lines), len(second.lines)) == (6, 1)
    np.testing.assert_allclose(first.lines[0][1], [[0, 1], [0.25, 1], [0.5, 2 / 3]])
