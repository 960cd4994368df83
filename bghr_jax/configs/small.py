"""For your own data: a small network, and settings chosen from the labels and the device."""

from bghr_jax.config import Config, override

AUTOMATIC = (
    "tiling.fit tiling.scales tiling.size tiling.overlap tiling.usual_tile tiling.least_side "
    "augment.crop augment.upright_share augment.balance augment.ignore_cut "
    "network.stage_widths network.stage_blocks network.pretrained_stages network.width "
    "method.angle_free method.balance train.batch_size train.steps train.optimiser "
    "train.learning_rate train.pretrained_rate train.warmup_steps detect.corrected_share"
)


def get_config() -> Config:
    changes = {
        "data.horizontal": False,
        "tiling.empty_share": 0.25,
        "tiling.mind_seams": True,
        "augment.turn": True,
        "augment.zoom": 1.3,
        "augment.colour": 0.25,
        # ResNet-18's first three stages, and a narrow fourth that gives long objects context.
        "network.weights": "timm/resnet18.tv_in1k",
        "network.stage_widths": (64, 128, 256, 128),
        "network.stage_blocks": (2, 2, 2, 1),
        "network.bottleneck": False,
        "network.pretrained_stages": 3,
        "network.width": 64,
        "network.levels": 3,
        "network.tower_depth": 2,
        "network.group_norm": False,
        "network.shared_tower": True,
        "method.name": "bghr-swarm",
        "method.angle_free": None,
        "method.distances": "exp",
        "method.reach": 6.0,
        "train.learning_rate": 1.5e-3,
        "train.pretrained_rate": 0.2,
        "train.schedule": "cosine",
        "train.warmup_steps": 200,
        "train.clip_norm": 10.0,
        "train.average": 0.05,
        "train.reseed_at": (0.4,),
        "train.validations": 2,
        "detect.confident": 0.45,
        "detect.mirror": True,
        "detect.largest_tile": 1024,
        "detect.nms_iou": 0.35,
        "detect.refine": "average",
        "auto": AUTOMATIC.split(),
    }
    return override(Config(), changes)
