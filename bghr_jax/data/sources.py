"""The training and validation samples that a config names."""

import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from bghr_jax.data import files
from bghr_jax.data.reading import read_dataset, select_split, with_classes
from bghr_jax.data.records import Dataset, Sample
from bghr_jax.errors import InputError

GENERATED = "generated"  # as `data.path`: the demo's scenes
_GENERATED_COUNTS, _GENERATED_SIDE = {"train": 400, "val": 100}, 256


@dataclasses.dataclass(frozen=True)
class DataConfig:
    path: str | None = None
    labels: str | None = None
    images: str | None = None
    train_split: str | None = None
    score_test: bool = False  # if the test split has labels, train on train+val and score on it
    val_path: str | None = None
    val_labels: str | None = None
    classes: tuple[str, ...] = ()  # these come first, in this order, if the data has them
    bands: tuple[int, ...] = ()  # of a multi-band image, counted from 1


class Sources(NamedTuple):
    classes: tuple[str, ...]
    train: list[Sample]
    val: list[Sample]


def read_sources(config: DataConfig, warn: Callable[[str], object]) -> Sources:
    dataset = read_data(config.path, config.labels, config.images)
    leading = [name for name in config.classes if name in dataset.classes]
    dataset = with_classes(dataset, list(dict.fromkeys([*leading, *dataset.classes])))
    _, train = select_split(dataset, _train_split(dataset, config), ("train",))
    held_out = dataset
    if config.val_path or config.val_labels:
        held_out = with_classes(read_validation_data(config), dataset.classes)
    for warning in dict.fromkeys(dataset.warnings + held_out.warnings):
        warn(warning)
    scored = scored_splits(held_out, config)
    val = select_split(held_out, None, scored)[1] if _has_val(held_out, config) else []
    if not config.val_path:
        trained = {sample.image for sample in train}
        val = [sample for sample in val if sample.image not in trained]
    return Sources(dataset.classes, train, val if any(len(s.objects) for s in val) else [])


def scored_splits(dataset: Dataset, config: DataConfig) -> tuple[str, ...]:
    """The splits to score by default, best first. One that was trained on comes last."""
    trained_on_val = "val" in (_train_split(dataset, config) or "") and not config.val_path
    return ("test", "val") if trained_on_val and _test_has_labels(dataset) else ("val", "test")


def read_validation_data(config: DataConfig) -> Dataset:
    if config.val_path:
        return read_data(config.val_path, config.val_labels, None)
    return read_data(config.path, config.val_labels or config.labels, config.images)


def read_data(path: str | None, labels: str | None, images: str | None) -> Dataset:
    if path is None:
        raise InputError("say where the data set is with --data")
    return read_dataset(_generated() if path == GENERATED else path, labels=labels, images=images)


def fingerprint(classes: Sequence[str], samples: Sequence[Sample]) -> str:
    """Changes with the labels and the images, and not when they are moved or copied."""
    digest = hashlib.sha256(ascii(classes).encode())
    for sample in samples:
        digest.update(ascii((sample.name, sample.size, sample.image.stat().st_size)).encode())
        objects = sample.objects
        for column in (objects.labels, objects.hboxes, objects.quads, objects.ignore):
            digest.update(column.astype("<f4").tobytes())
    return digest.hexdigest()


def _train_split(dataset: Dataset, config: DataConfig) -> str | None:
    join = config.score_test and _test_has_labels(dataset) and {"train", "val"} <= {*dataset.splits}
    return config.train_split or ("train+val" if join else None)


def _test_has_labels(dataset: Dataset) -> bool:
    return any(len(sample.objects) for sample in dataset.splits.get("test", ()))


def _has_val(dataset: Dataset, config: DataConfig) -> bool:
    return bool(config.val_path or {"val", "test"} & dataset.splits.keys())


def _generated() -> Path:
    """The demo's scenes, written on first use."""
    from bghr_jax.data import scenes

    source = hashlib.sha256(Path(scenes.__file__).read_bytes()).hexdigest()[:8]
    folder = files.cache_folder() / "scenes" / source
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            unfinished = folder.with_suffix(".unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            scenes.write_dataset(unfinished, _GENERATED_COUNTS, _GENERATED_SIDE)
            unfinished.rename(folder)
    return folder
