"""H2RBox-v2 in its two-view form, with its own rate and classes of no meaningful angle."""

from bghr_jax.config import Config
from bghr_jax.configs._rows import Row, config_of

_V2 = {"method.name": "h2rbox-v2", "train.learning_rate": 5e-5}
_ANGLE_FREE = {"method.angle_free": ("baseball-diamond", "storage-tank", "roundabout")}

ROWS = {
    "dota": Row("dota", _V2 | _ANGLE_FREE, {"ap50": 73.48}),  # Wholly-WOOD's, with two views
    "hrsc": Row("hrsc", _V2, {"ap50": 89.7}),  # H2RBox-v2's, with three
}


def get_config(row: str = "") -> Config:
    return config_of(ROWS, row)
