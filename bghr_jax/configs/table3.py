"""Table 3: the methods on DIOR-R's test split."""

from bghr_jax.config import Config
from bghr_jax.configs._rows import AT_1024, FCOS, H2RBOX, Row, config_of, scores

ROWS = {
    "fcos": Row("dior", FCOS, scores(34.16, 58.60, 31.90)),
    "h2rbox": Row("dior", H2RBOX, scores(33.15, 57.00, 32.60)),
    "bghr": Row("dior", {}, scores(34.11, 59.20, 33.30)),
    "bghr-1024": Row("dior", AT_1024, scores(34.61, 60.70, 33.60)),
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
