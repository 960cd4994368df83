"""Settings chosen from the labels and the kind of device. No timing enters, so plans repeat."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from bghr_jax.config import Config, DetectConfig, override
from bghr_jax.data.records import Sample
from bghr_jax.data.tiles import Tiling, training_tiles
from bghr_jax.geometry import wrap_angle

_USUAL_SIDE = (36, 72)  # the pixels that a median label's longer side is scaled into
_LARGE_SIDE = 144  # within that range, the large labels are kept to this
_THIN_SIDE = 8  # but thin and small labels are not shrunk below this
_MOST_ENLARGED = 2.0
_SMALLEST_CROP, _LARGEST_CROP = 160, 512
_SMALLEST_TILE, _LARGEST_TILE = 512, 1024
_CPU_PIXELS = 1.4e9  # that a run trains on
_BATCH_PIXELS = 8 * 192**2
_FEW_OBJECTS = 500
_MANY_OBJECTS = 50_000  # from which a set repays a larger network
_PIXELS_OF_AN_OBJECTS_CELLS = 10 * 8**2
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
    by_image = [_label_sizes(sample) for sample in samples]
    shorter, sides = np.sort(np.concatenate(by_image)).T
    frames = np.repeat([max(sample.size) for sample in samples], list(map(len, by_image)))
    # Photographs show things at a like share of the frame, and maps at a like number of pixels.
    by_frame = np.log(sides / frames).std() < 0.9 * np.log(sides).std()
    config = choose(config, {"tiling.fit": int(np.median(frames)) if by_frame else None})
    fitted = config.tiling.fit / frames if config.tiling.fit else 1
    detail = 1.5 if accelerated else 1
    config = choose(config, {"tiling.scales": (_scale(sides * fitted, shorter * fitted, detail),)})
    scale = fitted * max(config.tiling.scales)
    config = _choose_windows(config, sides * scale, frames * scale, detail)
    config = choose(config, _tile_facts(samples, config.tiling))
    if accelerated or len(sides) >= _MANY_OBJECTS:
        config = choose(config, _LARGER_NETWORK)
    return _choose_schedule(config, len(sides), accelerated, devices)


def _scale(
    sides: Float[np.ndarray, " n"], shorter: Float[np.ndarray, " n"], detail: float
) -> float:
    usual, large = np.percentile(sides, (50, 95))
    scale = np.clip(min(_LARGE_SIDE / large, 1), *np.divide(_USUAL_SIDE, usual))
    scale = max(scale, min(_THIN_SIDE / np.percentile(shorter, 20), 1))
    return float(f"{min(detail * scale, _MOST_ENLARGED):.2g}")


def _choose_windows(
    config: Config, sides: Float[np.ndarray, " n"], frames: Float[np.ndarray, " n"], detail: float
) -> Config:
    """A crop that holds a large label, and tiles that hold a whole image if they can."""
    large, largest = np.percentile(sides, (95, 99))
    crop = 32 * round(np.clip(1.3 * large, _SMALLEST_CROP * detail, _LARGEST_CROP) / 32)
    config = choose(config, {"augment.crop": crop})
    size = max(4 * largest, 2 * (config.augment.crop or 0), _SMALLEST_TILE)
    if (frame := np.percentile(frames, 90)) <= _LARGEST_TILE:
        size = max(size, frame)
    config = choose(config, {"tiling.size": min(32 * math.ceil(size / 32), _LARGEST_TILE)})
    overlap = min(max(1.25 * largest, 64), config.tiling.size / 2)
    return choose(config, {"tiling.overlap": int(overlap)})


def _tile_facts(samples: Sequence[Sample], tiling: Tiling) -> dict[str, Any]:
    """The shape that holds most tiles, and room for all the candidates of the densest one."""
    tiles = training_tiles(samples, tiling)
    sizes = np.array([labelled.tile.size for labelled in tiles])
    density = np.max([len(labelled.rows) for labelled in tiles] / sizes.prod(1))
    share = np.clip(density * _PIXELS_OF_AN_OBJECTS_CELLS, DetectConfig.corrected_share, 1)
    return {
        "tiling.usual_tile": [32 * math.ceil(x / 32) for x in np.percentile(sizes, 80, axis=0)],
        "detect.corrected_share": round(float(share), 2),
    }


def _choose_schedule(config: Config, objects: int, accelerated: bool, devices: int) -> Config:
    area = (config.augment.crop or config.tiling.size) ** 2
    batch = max(round((4 if accelerated else 1) * _BATCH_PIXELS / area), 2)
    config = choose(config, {"train.batch_size": -(-batch // devices) * devices})
    steps = (8 if accelerated else 1) * _CPU_PIXELS / (config.train.batch_size * area)
    # Few labels are soon learnt by heart, and many repay a longer run.
    steps *= math.sqrt(min(objects / _FEW_OBJECTS, 1) * max(objects / _MANY_OBJECTS, 1))
    return choose(config, {"train.steps": max(int(round(steps, -2)), 500)})


def upright_share(boxes: Float[np.ndarray, "n 5"]) -> float:
    """How far the objects keep to the image's axes, as in photographs taken from the ground."""
    near = np.mean(abs(wrap_angle(2 * boxes[:, 4])) < 2 * _NEAR_AXIS)
    by_chance = 4 * _NEAR_AXIS / math.pi
    return round(float(np.clip((near - by_chance) / (1 - by_chance), 0, 0.9)), 2)


def _label_sizes(sample: Sample) -> Float[np.ndarray, "n 2"]:
    """The width and height of each label that counts."""
    hboxes = sample.objects.hboxes[~sample.objects.ignore]
    sizes = hboxes[:, 2:] - hboxes[:, :2]
    return sizes[sizes.min(-1) > 0]
