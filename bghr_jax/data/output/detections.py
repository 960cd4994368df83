"""A folder of detections, written as they come, beside the results for other images."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bghr_jax.data import files, layout
from bghr_jax.data.formats import coco, data_yaml, dota, geojson, task1
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.labels import LABEL_FORMATS, rows_of
from bghr_jax.data.output.placing import ROWS, YAML
from bghr_jax.data.records import Detections, Objects, Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry import boxes

FORMATS = ("dota", "yolo-obb", "coco", "geojson", "task1")
PER_IMAGE, COCO = ROWS | {"geojson": "{}.geojson"}, "detections.json"

_LABEL_PLACES = ("annfiles", "annotations", "annotations.json", "labels", "labeltxt", YAML)


class Maker(NamedTuple):
    """The detector behind a folder's results in one format."""

    classes: list[str]  # all that it knew, whether or not it found any
    workdir: str = ""
    weights: str = ""  # their file's digest, since the folder may since hold another run


def maker_file(format: str) -> str:
    return f".bghr-run-{format}"


def read_maker(folder: Path, format: str) -> Maker | None:
    path = folder / maker_file(format)
    return Maker(*files.read_json(path)) if path.is_file() else None


def detections_to_objects(detections: Detections) -> Objects:
    quads = boxes.box_to_quad(np.asarray(detections.boxes, float))
    return Objects.detected(quads, detections.scores, detections.labels)


class ResultWriter:
    """Making one checks that the named images' results can be written, and writes nothing."""

    def __init__(
        self,
        destination: Destination,
        images: Mapping[str, Path],
        maker: Maker,
        format: str,
        recipe: str = "",
    ) -> None:
        self._destination, self._images, self._recipe = destination, images, recipe
        self._maker, self._classes, self._format = maker, maker.classes, format
        planned = _file_names(images, maker.classes, format)
        destination.check(planned)
        if format in LABEL_FORMATS:
            _check_not_a_data_set(destination, format)
        earlier = {n for n in destination.ledger.present() if _is_of(format, n)}.difference(planned)
        self._outdated = set(filter(self._is_outdated, earlier))
        destination.check(self._outdated)
        before = read_maker(destination.folder, format)
        if earlier - self._outdated and before and before.classes != maker.classes:
            raise InputError(
                f"{destination.folder}: holds the results of a run with other classes; "
                "choose another --out"
            )

    def start(self) -> None:
        self._destination.write(maker_file(self._format), json.dumps(self._maker))
        if self._format == "yolo-obb":
            self._destination.write(YAML, data_yaml.to_text(self._classes, {}))

    def add(self, sample: Sample) -> None:
        if self._format == "geojson":
            text = geojson.to_text(sample, self._classes)
        elif self._format in PER_IMAGE:
            text = rows_of(sample, self._classes, self._format)
        else:
            return  # a part of a file for all the images would pass for the whole
        self._write(PER_IMAGE[self._format].format(sample.name), text, [sample])

    def finish(self, samples: Sequence[Sample]) -> None:
        """`samples` are all that were added, in the order to list them in."""
        if self._format == "task1":
            texts = task1.to_texts(samples, self._classes)
            for name, text in texts.items():
                self._write(name, text, [])
            self._write(task1.ARCHIVE, task1.to_archive(texts), samples)
        elif self._format == "coco":
            names = _relative_paths([sample.image for sample in samples])
            self._write(COCO, coco.to_text(samples, names, self._classes), samples)
        self._destination.remove(self._outdated)

    def _write(self, name: str, content: str | bytes, samples: Sequence[Sample]) -> None:
        images = {sample.name: sample.image for sample in samples}
        self._destination.write(name, content, images, self._recipe)

    def _is_outdated(self, name: str) -> bool:
        """The file of a class that is no more, or of one of our images under another name."""
        entry = self._destination.ledger.current(name)
        return self._format == "task1" or (
            entry is not None and self._destination.has_paths_of(entry)
        )


def _file_names(images: Mapping[str, Path], classes: Sequence[str], format: str) -> list[str]:
    if format == "task1":
        names = [task1.ARCHIVE, *map(task1.file_name, classes)]
        if len({name.casefold() for name in names}) < len(names):
            raise InputError("two classes would share a Task 1 file; choose another format")
        return names
    if format == "dota":
        dota.check_classes(classes)
    names = [COCO] if format == "coco" else [PER_IMAGE[format].format(name) for name in images]
    return names + [YAML] * (format == "yolo-obb")


def _is_of(format: str, name: str) -> bool:
    start, _, end = (PER_IMAGE | {"task1": "Task1_{}.txt"}).get(format, COCO).partition("{}")
    return name.startswith(start) and name.endswith(end)


def _check_not_a_data_set(destination: Destination, format: str) -> None:
    """Other tools, which know nothing of our ledger, would take detections there for labels."""
    out = destination.folder
    splits = [path for path in out.glob("*/") if layout.split_name(path.name) in layout.SPLITS]
    places = [p for top in (out, *splits) for p in top.glob("*") if p.name.lower() in _LABEL_PLACES]
    ours = {out / name for name in destination.ledger.names()}
    held = [p for top in places for p in (files.walk(top) if top.is_dir() else [top])]
    signs: list[Path | str] = [path for path in held if path not in ours]
    if format == "yolo-obb":  # images with `labels` and a data.yaml are a data set
        real = out.resolve()
        signs += [o.path for o in destination.origins.values() if Path(o.path).is_relative_to(real)]
    if signs:
        raise InputError(
            f"{out}: is a data set's folder, with {signs[0]}, where detections would pass for "
            "labels; choose another --out"
        )


def _relative_paths(images: Sequence[Path]) -> list[str]:
    """The images' paths below the folder that they share."""
    paths = list(map(files.absolute, images))
    shared = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return [path.relative_to(shared).as_posix() for path in paths]
