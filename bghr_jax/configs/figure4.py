"""Figure 4: the two runs whose loss curves the paper compares."""

from bghr_jax.config import Config
from bghr_jax.configs import table2
from bghr_jax.configs._rows import config_of

ROWS = {name: table2.ROWS[name] for name in ("h2rbox", "bghr")}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
