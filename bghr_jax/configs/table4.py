"""Table 4: cost and speed on DOTA-v1.0, which `python -m benchmarks.cost` measures."""

from bghr_jax.config import Config
from bghr_jax.configs._rows import H2RBOX, Row, config_of

_COST = {"gflops": 206.91, "parameters": 31.92}  # parameters in millions

ROWS = {
    "h2rbox": Row("dota", H2RBOX, _COST | {"fps": 27.2, "ap50": 67.82}),
    "bghr": Row("dota", {}, _COST | {"fps": 26.6, "ap50": 71.44}),
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
