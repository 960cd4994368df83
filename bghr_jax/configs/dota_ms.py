"""BGHR on DOTA-v1.0 with tiles at three scales, in training and in testing."""

from bghr_jax.config import Config, override
from bghr_jax.configs import dota


def get_config() -> Config:
    return override(dota.get_config(), {"tiling.scales": (0.5, 1.0, 1.5), "tiling.overlap": 500})
