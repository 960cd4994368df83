"""Table 5: BGHR's two components, AFSM and the loss of Eq. 13, on DOTA-v1.0."""

from bghr_jax.config import Config
from bghr_jax.configs import table2
from bghr_jax.configs._rows import H2RBOX, Row, config_of, scores

ROWS = {
    "no-ss": Row("dota", H2RBOX | {"method.consistency_weight": 0}, scores(12.63, 37.13, 7.54)),
    "h2rbox": table2.ROWS["h2rbox"],
    "eq13": Row("dota", H2RBOX | {"method.form": "printed"}, scores(38.20, 69.63, 35.64)),
    "long-side": Row("dota", H2RBOX | {"method.form": "long-side"}, scores(38.20, 69.63, 35.64)),
    "afsm": Row("dota", {"method.form": "h2rbox"}, scores(38.61, 69.82, 36.52)),
    "bghr": table2.ROWS["bghr"],
    "printed": Row("dota", {"method.form": "printed"}, table2.ROWS["bghr"].paper),
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
