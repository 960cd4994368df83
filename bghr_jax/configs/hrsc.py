"""BGHR on HRSC2016 at 800 px for 72 epochs: H2RBox-v2's setting, as BGHR's paper has none.

It trains on train+val and scores the test split, if that has labels.
"""

from bghr_jax.config import Config, override


def get_config() -> Config:
    changes = {
        "data.path": "data/hrsc",
        "data.score_test": True,
        "tiling.size": 800,
        "tiling.fit": 800,
        "train.epochs": 72,
        "train.weight_decay": 0.005,
    }
    return override(Config(), changes)
