"""Table 7: PRA's two scores. The paper's PM row on DIOR-R is its result at 1024 px."""

from bghr_jax.config import Config
from bghr_jax.configs import table2, table3
from bghr_jax.configs._rows import AT_1024, KO, Row, config_of, scores

ROWS = {
    "dota-ko": Row("dota", KO, scores(38.69, 71.56, 35.96)),
    "dota-pm": table2.ROWS["bghr"],
    "dior-ko": Row("dior", AT_1024 | KO, scores(34.10, 59.40, 32.80)),
    "dior-pm": table3.ROWS["bghr-1024"],
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
