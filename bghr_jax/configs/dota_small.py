"""BGHR on DOTA from ImageNet weights, cut down in network, crop and steps to run on a CPU.

Its rows are the paper's main comparisons, at equal steps.
"""

from typing import Any

from bghr_jax.config import Config, override
from bghr_jax.configs import dota, small
from bghr_jax.configs._rows import H2RBOX, KO, Row, config_of

_CHANGES: dict[str, dict[str, Any]] = {
    "fcos": {"method.name": "fcos", "method.angle_free": ()},
    "h2rbox": H2RBOX,
    "h2rbox-v2": {"method.name": "h2rbox-v2"},
    "no-afsm": H2RBOX | {"method.form": "long-side"},
    "ko": KO,
    "pm": {},
    "printed": {"method.form": "printed"},
}
ROWS = {name: Row("dota_small", changes, {}) for name, changes in _CHANGES.items()}


def get_config(row: str = "") -> Config:
    if row:
        return config_of(ROWS, row)
    paper = dota.get_config()
    changes = {
        "data.path": paper.data.path,
        "data.classes": paper.data.classes,
        "data.horizontal": True,
        "tiling.size": 512,
        "tiling.overlap": 200,
        "tiling.scales": (0.875,),
        "tiling.usual_tile": (448, 448),
        "augment.crop": 192,
        "augment.balance": 0.5,
        "method.name": "bghr",
        "method.angle_free": paper.method.angle_free,
        "train.optimiser": "muon",
        "train.batch_size": 8,
        "train.steps": 6000,
        "train.learning_rate": 2e-3,
        "train.pretrained_rate": 0.3,
        "train.warmup_steps": 50,
        "train.reseed_at": (),
        "detect.confident": paper.detect.confident,
        "detect.mirror": paper.detect.mirror,
        "detect.nms_iou": paper.detect.nms_iou,
        "detect.refine": paper.detect.refine,
        "auto": (),
    }
    return override(small.get_config(), changes)
