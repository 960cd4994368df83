"""Table 6: the exponents of Eq. 10 on DOTA-v1.0. Only their ratio can change a choice."""

from bghr_jax.config import Config
from bghr_jax.configs._rows import Row, config_of, scores

_SCORES = {
    (0.5, 1): scores(38.47, 70.94, 35.13),
    (0.5, 2): scores(24.83, 57.24, 17.55),
    (1, 1): scores(30.79, 61.68, 25.65),
    (1, 2): scores(39.75, 71.44, 38.05),
    (1.5, 1): scores(24.01, 57.03, 16.71),
    (1.5, 2): scores(39.37, 71.69, 37.01),
}
ROWS = {
    f"a{alpha}-b{beta}": Row("dota", {"method.alpha": alpha, "method.beta": beta}, paper)
    for (alpha, beta), paper in _SCORES.items()
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
