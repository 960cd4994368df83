"""A run's folder: what it was trained on and with, and its weights. Nothing in it is code."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from bghr_jax.config import Config, flatten
from bghr_jax.data.atomic import write_whole
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.images.copies import Thumbnails
from bghr_jax.errors import InputError
from bghr_jax.models import Variables

FORMAT = 2
RUNS = Path("runs")
RECORD, WEIGHTS, CHECKPOINTS = "run.json", "weights.safetensors", "checkpoints"
METRICS, EVENTS, REPORT, PICTURE = "metrics.jsonl", "events", "report.html", "detections.jpg"
SCORES, SCORED_ON, THUMBNAILS = "scores.json", ".scored-on", "thumbnails.safetensors"
AUTOMATIC = "automatic"  # in `Run.requested`


@dataclasses.dataclass(frozen=True)
class Run:
    format: int
    config: Config  # with every automatic setting chosen
    requested: dict[str, Any]  # the settings as they were given
    classes: tuple[str, ...]
    scaling: PixelScaling
    fingerprint: str  # of the training images and labels
    versions: dict[str, str]


def encode_run(run: Run) -> str:
    return json.dumps(dataclasses.asdict(run), indent=1)


def decode_run(text: str | bytes) -> Run:
    """Settings that are newer than the record take their defaults."""
    run = msgspec.convert(json.loads(text), Run)
    return _from_format_1(run) if run.format == 1 else run


def _from_format_1(run: Run) -> Run:
    """Spells out the loss that `form` then stood for. What the run's own command has since come to
    ask for counts as requested, so that it still resumes the run as it began."""
    method = run.config.method
    form = method.form or ("printed" if method.name == "bghr" else None)
    config = dataclasses.replace(run.config, method=dataclasses.replace(method, form=form))
    chosen = (
        "tiling.least_side augment.balance augment.ignore_cut method.balance train.optimiser "
        "train.learning_rate train.pretrained_rate train.warmup_steps"
    )
    requested = run.requested | dict.fromkeys(chosen.split(), AUTOMATIC)
    requested["data.horizontal"] = False
    return dataclasses.replace(run, format=2, config=config, requested=requested)


def write_run(workdir: Path, run: Run) -> None:
    write_whole(workdir / RECORD, encode_run(run).encode())


def read_run(workdir: Path) -> Run:
    path = workdir / RECORD
    if not path.is_file():
        raise InputError(f"{workdir}: not a run folder; it has no {RECORD}")
    try:
        text = path.read_bytes()
        if json.loads(text)["format"] > FORMAT:
            raise InputError(f"{workdir}: written by a newer release; upgrade bghr-jax to open it")
        return decode_run(text)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: damaged: {error}") from error


def write_weights(workdir: Path, variables: Variables, finished: bool) -> None:
    flat = traverse_util.flatten_dict(variables, sep="/")
    arrays = {name: np.ascontiguousarray(value) for name, value in flat.items()}
    write_whole(workdir / WEIGHTS, safetensors.numpy.save(arrays, {"finished": str(finished)}))


def has_finished(workdir: Path) -> bool:
    """Whether the folder has sound weights from the run's last step."""
    try:
        with safetensors.safe_open(workdir / WEIGHTS, "numpy") as weights:
            return weights.metadata() == {"finished": "True"}
    except (FileNotFoundError, safetensors.SafetensorError):
        return False


def read_weights(workdir: Path) -> Variables:
    path = workdir / WEIGHTS
    if not path.is_file():
        raise InputError(f"{workdir}: has no weights yet; repeat its `bghr train` command")
    try:
        return traverse_util.unflatten_dict(safetensors.numpy.load_file(path), sep="/")
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path}: damaged ({error}); repeat the run's `bghr train` command to write it again"
        ) from error


def read_history(workdir: Path) -> list[dict[str, Any]]:
    """The rows of the run's log. One that a kill cut short is left out."""
    path = workdir / METRICS
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def write_thumbnails(workdir: Path, run: Run, thumbnails: Thumbnails) -> None:
    content = safetensors.numpy.save(thumbnails._asdict(), {"fingerprint": run.fingerprint})
    write_whole(workdir / THUMBNAILS, content)


def read_thumbnails(workdir: Path, run: Run | None = None) -> Thumbnails | None:
    """Of the images that the folder's run was trained on, if it has them and they are `run`'s."""
    try:
        with safetensors.safe_open(workdir / THUMBNAILS, "numpy") as file:
            if run and file.metadata() != {"fingerprint": run.fingerprint}:
                return None
            return Thumbnails._make(map(file.get_tensor, Thumbnails._fields))
    except (OSError, safetensors.SafetensorError):
        return None


def trained_runs() -> list[Path]:
    """The folders under `runs/` that have weights, newest first."""
    weights = sorted(RUNS.glob(f"*/{WEIGHTS}"), key=lambda path: -path.stat().st_mtime_ns)
    if not weights:
        raise InputError(f"no trained run under {RUNS}/; give its folder with --workdir")
    return [path.parent for path in weights]


def requested(config: Config) -> dict[str, Any]:
    """The settings as they were given, as JSON holds them."""
    settings = flatten(config) | dict.fromkeys(config.auto, AUTOMATIC)
    del settings["auto"]
    return json.loads(json.dumps(settings))
