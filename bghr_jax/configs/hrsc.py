"""BGHR on HRSC2016 at 800 px for 72 epochs. The paper has no result here; this is H2RBox-v2's setting."""

from bghr_jax.config import Config, override


def get_config() -> Config:
    changes = {
        "data.path": "data/hrsc",
        "tiling.size": 800,
        "tiling.fit": 800,
        "train.epochs": 72,
        "train.weight_decay": 0.005,
    }
    return override(Config(), changes)
