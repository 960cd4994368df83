"""BGHR on DOTA from ImageNet weights, cut down in network, crop and steps to run on a CPU."""

from bghr_jax.config import Config, override
from bghr_jax.configs import dota, small


def get_config() -> Config:
    paper = dota.get_config()
    changes = {
        "data.path": paper.data.path,
        "data.classes": paper.data.classes,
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
