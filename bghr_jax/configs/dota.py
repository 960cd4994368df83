"""BGHR on DOTA-v1.0 as in the paper: ResNet-50, 1024 px tiles, 12 epochs.

The paper trains with `--train-split train+val` and submits to the test server.
"""

from bghr_jax.config import Config, override

CLASSES = (
    "plane baseball-diamond bridge ground-track-field small-vehicle large-vehicle ship "
    "tennis-court basketball-court storage-tank soccer-ball-field roundabout harbor "
    "swimming-pool helicopter"
)


def get_config() -> Config:
    changes = {
        "data.path": "data/dota",
        "data.classes": CLASSES.split(),
        "method.angle_free": ("storage-tank", "roundabout"),
    }
    return override(Config(), changes)
