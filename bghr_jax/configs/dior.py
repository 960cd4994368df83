"""BGHR on DIOR's own horizontal boxes at 800 px, scored on DIOR-R's rotated ones.

As in the paper, it trains on train+val and scores the test split, if that has labels.
"""

from bghr_jax.config import Config, override

CLASSES = (
    "airplane airport baseballfield basketballcourt bridge chimney expressway-service-area "
    "expressway-toll-station dam golffield groundtrackfield harbor overpass ship stadium "
    "storagetank tenniscourt trainstation vehicle windmill"
)
ANGLE_FREE = "airplane baseballfield chimney golffield stadium storagetank"


def get_config() -> Config:
    changes = {
        "data.path": "data/dior",
        "data.score_test": True,
        "data.classes": CLASSES.split(),
        "method.angle_free": ANGLE_FREE.split(),
        "tiling.size": 800,
        "tiling.fit": 800,
    }
    return override(Config(), changes)
