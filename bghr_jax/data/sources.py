"""The training and validation samples that a config names."""

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bghr_jax.data import files
from bghr_jax.data.cache_folder import build_once
from bghr_jax.data.formats.shapes import is_dont_care
from bghr_jax.data.reading import read_dataset, select_split, with_classes
from bghr_jax.data.records import Dataset, Sample
from bghr_jax.errors import InputError

GENERATED = "generated"  # as `data.path`: the demo's scenes
_GENERATED_COUNTS, _GENERATED_SIDE = {"train": 400, "val": 100}, 256


@dataclasses.dataclass(frozen=True)
class DataConfig:
    path: str | None = None  # the data set: a folder, a `data.yaml`, a COCO file or `tfds:NAME`
    labels: str | None = None  # its label folder or file, if there are several or it lies elsewhere
    images: str | None = None  # its image folder, if that lies elsewhere
    # The split to train on in place of `train`; `train+val` joins two.
    train_split: str | None = None
    score_test: bool = False  # if the test split has labels, train on train+val and score on it
    val_path: str | None = None  # another data set to validate on
    val_labels: str | None = None  # other labels to validate on, such as a few rotated ones
    classes: tuple[str, ...] = ()  # classes that come first, in this order, if the data has them
    bands: tuple[int, ...] = ()  # one or three bands of multi-band images, counted from 1
    # Ignore the training labels' angles. Off, `bghr-swarm` takes a person's rotated label as exact.
    horizontal: bool = True


class Sources(NamedTuple):
    classes: tuple[str, ...]
    train: list[Sample]
    val: list[Sample]
    caveat: str | None = None  # to be given with the validation scores


def read_sources(config: DataConfig, warn: Callable[[str], object]) -> Sources:
    dataset = read_data(config.path, config.labels, config.images, for_scoring=False)
    leading = [name for name in config.classes if name in dataset.classes]
    classes = [c for c in dict.fromkeys([*leading, *dataset.classes]) if not is_dont_care(c)]
    held_out = dataset = with_classes(dataset, classes)
    train = _training_split(dataset, config)
    if config.val_path or config.val_labels:
        held_out = with_classes(read_validation_data(config), classes)
    for warning in dict.fromkeys(dataset.warnings + held_out.warnings):
        warn(warning)
    val = _validation_split(held_out, config, train)
    if held_out is dataset and any(sample.objects.rotated.any() for sample in val):
        # Rotated labels in files of their own may list other objects than the horizontal ones.
        val = _validation_split(with_classes(read_validation_data(config), classes), config, train)
    return Sources(dataset.classes, [_regions_in_class_0(s, len(classes)) for s in train], val)


def scored_splits(dataset: Dataset, config: DataConfig) -> tuple[str, ...]:
    """The splits to score by default, best first. One that was trained on comes last."""
    trained_on_val = "val" in (_train_split(dataset, config) or "") and not config.val_path
    return ("test", "val") if trained_on_val and _test_has_labels(dataset) else ("val", "test")


def read_validation_data(
    config: DataConfig,
    path: str | None = None,
    labels: str | None = None,
    images: str | None = None,
) -> Dataset:
    """The data at `path`, or else what the run is scored on. Given places replace stored ones."""
    if path:
        return read_data(path, labels, images)
    if config.val_path:
        return read_data(config.val_path, labels or config.val_labels, images)
    labels = labels or config.val_labels or config.labels
    return read_data(config.path, labels, images or config.images)


def read_training_split(config: DataConfig) -> list[Sample]:
    dataset = read_data(config.path, config.labels, config.images, for_scoring=False)
    return _training_split(dataset, config)


def read_data(
    path: str | None, labels: str | None, images: str | None, *, for_scoring: bool = True
) -> Dataset:
    if path is None:
        raise InputError("say where the data set is with --data")
    source = _generated() if path == GENERATED else path
    return read_dataset(source, labels=labels, images=images, for_scoring=for_scoring)


def _training_split(dataset: Dataset, config: DataConfig) -> list[Sample]:
    return select_split(dataset, _train_split(dataset, config), ("train",))[1]


def _validation_split(dataset: Dataset, config: DataConfig, train: list[Sample]) -> list[Sample]:
    if not (config.val_path or {"val", "test"} & dataset.splits.keys()):
        return []
    trained = set() if config.val_path else {sample.image for sample in train}
    _, samples = select_split(dataset, None, scored_splits(dataset, config))
    return samples if any(len(s.objects) for s in samples if s.image not in trained) else []


def _regions_in_class_0(sample: Sample, classes: int) -> Sample:
    """`DontCare` regions are numbered after the last class. Training ignores them in any class."""
    labels = np.where(sample.objects.labels < classes, sample.objects.labels, 0)
    return dataclasses.replace(sample, objects=dataclasses.replace(sample.objects, labels=labels))


def _train_split(dataset: Dataset, config: DataConfig) -> str | None:
    join = config.score_test and _test_has_labels(dataset) and {"train", "val"} <= {*dataset.splits}
    return config.train_split or ("train+val" if join else None)


def _test_has_labels(dataset: Dataset) -> bool:
    return any(len(sample.objects) for sample in dataset.splits.get("test", ()))


def _generated() -> Path:
    """The demo's scenes, written on first use."""
    from bghr_jax.data import scenes

    source = hashlib.sha256(Path(scenes.__file__).read_bytes()).hexdigest()[:16]
    folder = files.cache_folder() / "scenes" / source
    build_once(folder, lambda new: scenes.write_dataset(new, _GENERATED_COUNTS, _GENERATED_SIDE))
    return folder
