"""Table 8: the radius of centre sampling in AFSM, on DOTA-v1.0."""

from bghr_jax.config import Config
from bghr_jax.configs import table2
from bghr_jax.configs._rows import Row, config_of, scores

ROWS = {
    "none": Row("dota", {"method.radius": 0}, scores(24.19, 57.62, 15.88)),
    "1.40": Row("dota", {"method.radius": 1.4}, scores(38.38, 70.90, 35.61)),
    "1.45": table2.ROWS["bghr"],
    "1.50": Row("dota", {"method.radius": 1.5}, scores(39.04, 70.59, 37.50)),
    "2.00": Row("dota", {"method.radius": 2}, scores(38.06, 69.92, 34.47)),
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
