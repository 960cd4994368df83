"""Settings chosen from the labels and the kind of device. No timing enters, so plans repeat."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bghr_jax.config import Config, override
from bghr_jax.data.records import Sample
from bghr_jax.geometry import wrap_angle

_USUAL_SIDE = (36, 72)  # the pixels that a median label's longer side is scaled into
_LARGEST_SIDE = 144  # within that range, the large labels are kept to this
_MOST_ENLARGED = 2.0
_CPU_PIXELS = 1.4e9  # that a run trains on
_BATCH_PIXELS = 8 * 192**2
_MANY_OBJECTS = 50_000  # from which a set repays a larger network
_NEAR_AXIS = math.radians(10)

_LARGER_NETWORK = {
    "network.stage_widths": (64, 128, 256, 512),
    "network.stage_blocks": (2, 2, 2, 2),
    "network.pretrained_stages": 4,
    "network.width": 128,
}


def choose(config: Config, choices: dict[str, Any]) -> Config:
    """Applies those of the choices that are still automatic."""
    return override(config, {name: v for name, v in choices.items() if name in config.auto})


def plan(config: Config, samples: Sequence[Sample], accelerated: bool, devices: int) -> Config:
    """Chooses scale, tiles, crop, network, batch and steps, each in the light of those before."""
    sides = np.concatenate([_label_sides(sample) for sample in samples])
    image_sides = np.concatenate([np.full(len(_label_sides(s)), max(s.size)) for s in samples])
    large = accelerated or len(sides) >= _MANY_OBJECTS

    # Photographs show things at a like share of the frame, and maps at a like number of pixels.
    by_frame = np.log(sides / image_sides).std() < 0.9 * np.log(sides).std()
    config = choose(config, {"tiling.fit": int(np.median(image_sides)) if by_frame else None})
    fitted = config.tiling.fit / image_sides if config.tiling.fit else 1
    usual, largest = np.percentile(sides * fitted, (50, 95))
    detail = 1.5 if accelerated else 1
    scale = np.clip(min(_LARGEST_SIDE / largest, 1), *np.divide(_USUAL_SIDE, usual))
    scale = min(detail * scale, _MOST_ENLARGED)
    config = choose(config, {"tiling.scales": (float(f"{scale:.2g}"),)})

    scale = max(config.tiling.scales)
    reach = np.percentile(sides * fitted, 99) * scale
    crop = _multiple_of_32(np.clip(1.3 * largest * scale, 160 * detail, 512))
    config = choose(config, {"augment.crop": crop})
    crop = config.augment.crop or config.tiling.size
    config = choose(
        config, {"tiling.size": min(_multiple_of_32(max(4 * reach, 2 * crop, 512)), 1024)}
    )
    overlap = int(np.clip(1.25 * reach, 64, config.tiling.size / 2))
    config = choose(config, {"tiling.overlap": overlap, **(_LARGER_NETWORK if large else {})})

    batch = max(round((4 if accelerated else 1) * _BATCH_PIXELS / crop**2), 2)
    config = choose(config, {"train.batch_size": -(-batch // devices) * devices})
    steps = (8 if accelerated else 1) * _CPU_PIXELS / (config.train.batch_size * crop**2)
    # Few labels are soon learnt by heart, and many repay a longer run.
    steps *= min(math.sqrt(len(sides) / 500), 1) * max(math.sqrt(len(sides) / _MANY_OBJECTS), 1)
    return choose(config, {"train.steps": max(int(round(steps, -2)), 500)})


def upright_share(seeds: Float[np.ndarray, "n 6"]) -> float:
    """How far the objects keep to the image's axes, as in photographs taken from the ground."""
    near = np.mean(abs(wrap_angle(2 * seeds[:, 4])) < 2 * _NEAR_AXIS)
    by_chance = 4 * _NEAR_AXIS / math.pi
    return round(float(np.clip((near - by_chance) / (1 - by_chance), 0, 0.9)), 2)


def _label_sides(sample: Sample) -> Float[np.ndarray, " n"]:
    """The longer side of each label that counts."""
    hboxes = sample.objects.hboxes[~sample.objects.ignore]
    sizes = hboxes[:, 2:] - hboxes[:, :2]
    return sizes.max(-1)[sizes.min(-1) > 0]


def _multiple_of_32(length: float) -> int:
    return 32 * round(length / 32)
