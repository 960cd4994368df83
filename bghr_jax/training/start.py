"""Where training starts from: the newest checkpoint, or the beginning."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from bghr_jax import runs
from bghr_jax.config import Config, TrainConfig
from bghr_jax.data.formats.shapes import class_numbers
from bghr_jax.data.sources import Sources
from bghr_jax.errors import InputError
from bghr_jax.models import Network, Variables
from bghr_jax.models.pretrained import with_pretrained_backbone
from bghr_jax.supervision import build_method
from bghr_jax.training import auto_settings, hosts, pseudo_labels
from bghr_jax.training.checkpoints import Arrays, Checkpoints, Snapshot
from bghr_jax.training.display import Display
from bghr_jax.training.step import first_state


def open_run(
    workdir: Path, run: runs.Run, resumed: bool, sources: Sources, steps: int, display: Display
) -> tuple[runs.Run, int, Snapshot]:
    """The run with its last settings chosen, the steps done, and the state after them."""
    _check_batch(run.config, resumed)

    def on_the_leader() -> list[Any]:
        if resumed:
            return [runs.encode_run(run), *_restore(workdir, display)]
        chosen, snapshot = _begin(run, sources, steps, display)
        runs.write_run(workdir, chosen)
        return [runs.encode_run(chosen), 0, snapshot.arrays()]

    record, step, arrays = hosts.from_leader(on_the_leader)
    return runs.decode_run(record), step, Snapshot.of(arrays, run.config, steps)


def count_steps(config: TrainConfig, tiles: int) -> int:
    return config.steps or math.ceil(
        config.epochs * tiles / (config.batch_size * config.accumulate)
    )


def _begin(
    run: runs.Run, sources: Sources, steps: int, display: Display
) -> tuple[runs.Run, Snapshot]:
    method = build_method(run.config.method)
    variables = first_variables(method.network(run.config.network, len(run.classes)), run)
    seeds = pseudo_labels.first_pseudo_labels(method, run, sources.train, display)
    if method.any_angle:
        targets = pseudo_labels.targets_of(method, run, sources.train, seeds)
        boxes = np.asarray(targets.boxes[targets.present])
        choice = {"augment.upright_share": auto_settings.upright_share(boxes)}
        run = dataclasses.replace(run, config=auto_settings.choose(run.config, choice))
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
