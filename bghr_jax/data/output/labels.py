"""Writes labels as a data set that other tools train on."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bghr_jax.data import files
from bghr_jax.data.formats import coco, data_yaml, dota, yolo
from bghr_jax.data.output.destination import Destination, check_outside
from bghr_jax.data.records import Dataset, Sample

LABEL_FORMATS = ("dota", "yolo-obb", "coco")
YAML, ROWS = "data.yaml", {"dota": "labelTxt/{}.txt", "yolo-obb": "labels/{}.txt"}
_ONE_HELD_OUT_IN = 10


def label_files(dataset: Dataset, format: str) -> list[str]:
    """The names of the files that `write_labels` writes."""
    placed = _place(dataset, format)
    names = [name for image in placed.values() for name in (image.path, image.labels)]
    return list(dict.fromkeys([*names, *_describe(dataset, placed)]))


def image_names(dataset: Dataset, format: str) -> dict[Path, str]:
    """Where each image is copied to."""
    return {image: placed.path for image, placed in _place(dataset, format).items()}


def check_labels_output(
    dataset: Dataset,
    destination: Destination,
    format: str,
    inputs: Iterable[Path | str | None] = (),
    others: Iterable[str] = (),
) -> None:
    """Raises unless the labels, and the `others`, can take the place of all earlier output.

    `inputs` are the user's paths, such as `--data`.
    """
    if format == "dota":
        dota.check_classes(dataset.classes)
    names = [*label_files(dataset, format), *others, *destination.ledger.present()]
    check_outside([destination.folder / name for name in names], dataset, inputs)
    destination.check(names)


def write_labels(
    dataset: Dataset, finished: Iterable[Sample], destination: Destination, format: str
) -> None:
    """Writes `<split>/images`, the labels beside them, and a `data.yaml`.

    `finished` gives each image of the data set once, with the objects to write, as it is ready.
    """
    placed, objects = _place(dataset, format), {}
    for sample in finished:
        image = placed[sample.image]
        destination.write(image.path, sample.image, {image.sample.name: sample.image})
        if format == "coco":
            objects[sample.image] = sample
        else:
            destination.write(image.labels, rows_of(sample, dataset.classes, format))
    grouped = collections.defaultdict(list)
    for image in placed.values() if format == "coco" else ():
        grouped[image.labels].append(image)
    for name, images in grouped.items():
        samples = [objects[image.sample.image] for image in images]
        file_names = [image.file_name for image in images]
        destination.write(name, coco.to_text(samples, file_names, dataset.classes))
    for name, text in _describe(dataset, placed).items():
        destination.write(name, text)


def rows_of(sample: Sample, classes: Sequence[str], format: str) -> str:
    if format == "dota":
        return dota.to_text(sample.objects, classes)
    return yolo.to_text(sample.objects, sample.size)


def held_out(dataset: Dataset) -> list[Path] | None:
    """The images that stand in for a `val` split, if the set has nothing to validate on."""
    splits = _images_by_split(dataset)
    val = _train_and_val(splits).get("val", [])
    return None if val and val in (splits.get("val"), splits.get("test")) else val


@dataclasses.dataclass(frozen=True)
class _Placed:
    """Where an image and its labels go in the output."""

    sample: Sample
    folder: str  # its split's, with a slash; empty if there are no splits
    file_name: str
    labels: str

    @property
    def path(self) -> str:
        return f"{self.folder}images/{self.file_name}"


def _place(dataset: Dataset, format: str) -> dict[Path, _Placed]:
    """Each image goes in the first split that has it."""
    placed: dict[Path, _Placed] = {}
    for split, samples in dataset.splits.items():
        folder = "" if list(dataset.splits) == ["all"] else f"{files.safe_name(split)}/"
        new = [sample for sample in samples if sample.image not in placed]
        suffixes = [sample.image.suffix.lower() for sample in new]
        if format == "dota" and new:  # mmrotate takes one suffix, and decodes by content
            suffixes = [collections.Counter(suffixes).most_common(1)[0][0]] * len(new)
        for sample, suffix in zip(new, suffixes, strict=True):
            labels = folder + ROWS.get(format, "annotations.json").format(sample.name)
            placed[sample.image] = _Placed(sample, folder, sample.name + suffix, labels)
    return placed


def _describe(dataset: Dataset, placed: Mapping[Path, _Placed]) -> dict[str, str]:
    """The texts of `data.yaml` and of the lists that it names, by their files' names."""
    sizes, texts = collections.Counter(image.folder for image in placed.values()), {}

    def entry(split: str, images: Sequence[Path]) -> str | list[str]:
        """The folders that the images fill; or, if they fill one in part, a list of them."""
        counts = collections.Counter(placed[image].folder for image in images)
        if all(counts[folder] == sizes[folder] for folder in counts):
            folders = [f"{folder}images" for folder in counts]
            return folders[0] if len(folders) == 1 else folders
        name = f"{files.safe_name(split)}.txt"
        texts[name] = "".join(f"./{placed[image].path}\n" for image in images)
        return name

    splits = _images_by_split(dataset)
    own = {split: entry(split, images) for split, images in splits.items()}
    usual = {split: entry(split, images) for split, images in _train_and_val(splits).items()}
    return texts | {YAML: data_yaml.to_text(dataset.classes, own, usual)}


def _images_by_split(dataset: Dataset) -> dict[str, list[Path]]:
    return {name: [sample.image for sample in split] for name, split in dataset.splits.items()}


def _train_and_val(splits: Mapping[str, list[Path]]) -> dict[str, list[Path]]:
    """Ultralytics insists on both. One that has to be made up shares no image with the other."""
    if "train" in splits and "val" in splits:
        return {"train": splits["train"], "val": splits["val"]}
    pool = splits.get("train") or splits.get("trainval") or next(iter(splits.values()))
    spare = pool[1:][::-_ONE_HELD_OUT_IN][::-1]
    for val in filter(None, (splits.get("val"), splits.get("test"), spare)):
        taken = set(val)
        if train := [image for image in pool if image not in taken]:
            return {"train": train, "val": val}
    return {"train": pool}
