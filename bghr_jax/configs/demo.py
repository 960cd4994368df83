"""Generated scenes and a tiny network from random weights: no data and no download."""

from bghr_jax.config import Config, override
from bghr_jax.configs import small
from bghr_jax.data.sources import GENERATED


def get_config() -> Config:
    changes = {
        "data.path": GENERATED,
        "data.horizontal": True,
        "tiling.size": 256,
        "tiling.overlap": 100,
        "tiling.scales": (1.0,),
        "augment.crop": 128,
        "network.weights": None,
        "network.stage_widths": (16, 48, 64),
        "network.stage_blocks": (1, 1, 1),
        "network.pretrained_stages": 0,
        "network.frozen_stages": 0,
        "network.width": 48,
        "network.levels": 2,
        "train.batch_size": 8,
        "train.steps": 1200,
        "train.learning_rate": 2e-3,
        "train.reseed_at": (),
        "detect.largest_tile": None,
    }
    return override(small.get_config(), changes)
