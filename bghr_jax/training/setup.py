"""Opening a run: new, or the one that the same command began."""

import dataclasses
import importlib.metadata
import json
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import Float

from bghr_jax import refining, runs
from bghr_jax.config import Config, check, flatten, override
from bghr_jax.data.images import fit_scaling
from bghr_jax.data.records import Sample
from bghr_jax.data.sources import Sources, fingerprint
from bghr_jax.errors import InputError
from bghr_jax.models import Network, Variables
from bghr_jax.models.pretrained import with_pretrained_backbone
from bghr_jax.supervision import Method
from bghr_jax.supervision.labels import Labels
from bghr_jax.supervision.records import Targets
from bghr_jax.training import plan

Seeds = Float[np.ndarray, "objects 6"]

_PACKAGES = ("bghr-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# Where things lie may change between two starts. The fingerprint watches what they hold.
_MOVABLE = {"data.path", "data.labels", "data.images", "data.val_path", "data.val_labels"}


def resumed_run(workdir: Path, config: Config, sources: Sources) -> runs.Run | None:
    """The folder's run, if it has one. It must have been begun with these settings and data."""
    if not (workdir / runs.RECORD).exists():
        return None
    run, asked = runs.read_run(workdir), json.loads(json.dumps(flatten(config)))
    changes = [
        f"{name} was {before} and is now {asked[name]}"
        for name, before in run.requested.items()
        if name not in {*_MOVABLE, "auto"} and asked.get(name, before) != before
    ]
    if run.classes != sources.classes:
        changes.append("the classes are different")
    elif run.fingerprint != fingerprint(sources.classes, sources.train):
        changes.append("the training images or labels have changed")
    if changes:
        raise InputError(
            f"{workdir}: holds another run: {'; '.join(changes)}. "
            "Choose a new --workdir, or remove this one."
        )
    return dataclasses.replace(run, config=dataclasses.replace(run.config, data=config.data))


def new_run(requested: Config, sources: Sources) -> runs.Run:
    config, samples = requested, sources.train
    if not any(_usable(sample).any() for sample in samples):
        raise InputError(f"{config.data.path}: the training split has no labelled object")
    scaling = fit_scaling((sample.image for sample in samples), config.data.bands)
    if config.train.start_from:
        earlier = flatten(runs.read_run(Path(config.train.start_from)).config)
        config = override(config, {k: v for k, v in earlier.items() if k.startswith("network.")})
    config = plan.plan(config, samples, jax.default_backend() != "cpu", jax.device_count())
    sides = np.percentile([max(sample.size) for sample in samples], (50, 100))
    config = override(config, {"tiling.image_sides": sides.astype(int).tolist()})
    if config.method.angle_free is None:
        found = sorted(refining.angle_free_classes(samples, scaling))
        config = override(config, {"method.angle_free": [sources.classes[c] for c in found]})
    check(config)
    versions = {package: importlib.metadata.version(package) for package in _PACKAGES}
    identity = fingerprint(sources.classes, samples)
    return runs.Run(
        runs.FORMAT, config, flatten(requested), sources.classes, scaling, identity, versions
    )


def first_variables(network: Network, run: runs.Run) -> Variables:
    """Random weights with a pretrained backbone, or else an earlier run's."""
    config = run.config
    variables = network.random_variables(config.seed)
    if not config.train.start_from:
        return with_pretrained_backbone(variables, config.network)
    source = Path(config.train.start_from)
    earlier = traverse_util.flatten_dict(runs.read_weights(source))
    shared = [
        (i, old.index(c))
        for old in [runs.read_run(source).classes]
        for i, c in enumerate(run.classes)
        if c in old
    ]
    new, old_columns = np.array(shared, int).reshape(-1, 2).T
    flat = traverse_util.flatten_dict(variables)
    for path in flat.keys() & earlier.keys():
        if "class" in path:  # one column for each class, matched by name
            flat[path][..., new] = earlier[path][..., old_columns]
        elif flat[path].shape == earlier[path].shape:
            flat[path] = earlier[path]
    return traverse_util.unflatten_dict(flat)


def seeds_from(refined: Sequence[refining.Refined]) -> Seeds:
    return np.concatenate([np.column_stack(one) for one in refined]).astype(np.float32)


def targets_of(method: Method, run: runs.Run, samples: Sequence[Sample], seeds: Seeds) -> Targets:
    """A row for every object of the samples. One with no area is marked as padding."""

    def column(name: str) -> np.ndarray:
        return np.concatenate([getattr(sample.objects, name) for sample in samples])

    boxes, confidence = method.labels(Labels(column("hboxes"), column("quads"), seeds))
    labels, has_area = column("labels"), (boxes[:, 2:4] > 1e-3).all(-1)
    angle_free = np.isin(run.classes, run.config.method.angle_free or ())[labels]
    return Targets(
        np.where(has_area[:, None], boxes, 1),
        np.where(has_area, labels, -1).astype(np.int32),
        confidence.astype(np.float32),
        column("ignore") & has_area,
        angle_free,
    )


def _usable(sample: Sample) -> np.ndarray:
    hboxes = sample.objects.hboxes
    return (hboxes[:, 2:] > hboxes[:, :2]).all(-1) & ~sample.objects.ignore
