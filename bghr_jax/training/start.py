"""Where training starts from: the newest checkpoint, or the beginning."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from bghr_jax import refining, runs
from bghr_jax.config import Config, TrainConfig, override
from bghr_jax.data.formats.shapes import class_numbers
from bghr_jax.data.records import Sample
from bghr_jax.data.sources import Sources
from bghr_jax.data.tiles import LabelledTile
from bghr_jax.errors import InputError
from bghr_jax.models import Network, Variables
from bghr_jax.models.pretrained import with_pretrained_backbone
from bghr_jax.supervision import build_method
from bghr_jax.supervision.records import Targets
from bghr_jax.training import auto_settings, hosts, pseudo_labels
from bghr_jax.training.checkpoints import Arrays, Checkpoints, Snapshot
from bghr_jax.training.display import Display
from bghr_jax.training.step import first_state


class Start(NamedTuple):
    run: runs.Run  # with its last settings chosen
    step: int
    snapshot: Snapshot  # after that many steps
    targets: Targets


def open_run(
    workdir: Path,
    run: runs.Run,
    resumed: bool,
    sources: Sources,
    tiles: Sequence[LabelledTile],
    display: Display,
) -> Start:
    _check_batch(run.config, resumed)
    steps = count_steps(run.config.train, len(tiles))

    def on_the_leader() -> list[Any]:
        if resumed:
            return [runs.encode_run(run), *_restore(workdir, display)]
        surveyed, snapshot = _begin(run, sources.train, steps, display)
        return [runs.encode_run(surveyed), 0, snapshot.arrays()]

    record, step, arrays = hosts.from_leader(on_the_leader)
    run = runs.decode_run(record)
    method, snapshot = build_method(run.config.method), Snapshot.of(arrays, run.config, steps)
    targets = pseudo_labels.targets_of(method, run, sources.train, snapshot.seeds)
    if not resumed:
        config = auto_settings.fit_to_tiles(run.config, tiles)
        if method.any_angle:
            share = auto_settings.upright_share(np.asarray(targets.boxes[targets.present]))
            config = auto_settings.choose(config, {"augment.upright_share": share})
        run = dataclasses.replace(run, config=config)
        hosts.from_leader(lambda: runs.write_run(workdir, run))
    return Start(run, step, snapshot, targets)


def count_steps(config: TrainConfig, tiles: int) -> int:
    return config.steps or math.ceil(
        config.epochs * tiles / (config.batch_size * config.accumulate)
    )


def _begin(
    run: runs.Run, samples: Sequence[Sample], steps: int, display: Display
) -> tuple[runs.Run, Snapshot]:
    """One survey of the classes finds the round ones, and guides the first pseudo-labels."""
    method, models = build_method(run.config.method), None
    variables = first_variables(method.network(run.config.network, len(run.classes)), run)
    if run.config.method.angle_free is None:
        models = refining.learn_classes(samples, run.scaling)
        names = [run.classes[label] for label in auto_settings.angle_free(models, samples)]
        run = dataclasses.replace(run, config=override(run.config, {"method.angle_free": names}))
    seeds = pseudo_labels.first_pseudo_labels(method, run, samples, display, models)
    state = first_state(variables["params"], run.config, steps)
    return run, Snapshot(state, variables["fixed"], seeds)


def _restore(workdir: Path, display: Display) -> tuple[int, Arrays]:
    found = Checkpoints(workdir / runs.CHECKPOINTS).restore(display.warn)
    if found is None:
        raise InputError(
            f"{workdir}: has no sound checkpoint to go on from. Choose a new --workdir; "
            f"to begin with this run's last weights, add --start-from {workdir}."
        )
    return found


def _check_batch(config: Config, resumed: bool) -> None:
    devices, batch = jax.device_count(), config.train.batch_size
    if batch % devices:
        remedy = f"use --config.train.batch_size={-(-batch // devices) * devices}"
        if resumed:
            remedy = f"show this run fewer, as with CUDA_VISIBLE_DEVICES, or in a new one {remedy}"
        raise InputError(f"a batch of {batch} does not divide among {devices} devices; {remedy}")


def first_variables(network: Network, run: runs.Run) -> Variables:
    """Random weights with a pretrained backbone, or else with all that fits of an earlier run's."""
    config = run.config
    variables = network.random_variables(config.seed)
    if not config.train.start_from:
        return with_pretrained_backbone(variables, config.network)
    source = Path(config.train.start_from)
    weights = traverse_util.flatten_dict(runs.read_weights(source))
    earlier = {path[1:]: value for path, value in weights.items()}  # frozen then or not
    old = class_numbers(run.classes, runs.read_run(source).classes)

    def inherit(path: tuple, fresh: np.ndarray) -> np.ndarray:
        value = earlier.get(path[1:], fresh)
        if "class" in path and value is not fresh:  # a column for each class, matched by name
            return np.where(old >= 0, value[..., old], fresh)
        return value if value.shape == fresh.shape else fresh

    return dict(traverse_util.path_aware_map(inherit, variables))
