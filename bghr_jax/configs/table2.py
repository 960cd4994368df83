"""Table 2: the methods on DOTA-v1.0's test split, at 1024 px, at 960 px and at three scales."""

from bghr_jax.config import Config
from bghr_jax.configs._rows import FCOS, H2RBOX, Row, config_of, scores

# The same 1024 px windows, resized.
_AT_960 = {"tiling.size": 960, "tiling.scales": (960 / 1024,), "tiling.overlap": 188}

ROWS = {
    "fcos": Row("dota", FCOS, scores(39.34, 70.78, 36.91)),
    "h2rbox-960": Row("dota", H2RBOX | _AT_960, scores(36.39, 67.51, 34.11)),
    "h2rbox": Row("dota", H2RBOX, scores(36.63, 67.82, 33.67)),
    "h2rbox-ms": Row("dota_ms", H2RBOX, scores(43.13, 74.53, 42.49)),
    "bghr-960": Row("dota", _AT_960, scores(39.59, 71.31, 37.69)),
    "bghr": Row("dota", {}, scores(39.75, 71.44, 38.05)),
    "bghr-ms": Row("dota_ms", {}, scores(47.12, 77.65, 47.84)),
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
