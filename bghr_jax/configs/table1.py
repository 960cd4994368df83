"""Table 1: AP50 of each class on DOTA-v1.0's test split. The runs are Table 2's."""

from bghr_jax.config import Config
from bghr_jax.configs import dota, table2
from bghr_jax.configs._rows import Row, config_of


def _with_classes(row: Row, figures: str) -> Row:
    by_class = zip(dota.CLASSES.split(), map(float, figures.split()), strict=True)
    return row._replace(paper={**row.paper, **{f"ap50/{name}": ap for name, ap in by_class}})


_BY_CLASS = {
    "fcos": (
        "88.41 75.61 47.98 60.10 79.78 77.81 86.64 90.08 78.23 84.95 52.80 66.25 64.45 68.28 40.31"
    ),
    "h2rbox": (
        "88.47 73.51 40.81 56.89 77.48 65.42 77.87 90.88 83.19 85.27 55.27 62.90 52.41 63.63 43.26"
    ),
    "bghr-960": (
        "88.44 73.76 42.06 62.35 79.56 74.15 79.31 90.74 82.40 85.71 57.26 66.63 61.08 71.29 54.86"
    ),
    "bghr": (
        "88.21 75.65 42.83 60.17 79.39 74.99 85.76 90.86 83.94 85.34 56.77 65.90 60.18 72.45 49.11"
    ),
    "bghr-ms": (
        "88.81 81.01 53.43 72.16 81.73 83.92 88.11 90.88 86.71 88.80 66.09 68.62 66.80 81.05 67.67"
    ),
}
ROWS = {name: _with_classes(table2.ROWS[name], figures) for name, figures in _BY_CLASS.items()}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
