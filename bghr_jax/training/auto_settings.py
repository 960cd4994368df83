"""Settings chosen from the labels and the kind of device. No timing enters, so plans repeat."""

import importlib.metadata
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy._core._multiarray_umath import __cpu_features__

from bghr_jax import runs
from bghr_jax.config import Config, DetectConfig, check, flatten, override
from bghr_jax.data.images import fit_scaling
from bghr_jax.data.records import Objects, Sample
from bghr_jax.data.sources import Sources
from bghr_jax.data.tiles import LabelledTile
from bghr_jax.errors import InputError
from bghr_jax.geometry import quad_to_box, wrap_angle
from bghr_jax.models import NetworkConfig
from bghr_jax.refining.class_model import ClassModel, Verdict
from bghr_jax.runs import requested

_USUAL_SIDE = (36, 72)  # the pixels that a median label's longer side is scaled into
_LARGE_SIDE = 144  # within that range, the large labels are kept to this
_THIN_SIDE = 8  # but thin and small labels are not shrunk below this
_MOST_ENLARGED = 2.0
_SMALLEST_CROP, _LARGEST_CROP = 160, 512
_SMALLEST_TILE, _LARGEST_TILE = 512, 1024
_OUTSIZED = 0.8  # of a crop: a longer label is seldom seen whole
_MANY_OUTSIZED = 0.08  # of a class, on average over the classes
_LOPSIDED = 4  # times as many labels in the commonest class as in the rarest
_CPU_PIXELS = 0.9e9  # that a run trains on
_BATCH_PIXELS = 16 * 192**2
_MUON_PIXELS = 8 * 192**2  # in a smaller batch, Muon costs as much as the network
_FEW_OBJECTS, _MANY_OBJECTS = 500, 3500
_BALANCE = 0.5
_BFLOAT16_WIDTH, _AMX_WIDTH = 256, 64
_CHOSEN_LATER = (  # from the tiles, the pixels or the pseudo-labels
    *("tiling.usual_tile", "detect.corrected_share"),
    *("augment.upright_share", "method.angle_free"),
)
_PIXELS_OF_AN_OBJECTS_CELLS = 10 * 8**2
_NEAR_AXIS = math.radians(10)

_LARGER_NETWORK = {
    "network.stage_widths": (64, 128, 256, 512),
    "network.stage_blocks": (2, 2, 2, 2),
    "network.pretrained_stages": 4,
    "network.width": 128,
}
_MUON_RATES = {
    "train.learning_rate": 2.5e-3,
    "train.pretrained_rate": 0.2,
    "train.warmup_steps": 50,
}
_PACKAGES = ("bghr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
_NOT_INHERITED = ("network.frozen_stages", "network.precision")


def choose(config: Config, choices: dict[str, Any]) -> Config:
    """Applies those of the choices that are still automatic."""
    return override(config, {name: v for name, v in choices.items() if name in config.auto})


def plan(config: Config, samples: Sequence[Sample], accelerated: bool, devices: int) -> Config:
    """Chooses scale, tiles, crop, network, batch and steps, each in the light of those before."""
    automatic, by_image = config.auto, [_counted(sample.objects) for sample in samples]
    hboxes = np.concatenate([objects.hboxes for objects in by_image])
    labels = np.concatenate([objects.labels for objects in by_image])
    shorter, sides = np.sort(hboxes[:, 2:] - hboxes[:, :2]).T
    frames = np.repeat([max(sample.size) for sample in samples], list(map(len, by_image)))
    # Photographs show things at a like share of the frame, and maps at a like number of pixels.
    by_frame = np.log(sides / frames).std() < 0.9 * np.log(sides).std()
    config = choose(config, {"tiling.fit": int(np.median(frames)) if by_frame else None})
    fitted = config.tiling.fit / frames if config.tiling.fit else 1
    detail = 1.5 if accelerated else 1
    config = choose(config, {"tiling.scales": (_scale(sides * fitted, shorter * fitted, detail),)})
    scale = fitted * max(config.tiling.scales)
    config = choose(config, {"augment.crop": _crop(sides * scale, detail)})
    outsized = sides * scale > _OUTSIZED * (config.augment.crop or math.inf)
    outsized &= shorter * scale / 2 >= _THIN_SIDE  # or halving would not help
    if "tiling.scales" in automatic and _mean_by_class(outsized, labels) > _MANY_OUTSIZED:
        config = _add_half_scale(config)
    coarsest = fitted * min(config.tiling.scales)
    config = _choose_tiles(config, sides * coarsest, frames * scale)
    counts = np.unique_counts(labels).counts
    if counts.max() > _LOPSIDED * counts.min():
        config = choose(config, {"augment.balance": _BALANCE, "method.balance": _BALANCE})
    if accelerated:
        config = choose(config, _LARGER_NETWORK)
    config = _choose_optimiser(_choose_schedule(config, len(sides), accelerated, devices))
    # The rest keep the preset's values.
    return choose(config, {k: v for k, v in flatten(config).items() if k not in _CHOSEN_LATER})


def _scale(
    sides: Float[np.ndarray, " n"], shorter: Float[np.ndarray, " n"], detail: float
) -> float:
    usual, large = np.percentile(sides, (50, 95))
    scale = np.clip(min(_LARGE_SIDE / large, 1), *np.divide(_USUAL_SIDE, usual))
    scale = max(scale, min(_THIN_SIDE / np.percentile(shorter, 20), 1))
    return float(f"{min(detail * scale, _MOST_ENLARGED):.2g}")


def _crop(sides: Float[np.ndarray, " n"], detail: float) -> int:
    """One that holds a large label."""
    side = np.clip(1.3 * np.percentile(sides, 95), _SMALLEST_CROP * detail, _LARGEST_CROP)
    return 32 * round(side / 32)


def _mean_by_class(flags: Bool[np.ndarray, " n"], labels: Int[np.ndarray, " n"]) -> float:
    """Each class has an equal say, as it has in the score."""
    return float(np.mean([flags[labels == label].mean() for label in np.unique(labels)]))


def _add_half_scale(config: Config) -> Config:
    """Large objects are learnt and found at half the scale, for a quarter more pixels."""
    (scale,) = config.tiling.scales
    config = override(config, {"tiling.scales": (scale, scale / 2)})
    choices = {
        "tiling.least_side": 3 * (config.augment.crop or 0) // 16,
        "augment.balance": _BALANCE,  # this also sends each object's crops to its own scale
        "augment.ignore_cut": False,  # or a piece of a large object would score as a whole one
    }
    return choose(config, choices)


def _choose_tiles(
    config: Config, sides: Float[np.ndarray, " n"], frames: Float[np.ndarray, " n"]
) -> Config:
    """Tiles that hold a whole image if they can, and an overlap that holds nearly any label."""
    largest = np.percentile(sides, 99)
    size = max(4 * largest, 2 * (config.augment.crop or 0), _SMALLEST_TILE)
    if (frame := np.percentile(frames, 90)) <= _LARGEST_TILE:
        size = max(size, frame)
    config = choose(config, {"tiling.size": min(32 * math.ceil(size / 32), _LARGEST_TILE)})
    overlap = min(max(1.25 * largest, 64), config.tiling.size / 2)
    return choose(config, {"tiling.overlap": int(overlap)})


def fit_to_tiles(config: Config, tiles: Sequence[LabelledTile]) -> Config:
    """Chooses the shape that holds most tiles, and room for all the candidates of the densest."""
    sizes = np.array([labelled.tile.size for labelled in tiles])
    density = np.max([(~labelled.cut).sum() for labelled in tiles] / sizes.prod(1))
    share = np.clip(density * _PIXELS_OF_AN_OBJECTS_CELLS, DetectConfig.corrected_share, 1)
    choices = {
        "tiling.usual_tile": [32 * math.ceil(x / 32) for x in np.percentile(sizes, 80, axis=0)],
        "detect.corrected_share": round(float(share), 2),
    }
    return choose(config, choices)


def _choose_schedule(config: Config, objects: int, accelerated: bool, devices: int) -> Config:
    area = (config.augment.crop or config.tiling.size) ** 2
    batch = max(round((2 if accelerated else 1) * _BATCH_PIXELS / area), 2)
    config = choose(config, {"train.batch_size": -(-batch // devices) * devices})
    steps = (8 if accelerated else 1) * _CPU_PIXELS / (config.train.batch_size * area)
    # Few labels are soon learnt by heart, and many repay a longer run.
    steps *= math.sqrt(min(objects / _FEW_OBJECTS, 1) * max(objects / _MANY_OBJECTS, 1))
    return choose(config, {"train.steps": max(int(round(steps, -2)), 500)})


def _choose_optimiser(config: Config) -> Config:
    pixels = config.train.batch_size * (config.augment.crop or config.tiling.size) ** 2
    config = choose(config, {"train.optimiser": "muon" if pixels >= _MUON_PIXELS else "adamw"})
    return choose(config, _MUON_RATES) if config.train.optimiser == "muon" else config


def fastest_precision(network: NetworkConfig) -> str:
    """On a CPU, bfloat16 repays its conversions only in a wide network."""
    pays = __cpu_features__.get("AVX512BF16") and network.width >= _BFLOAT16_WIDTH
    return "bfloat16" if pays or jax.default_backend() != "cpu" else "float32"


def _with_precision(config: Config) -> Config:
    """Only a CPU's bfloat16 is stored, so that a run from a GPU predicts in float32 on any CPU."""
    if jax.default_backend() != "cpu":
        return config
    if fastest_precision(config.network) == "bfloat16":
        return override(config, {"network.precision": "bfloat16"})
    # AMX, which came with Sapphire Rapids, pays in a narrow network too. That one still detects in
    # float32: it is made to be deployed, and so gives the same boxes on any CPU and when exported.
    if __cpu_features__.get("AVX512_SPR") and config.network.width >= _AMX_WIDTH:
        return override(config, {"train.precision": config.train.precision or "bfloat16"})
    return config


def upright_share(boxes: Float[np.ndarray, "n 5"]) -> float:
    """How far the objects keep to the image's axes, as in photographs taken from the ground."""
    near = np.mean(_near_an_axis(boxes))
    by_chance = 4 * _NEAR_AXIS / math.pi
    return round(float(np.clip((near - by_chance) / (1 - by_chance), 0, 0.9)), 2)


def _near_an_axis(boxes: Float[np.ndarray, "n 5"]) -> Bool[np.ndarray, " n"]:
    return np.asarray(abs(wrap_angle(2 * boxes[:, 4])) < 2 * _NEAR_AXIS)


def angle_free(models: Mapping[int, ClassModel], samples: Sequence[Sample]) -> list[int]:
    """The classes whose objects are round, and so have no meaningful angle."""
    found = {label for label, model in models.items() if model.verdict is Verdict.ROUND}
    return sorted(found - _turned_by_people(samples))


def _turned_by_people(samples: Sequence[Sample]) -> set[int]:
    """Classes whose exact labels show an angle, however round they look, as aircraft do."""
    exact = [sample.objects[sample.objects.exact] for sample in samples]
    labels = np.concatenate([objects.labels for objects in exact])
    boxes = np.asarray(quad_to_box(np.concatenate([objects.quads for objects in exact])))
    turned = np.bincount(labels, ~_near_an_axis(boxes)) > np.bincount(labels) / 2
    return set(np.flatnonzero(turned).tolist())


def _counted(objects: Objects) -> Objects:
    return objects[~objects.ignore & (objects.hboxes[:, 2:] > objects.hboxes[:, :2]).all(-1)]


def new_run(config: Config, sources: Sources, identity: str) -> runs.Run:
    """The record of a run, with those automatic settings chosen that the labels decide."""
    given, samples = requested(config), sources.train
    if not any(_usable(sample).any() for sample in samples):
        raise InputError(f"{config.data.path}: the training split has no labelled object")
    scaling = fit_scaling((sample.image for sample in samples), config.data.bands)
    if config.train.start_from:
        earlier = flatten(runs.read_run(Path(config.train.start_from)).config)
        inherited = {name for name in earlier if name.startswith("network.")} - {*_NOT_INHERITED}
        config = override(config, {name: earlier[name] for name in inherited})
    device = jax.default_backend() if config.train.plan == "auto" else config.train.plan
    config = plan(config, samples, device != "cpu", jax.device_count())
    if config.network.precision == "auto":
        config = _with_precision(config)
    sides = np.percentile([max(sample.size) for sample in samples], (50, 100))
    config = override(config, {"tiling.image_sides": sides.astype(int).tolist()})
    check(config)
    installed = importlib.metadata.distributions  # run from a clone, bghr-jax itself may not be
    versions = {name: package.version for name in _PACKAGES for package in installed(name=name)}
    return runs.Run(runs.FORMAT, config, given, sources.classes, scaling, identity, versions)


def _usable(sample: Sample) -> np.ndarray:
    on_image = sample.objects.hboxes.clip(0, sample.size * 2)
    return (on_image[:, 2:] > on_image[:, :2]).all(-1) & ~sample.objects.ignore
