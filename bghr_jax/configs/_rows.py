"""A row of one of the papers' tables: its settings, and the figures that the paper prints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bghr_jax.config import Config, load_config, override
from bghr_jax.errors import InputError


class Row(NamedTuple):
    preset: str
    changes: Mapping[str, Any]
    paper: Mapping[str, float]  # scores are in percent, as printed


def scores(ap: float, ap50: float, ap75: float) -> dict[str, float]:
    return {"ap": ap, "ap50": ap50, "ap75": ap75}


def config_of(rows: Mapping[str, Row], name: str) -> Config:
    if name not in rows:
        problem = f"no row {name!r}" if name else "name a row, as in --config NAME:ROW"
        raise InputError(f"{problem}; rows: {', '.join(rows)}")
    return override(load_config(rows[name].preset), rows[name].changes)


H2RBOX = {"method.name": "h2rbox"}
FCOS = {
    "method.name": "fcos",
    "method.angle_free": (),  # rotated labels give every class an angle
    "train.optimiser": "sgd",
    "train.learning_rate": 0.0025,
    "train.weight_decay": 1e-4,
}
KO = {"method.alpha": 0.0}
AT_1024 = {"tiling.size": 1024, "tiling.fit": 1024}
