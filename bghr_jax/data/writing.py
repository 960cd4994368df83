"""Writes labels as a data set that other tools train on, and detections in the usual formats."""

import collections
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bghr_jax.data import files
from bghr_jax.data.destination import Destination, check_outside
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import coco, data_yaml, dota, geojson, task1, yolo
from bghr_jax.data.records import Dataset, Detections, Objects, Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry import boxes

LABEL_FORMATS = ("dota", "yolo-obb", "coco")
DETECTION_FORMATS = (*LABEL_FORMATS, "geojson", "task1")
_YAML, _COCO_DETECTIONS = "data.yaml", "detections.json"
_PER_IMAGE = {"dota": "labelTxt/{}.txt", "yolo-obb": "labels/{}.txt", "geojson": "{}.geojson"}


def detections_to_objects(detections: Detections) -> Objects:
    quads = boxes.box_to_quad(np.asarray(detections.boxes, float))
    return Objects.detected(quads, detections.scores, detections.labels)


def write_labels(dataset: Dataset, out: Path, format: str) -> None:
    """Writes `<split>/images`, the labels beside them, and a `data.yaml`. Each image goes once."""
    check_labels_output(dataset, out, format)
    placed = _place(dataset, format)
    with Destination(out, "labels") as destination:
        for image in placed.values():
            destination.link(image.path, image.sample.image)
        for name, images in _label_files(placed, format).items():
            samples = [image.sample for image in images]
            if format == "coco":
                text = coco.to_text(samples, [i.file_name for i in images], dataset.classes)
            else:
                text = _rows(samples[0], dataset.classes, format)
            destination.write(name, text)
        destination.write(_YAML, data_yaml.to_text(dataset.classes, _entries(dataset, placed)))


def write_detections(
    samples: Sequence[Sample], classes: Sequence[str], out: Path, format: str
) -> None:
    """An image that cannot be placed on a map is reported once the others are written."""
    check_detections_output([sample.name for sample in samples], classes, out, format)
    findings = Findings()
    with Destination(out, "detections") as destination:
        if format == "task1":
            texts = task1.to_texts(samples, classes)
            for name, text in texts.items():
                destination.write(name, text)
            destination.write(task1.ARCHIVE, task1.to_archive(texts))
        elif format == "coco":
            names = _relative_paths([sample.image for sample in samples])
            destination.write(_COCO_DETECTIONS, coco.to_text(samples, names, classes))
        else:
            for sample in samples:
                with findings.collecting():
                    name = _PER_IMAGE[format].format(sample.name)
                    destination.write(name, _rows(sample, classes, format))
        if format == "yolo-obb":
            destination.write(_YAML, data_yaml.to_text(classes, {}))
    findings.raise_problems()


def check_labels_output(
    dataset: Dataset, out: Path, format: str, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Raises if `write_labels` would. `inputs` are the user's paths, such as `--data`."""
    _check_format(format, LABEL_FORMATS, dataset.classes)
    placed = _place(dataset, format)
    names = [*(image.path for image in placed.values()), *_label_files(placed, format), _YAML]
    folders = {name.rpartition("/")[0] for name in names}
    check_outside([out / folder for folder in sorted(folders)], dataset, inputs)
    destination = Destination(out, "labels")
    destination.check(names)
    for name in sorted(destination.written.keys() - set(names)):
        if files.is_image(Path(name)) and (out / name).exists():
            raise InputError(
                f"{out}: holds the output for other images, such as {name}; "
                "delete it or choose another --out"
            )


def check_detections_output(
    names: Iterable[str], classes: Sequence[str], out: Path, format: str
) -> None:
    """Raises if `write_detections` could not write the results for images of these names."""
    _check_format(format, DETECTION_FORMATS, classes)
    if format == "task1":
        planned = [*map(task1.file_name, classes), task1.ARCHIVE]
        if len({name.casefold() for name in planned}) < len(planned):
            raise InputError("two classes would share a Task 1 file; choose another format")
    elif format == "coco":
        planned = [_COCO_DETECTIONS]
    else:
        planned = [_PER_IMAGE[format].format(name) for name in names]
    Destination(out, "detections").check(planned + [_YAML] * (format == "yolo-obb"))


@dataclasses.dataclass(frozen=True)
class _Placed:
    """Where an image goes in the output."""

    sample: Sample
    folder: str  # its split's, with a slash; empty if there are no splits
    file_name: str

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
            placed[sample.image] = _Placed(sample, folder, sample.name + suffix)
    return placed


def _label_files(placed: Mapping[Path, _Placed], format: str) -> dict[str, list[_Placed]]:
    pattern, grouped = _PER_IMAGE.get(format, "annotations.json"), collections.defaultdict(list)
    for image in placed.values():
        grouped[image.folder + pattern.format(image.sample.name)].append(image)
    return grouped


def _entries(dataset: Dataset, placed: Mapping[Path, _Placed]) -> dict[str, str | list[str]]:
    """Each split as the folders that it covers, or, if it covers one in part, as its images."""
    sizes = collections.Counter(image.folder for image in placed.values())
    entries: dict[str, str | list[str]] = {}
    for split, samples in dataset.splits.items():
        images = [placed[sample.image] for sample in samples]
        counts = collections.Counter(image.folder for image in images)
        paths = [f"{folder}images" for folder in counts if counts[folder] == sizes[folder]]
        parts = [image.path for image in images if counts[image.folder] < sizes[image.folder]]
        entries[split] = paths[0] if len(paths) == 1 and not parts else paths + parts
    return entries


def _rows(sample: Sample, classes: Sequence[str], format: str) -> str:
    if format == "geojson":
        return geojson.to_text(sample, classes)
    if format == "dota":
        return dota.to_text(sample.objects, classes)
    return yolo.to_text(sample.objects, sample.size)


def _relative_paths(images: Sequence[Path]) -> list[str]:
    """The images' paths below the folder that they share."""
    paths = list(map(files.absolute, images))
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [path.relative_to(shared).as_posix() for path in paths]


def _check_format(format: str, known: Sequence[str], classes: Sequence[str]) -> None:
    if format not in known:
        raise InputError(f"cannot write {format!r}; choose from {', '.join(known)}")
    if format == "dota":
        dota.check_classes(classes)
