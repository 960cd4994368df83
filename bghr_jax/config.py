"""All the settings of a run, and how they are read and overridden."""

import dataclasses
import difflib
import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from bghr_jax.data.sources import DataConfig
from bghr_jax.data.tiles import Tiling
from bghr_jax.errors import InputError
from bghr_jax.models import NetworkConfig
from bghr_jax.supervision import MethodConfig
from bghr_jax.supervision.augment import AugmentConfig

PRESETS = Path(__file__).parent / "configs"


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The defaults are the paper's "1x" recipe."""

    batch_size: int = 2  # over all devices
    accumulate: int = 1  # batches to an update
    epochs: float = 12
    steps: int | None = None  # in place of `epochs`
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = 1e-4
    pretrained_rate: float = 1.0  # the pretrained layers' share of it
    schedule: Literal["steps", "cosine"] = "steps"  # steps: a tenth after 8/12 and 11/12 of the run
    warmup_steps: int = 500
    weight_decay: float = 0.05
    clip_norm: float = 35.0
    average: float = 0.0  # the share of the run that the saved weights are averaged over
    reseed_at: tuple[float, ...] = ()  # shares of the run at which the detector seeds the swarm
    validations: int = 4
    start_from: str | None = None  # an earlier run, to fine-tune


@dataclasses.dataclass(frozen=True)
class DetectConfig:
    min_probability: float = 0.05
    candidates: int = 4096  # the most that one tile hands to NMS
    nms_iou: float = 0.1
    most_boxes: int = 2000  # of one tile
    refine: Literal["none", "average", "swarm"] = "none"  # by the boxes that NMS suppressed


@dataclasses.dataclass(frozen=True)
class Config:
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    tiling: Tiling = dataclasses.field(default_factory=Tiling)
    augment: AugmentConfig = dataclasses.field(default_factory=AugmentConfig)
    network: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    method: MethodConfig = dataclasses.field(default_factory=MethodConfig)
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    detect: DetectConfig = dataclasses.field(default_factory=DetectConfig)
    seed: int = 0
    auto: tuple[str, ...] = ()  # settings to be chosen from the data, unless they are overridden


def flatten(config: Config) -> dict[str, Any]:
    """Every setting under its dotted name."""
    flat = {}
    for name, value in dataclasses.asdict(config).items():
        is_group = isinstance(value, dict)
        flat |= {f"{name}.{key}": v for key, v in value.items()} if is_group else {name: value}
    return flat


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy with the settings of these dotted names changed, and no longer automatic."""
    known, tree = flatten(config), dataclasses.asdict(config)
    tree["auto"] = [name for name in config.auto if name not in changes]
    for name, value in changes.items():
        if name not in known:
            near = difflib.get_close_matches(name, known, n=3, cutoff=0.5)
            raise InputError(
                f"no setting {name}" + f"; did you mean {' or '.join(near)}?" * bool(near)
            )
        group, _, field = name.rpartition(".")
        (tree[group] if group else tree)[field] = value
    try:
        return msgspec.convert(tree, Config, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {error}".replace("$.", "")) from error


def load_config(name: str) -> Config:
    """Runs `get_config` of a Python file or a preset. `NAME:ROW` passes it the row's name."""
    name, *row = [name] if Path(name).is_file() else name.rsplit(":", 1)
    presets = {path.stem: path for path in PRESETS.glob("[!_]*.py")}
    path = (
        Path(name)
        if Path(name).is_file()
        else presets.get(name.removeprefix("configs/").removesuffix(".py"))
    )
    if path is None:
        raise InputError(f"{name}: no such file or preset; presets: {', '.join(sorted(presets))}")
    get_config = runpy.run_path(str(path)).get("get_config")
    if row and get_config and not inspect.signature(get_config).parameters:
        raise InputError(f"{name} has no rows; leave out `:{row[0]}`")
    config = get_config(*row) if get_config else None
    if not isinstance(config, Config):
        raise InputError(f"{path}: needs a function get_config() that returns a Config")
    return config


def check(config: Config) -> None:
    """Raises for values that have the right type and cannot work."""
    flat, network, tiling = flatten(config), config.network, config.tiling
    positive = (
        "tiling.size tiling.fit augment.crop augment.zoom network.width network.levels "
        "method.reach method.cells train.batch_size train.accumulate train.epochs train.steps "
        "train.learning_rate train.clip_norm detect.candidates detect.most_boxes"
    )
    rules = {
        f"{name} must be above 0": flat[name] is None or flat[name] > 0 for name in positive.split()
    }
    rules |= {
        "seed must be from 0 to 2^31": 0 <= config.seed < 2**31,
        "tiling.scales must be above 0": min(tiling.scales, default=0) > 0,
        "tiling.overlap must be from 0 to below tiling.size": 0 <= tiling.overlap < tiling.size,
        "tiling.size must be a multiple of 32": tiling.size % 32 == 0,
        "augment.crop must be a multiple of 32": (config.augment.crop or 0) % 32 == 0,
        "network.width must be a multiple of 32": network.width % 32 == 0 or not network.group_norm,
        "network.stage_widths and network.stage_blocks must both list 2 to 4 stages": (
            2 <= len(network.stage_widths) == len(network.stage_blocks) <= 4
        ),
        "train.reseed_at must lie between 0 and 1": all(0 < x < 1 for x in config.train.reseed_at),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError("bad setting: " + "; ".join(broken))
