"""The paper's ablations on the demo's scenes and network. The paper's figures are DOTA's."""

from typing import Any

from bghr_jax.config import Config
from bghr_jax.configs import table5
from bghr_jax.configs._rows import H2RBOX, KO, Row, config_of

_COMMON = {
    "method.name": "bghr",
    "method.angle_free": (),
    "train.steps": 3000,
    "train.validations": 1,
}
# At this scale the second branch of Eq. 13 prevents learning, so mining is compared without it.
_DIRECT = {"method.form": "direct"}
_OURS: dict[str, dict[str, Any]] = {
    "direct": H2RBOX | _DIRECT,
    "direct-ko": _DIRECT | KO,
    "direct-pm": _DIRECT,
    "location": {"method.form": "printed", "method.minimum": "location"},
    "crop": {"method.form": "printed", "method.crop": True},
    "h2rbox-v2": {"method.name": "h2rbox-v2"},
    "fcos": {"method.name": "fcos"},
}
ROWS = {
    **{name: Row("demo", {**_COMMON, **r.changes}, r.paper) for name, r in table5.ROWS.items()},
    **{name: Row("demo", _COMMON | changes, {}) for name, changes in _OURS.items()},
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
