"""A new run's settings and first weights."""

import difflib
import importlib.metadata
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util

from bghr_jax import refining, runs
from bghr_jax.config import Config, check, flatten, override
from bghr_jax.data.findings import abridge
from bghr_jax.data.formats.shapes import class_key, class_numbers
from bghr_jax.data.images import fit_scaling
from bghr_jax.data.records import Sample
from bghr_jax.data.sources import Sources
from bghr_jax.errors import InputError
from bghr_jax.models import Network, Variables
from bghr_jax.models.pretrained import with_pretrained_backbone
from bghr_jax.training import folder, plan

_PACKAGES = ("bghr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")
_NOT_INHERITED = ("network.frozen_stages", "network.precision")
_NAMING_CLASSES = ("data.classes", "method.angle_free")


def unknown_classes(config: Config, classes: Sequence[str]) -> Iterator[str]:
    """A warning for each setting that names a class which the data lacks, as a preset's may."""
    spellings = {class_key(name): name for name in classes}

    def with_a_guess(name: str) -> str:
        near = difflib.get_close_matches(class_key(name), spellings, n=1)
        return f"{name!r} (did you mean {spellings[near[0]]!r}?)" if near else repr(name)

    for setting in _NAMING_CLASSES:
        if unknown := [name for name in flatten(config)[setting] or () if name not in classes]:
            yield (
                f"{setting} has no effect on {', '.join(map(with_a_guess, unknown))}: the data "
                f"has no such class. It has {abridge(list(classes), 20)}."
            )


def new_run(requested: Config, sources: Sources, identity: str) -> runs.Run:
    config, samples = requested, sources.train
    if not any(_usable(sample).any() for sample in samples):
        raise InputError(f"{config.data.path}: the training split has no labelled object")
    scaling = fit_scaling((sample.image for sample in samples), config.data.bands)
    if config.train.start_from:
        earlier = flatten(runs.read_run(Path(config.train.start_from)).config)
        inherited = {name for name in earlier if name.startswith("network.")} - {*_NOT_INHERITED}
        config = override(config, {name: earlier[name] for name in inherited})
    config = plan.plan(config, samples, jax.default_backend() != "cpu", jax.device_count())
    sides = np.percentile([max(sample.size) for sample in samples], (50, 100))
    config = override(config, {"tiling.image_sides": sides.astype(int).tolist()})
    check(config)
    if config.method.angle_free is None:
        found = sorted(refining.angle_free_classes(samples, scaling))
        config = override(config, {"method.angle_free": [sources.classes[c] for c in found]})
    installed = importlib.metadata.distributions  # run from a clone, bghr-jax itself may not be
    versions = {name: package.version for name in _PACKAGES for package in installed(name=name)}
    given = folder.requested(requested)
    return runs.Run(runs.FORMAT, config, given, sources.classes, scaling, identity, versions)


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


def _usable(sample: Sample) -> np.ndarray:
    on_image = sample.objects.hboxes.clip(0, sample.size * 2)
    return (on_image[:, 2:] > on_image[:, :2]).all(-1) & ~sample.objects.ignore
