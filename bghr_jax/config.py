"""All the settings of a run, and how they are read and overridden."""

import dataclasses
import difflib
import functools
import inspect
import math
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from bghr_jax.data.sources import DataConfig
from bghr_jax.data.tiles import Tiling
from bghr_jax.errors import InputError, first_line
from bghr_jax.models import NetworkConfig
from bghr_jax.supervision import MethodConfig
from bghr_jax.supervision.augment import AugmentConfig

PRESETS = Path(__file__).parent / "configs"
# The settings that may name a file or a folder.
PLACES = (
    *(f"data.{name}" for name in ("path", "labels", "images", "val_path", "val_labels")),
    *("network.weights", "train.start_from"),
)
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The defaults are the paper's "1x" recipe."""

    batch_size: int = 2  # images to a batch, over all devices and hosts
    accumulate: int = 1  # batches to an update; each normalises its own loss
    epochs: float = 12  # the run's length, in passes over the tiles; setting it clears `steps`
    steps: int | None = None  # the run's length in updates, in place of `epochs`
    # `muon` is Muon for the hidden kernels and AdamW for the rest. `sgd` has momentum 0.9.
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: float = 1e-4  # the peak rate
    pretrained_rate: float = 1.0  # the factor on the learning rate of pretrained layers
    # The rate's decay. `steps` divides it by 10 after 8/12 and 11/12 of the run.
    schedule: Literal["steps", "cosine"] = "steps"
    warmup_steps: int = 500  # updates of linear warm-up, up to a quarter of the run
    weight_decay: float = 0.05  # decoupled for AdamW and Muon, and L2 for SGD
    clip_norm: float = 35.0  # the gradient's largest global norm
    average: float = 0.0  # the weights' EMA remembers this share of the steps so far; 0 is no EMA
    # Shares of the run at which the pseudo-labels are made again, with the detector's hints.
    reseed_at: tuple[float, ...] = ()
    validations: int = 4  # how many times the validation split is scored, the last at the end
    # The time between checkpoints. `none` is a tenth of the time trained, from 10 to 600.
    checkpoint_seconds: float | None = None
    start_from: str | None = None  # the folder of an earlier run, to fine-tune
    # Whose automatic settings to take: a GPU's are a larger network, more detail and a longer run.
    plan: Literal["auto", "cpu", "gpu"] = "auto"
    # In place of `network.precision`, for the training step alone. Where that is `auto`, a new run
    # on a CPU with AMX takes bfloat16 if `network.width` is 64 or more.
    precision: Literal["float32", "bfloat16"] | None = None


@dataclasses.dataclass(frozen=True)
class DetectConfig:
    min_probability: float = 0.05  # the class probability that a candidate must pass
    confident: float = 0.3  # the least score that is shown unless another is asked for
    candidates: int = 4096  # the most boxes that one view of a tile hands to NMS
    # With a corrector, also at most this many candidates for each anchor point. Raise it for images
    # far denser than any in training.
    corrected_share: float = 0.17
    mirror: bool = False  # test-time augmentation by a flip, which doubles the time
    nms_iou: float = 0.1  # the IoU above which NMS suppresses a box
    most_boxes: int = 2000  # the most boxes that a tile keeps
    # Without GroupNorm, tiles grow up to this side where that means fewer pixels to look at.
    # `candidates` and `most_boxes` grow with them.
    largest_tile: int | None = None
    # Box voting by those that NMS suppressed: their weighted mean, or a particle swarm's box of
    # highest weighted IoU with them.
    refine: Literal["none", "average", "swarm"] = "none"


@dataclasses.dataclass(frozen=True)
class Config:
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    tiling: Tiling = dataclasses.field(default_factory=Tiling)
    augment: AugmentConfig = dataclasses.field(default_factory=AugmentConfig)
    network: NetworkConfig = dataclasses.field(default_factory=NetworkConfig)
    method: MethodConfig = dataclasses.field(default_factory=MethodConfig)
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    detect: DetectConfig = dataclasses.field(default_factory=DetectConfig)
    seed: int = 0  # the random seed
    auto: tuple[str, ...] = ()  # settings to be chosen from the data, unless they are overridden


def flatten(config: Config) -> dict[str, Any]:
    """Every setting under its dotted name."""
    flat: dict[str, Any] = {}
    for name, value in dataclasses.asdict(config).items():
        is_group = isinstance(value, dict)
        flat |= {f"{name}.{key}": v for key, v in value.items()} if is_group else {name: value}
    return flat


def override(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy with the settings of these dotted names changed, and no longer automatic."""
    if "train.epochs" in changes:  # steps would overrule them
        changes = {"train.steps": None, **changes}
    tree = dataclasses.asdict(config)
    tree["auto"] = [name for name in config.auto if name not in changes]
    for name, value in changes.items():
        group, _, field = name.rpartition(".")
        kind = _kind_of(name)
        try:
            (tree[group] if group else tree)[field] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{name} must be {_describe(kind)}, not {value!r}") from error
    return msgspec.convert(tree, Config, strict=False)


def parse_value(name: str, text: str) -> Any:
    """Lists are written `a,b`, with or without brackets, and `none` clears an optional setting."""
    kind = _kind_of(name)
    if text.lower() == "none" and type(None) in get_args(kind):
        return None
    if any(get_origin(option) is tuple for option in (kind, *get_args(kind))):
        return [item.strip(" '\"") for item in text.strip("()[]").split(",") if item.strip()]
    return text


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
    try:
        return _run_file(path, row)
    except InputError:
        raise
    except Exception as error:  # the file is the user's own code
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(f"{path}{''.join(lines[-1:])}: {first_line(error)}") from error


def _run_file(path: Path, row: list[str]) -> Config:
    get_config = runpy.run_path(str(path)).get("get_config")
    if row and get_config and not inspect.signature(get_config).parameters:
        raise InputError(f"{path.stem} has no rows; leave out `:{row[0]}`")
    config = get_config(*row) if get_config else None
    if not isinstance(config, Config):
        raise InputError(f"{path}: needs a function get_config() that returns a Config")
    return config


def check(config: Config) -> None:
    """Raises for values that have the right type and cannot work."""
    flat, network, tiling = flatten(config), config.network, config.tiling
    positive = (
        "tiling.size tiling.fit augment.crop augment.zoom network.width network.levels "
        "method.reach train.batch_size train.accumulate train.epochs train.steps "
        "train.learning_rate train.clip_norm train.checkpoint_seconds "
        "detect.candidates detect.corrected_share detect.most_boxes detect.largest_tile"
    )
    rules = {
        f"{name} must be above 0": flat[name] is None or flat[name] > 0 for name in positive.split()
    }
    not_negative = (
        "tiling.empty_share tiling.least_side network.tower_depth network.frozen_stages "
        "network.pretrained_stages train.pretrained_rate train.warmup_steps train.weight_decay "
        "train.average train.validations"
    )
    shares = (
        "augment.upright_share augment.colour augment.balance method.balance "
        "detect.min_probability detect.nms_iou detect.confident"
    )
    rules |= {f"{name} must not be below 0": flat[name] >= 0 for name in not_negative.split()}
    rules |= {f"{name} must be from 0 to 1": 0 <= flat[name] <= 1 for name in shares.split()}
    rules |= {f"{k} must be finite": math.isfinite(v) for k, v in flat.items() if type(v) is float}
    rules |= {
        "a network's stages must have widths and blocks above 0": (
            min(network.stage_widths + network.stage_blocks[1:], default=1) > 0
            and min(network.stage_blocks, default=0) >= 0
        ),
        "seed must be from 0 to 2^31": 0 <= config.seed < 2**31,
        "tiling.scales must be above 0": min(tiling.scales, default=0) > 0,
        "tiling.overlap must be from 0 to below tiling.size": 0 <= tiling.overlap < tiling.size,
        "tiling.size must be a multiple of 32": tiling.size % 32 == 0,
        "tiling.usual_tile must be multiples of 32": not any(
            x % 32 for x in tiling.usual_tile or ()
        ),
        "augment.crop must be a multiple of 32": (config.augment.crop or 0) % 32 == 0,
        "network.width must be a multiple of 32": network.width % 32 == 0 or not network.group_norm,
        "network.stage_widths and network.stage_blocks must both list 2 to 4 stages": (
            2 <= len(network.stage_widths) == len(network.stage_blocks) <= 4
        ),
        "train.reseed_at must lie between 0 and 1": all(0 < x < 1 for x in config.train.reseed_at),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError("bad setting: " + "; ".join(broken))


@functools.cache
def _kind_of(name: str) -> Any:
    if name not in (known := flatten(Config())):
        near = [other for other in known if other.endswith(f".{name}")]
        near = near or difflib.get_close_matches(name, known, n=3, cutoff=0.5)
        raise InputError(f"no setting {name}" + f"; did you mean {' or '.join(near)}?" * bool(near))
    return functools.reduce(lambda kind, part: get_type_hints(kind)[part], name.split("."), Config)


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(map(str, get_args(kind)))
    if get_origin(kind) is tuple:
        return f"a list such as a,b, each {_describe(get_args(kind)[0])}"
    return " or ".join(map(_describe, get_args(kind))) or _KINDS.get(kind, "none")
