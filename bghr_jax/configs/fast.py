"""For your own data, where detection must be quick: `small` with fewer layers, and one view."""

from bghr_jax.config import Config, override
from bghr_jax.configs import small


def get_config() -> Config:
    changes = {
        # The whole shape is named, or a GPU would choose the larger network.
        "network.stage_widths": (64, 128, 256, 128),
        "network.stage_blocks": (0, 1, 1, 1),
        "network.pretrained_stages": 3,
        "network.width": 64,
        "network.tower_depth": 1,
        "detect.min_probability": 0.15,
        "detect.mirror": False,
    }
    return override(small.get_config(), changes)
