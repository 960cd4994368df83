"""The paper's ablations on the demo's scenes and network. The paper's figures are DOTA's."""

from typing import Any

from bghr_jax.config import Config
from bghr_jax.configs import table5, table7
from bghr_jax.configs._rows import Row, config_of

_COMMON = {"method.name": "bghr", "train.steps": 6000, "train.validations": 1}
_PER_LOCATION = {"method.minimum": "location"}

_FROM_THE_PAPER = table5.ROWS | {"ko": table7.ROWS["dota-ko"]}
_OURS: dict[str, dict[str, Any]] = {
    "direct": {"method.form": "direct"},
    "bghr-location": _PER_LOCATION,
    "afsm-location": _PER_LOCATION | {"method.form": "h2rbox"},
    "h2rbox-v2": {"method.name": "h2rbox-v2"},
    "fcos": {"method.name": "fcos"},
}
ROWS = {
    **{name: Row("demo", {**_COMMON, **r.changes}, r.paper) for name, r in _FROM_THE_PAPER.items()},
    **{name: Row("demo", _COMMON | changes, {}) for name, changes in _OURS.items()},
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
