"""Writes labels as a data set: in the input's own format and layout, or converted."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from bghr_jax.data import files
from bghr_jax.data.atomic import Journal
from bghr_jax.data.formats import coco, dota, marks, yolo
from bghr_jax.data.formats.marks import Edit
from bghr_jax.data.output import editing
from bghr_jax.data.output.destination import Destination, check_outside
from bghr_jax.data.output.editing import Result
from bghr_jax.data.output.placing import SAME, Places
from bghr_jax.data.records import Dataset, Sample, Source
from bghr_jax.geometry.boxes import hbox_to_box

LABEL_FORMATS = ("dota", "yolo-obb", "coco")  # those that any labels can be converted to

type _Edits = Mapping[str, Mapping[int, Edit]]  # by an image's key in its file, and by row


def label_files(dataset: Dataset, format: str) -> list[str]:
    """The names of the files that `write_labels` writes."""
    return Places(dataset, format).all()


def image_names(dataset: Dataset, format: str) -> dict[Path, str]:
    """Where each image is copied to."""
    return Places(dataset, format).images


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
    dataset: Dataset, finished: Iterable[tuple[Path, Result]], destination: Destination, format: str
) -> None:
    """Writes the images, their labels, and what describes them.

    `finished` gives each image of the data set once, with its result, as it is ready.
    """
    places, journal = Places(dataset, format), Journal(destination.folder / marks.FILE)
    written = {}
    for name, results in _whole_files(dataset, finished, destination, places):
        content, edits = (
            _edited(results) if format == SAME else _converted(results, dataset, format, places)
        )
        written |= _note(journal, name, edits, {})
        destination.write(name, content)
    for name, file in places.copies.items():
        destination.write(name, file.read_bytes())
    for name, text in places.descriptions.items():
        destination.write(name, text)
    journal.rewrite(written)


def save_labels(changed: Iterable[tuple[Sample, Result]], destination: Destination) -> None:
    """Edits the label files of samples that were read from the destination itself."""
    folder, by_file = files.absolute(destination.folder), collections.defaultdict(dict)
    journal = Journal(folder / marks.FILE)
    for sample, result in changed:
        if (source := sample.source) and (edits := editing.edits_of(sample, result, source.format)):
            by_file[source._replace(key="", orientation=1)][source.key] = sample, edits
    for source, changes in by_file.items():
        destination.check([name := source.file.relative_to(folder).as_posix()])
        _note(journal, name, {key: edits for key, (_, edits) in changes.items()}, journal.items)
        destination.write(name, editing.rewrite(source, changes))


def rows_of(sample: Sample, classes: Sequence[str], format: str) -> str:
    if format == "dota":
        return dota.to_text(sample.objects, classes)
    return yolo.to_text(sample.objects, sample.size)


def _whole_files(
    dataset: Dataset,
    finished: Iterable[tuple[Path, Result]],
    destination: Destination,
    places: Places,
) -> Iterator[tuple[str, list[tuple[Sample, Result]]]]:
    """Copies each image as it comes, and gives each label file once all its images have come."""
    members, homes, firsts = collections.defaultdict(dict), collections.defaultdict(set), {}
    for sample in (sample for split in dataset.splits.values() for sample in split):
        firsts.setdefault(sample.image, sample)
        if name := places.label_file(sample):
            members[name].setdefault(sample.image, sample)
            homes[sample.image].add(name)
    results = collections.defaultdict(dict)
    for image, result in finished:
        destination.write(places.images[image], image, {firsts[image].name: image})
        for name in sorted(homes[image]):
            # A second file for the image gets the same boxes, if it has the same labels.
            hboxes = members[name][image].objects.hboxes
            same = np.array_equal(hboxes, firsts[image].objects.hboxes)
            results[name][image] = result if same else (hbox_to_box(hboxes), np.zeros(len(hboxes)))
            if len(results[name]) == len(members[name]):
                ready = results.pop(name)
                yield name, [(sample, ready[image]) for image, sample in members[name].items()]


def _note(
    journal: Journal, name: str, edits: _Edits, earlier: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Marks go down before their file does, so that no kill leaves boxes that seem a person's."""
    by_key = {marks.key(name, image): by_row for image, by_row in edits.items()}
    noted = {key: marks.updated(earlier.get(key, []), by_row) for key, by_row in by_key.items()}
    for key, texts in noted.items():
        if journal.items.get(key) != texts:
            journal.add(key, texts)
    return noted


def _edited(results: Sequence[tuple[Sample, Result]]) -> tuple[bytes, _Edits]:
    """The images' own file. A person's rotated label is marked, but its entry is not touched."""
    changes, marked, source = {}, {}, None
    for sample, result in results:
        source = cast(Source, sample.source)
        drawn = editing.as_drawn(sample, result) & ("+" not in source.format)
        edits = marked[source.key] = editing.edits_of(sample, result, source.format, drawn)
        changes[source.key] = sample, {row: edit for row, edit in edits.items() if not drawn[row]}
    return editing.rewrite(cast(Source, source), changes), marked


def _converted(
    results: Sequence[tuple[Sample, Result]], dataset: Dataset, format: str, places: Places
) -> tuple[str, _Edits]:
    samples, edits = [], []
    for sample, result in results:
        upright = dataclasses.replace(sample, source=None)
        edits.append(editing.edits_of(upright, result, format, editing.as_drawn(sample, result)))
        quads = sample.objects.quads.copy()
        quads[list(edits[-1])] = np.reshape([one.corners for one in edits[-1].values()], (-1, 4, 2))
        objects = dataclasses.replace(sample.objects, quads=quads)
        samples.append(dataclasses.replace(sample, objects=objects))
    if format != "coco":
        return rows_of(samples[0], dataset.classes, format), {"": edits[0]}
    file_names = [places.images[sample.image].rpartition("/")[2] for sample in samples]
    text = coco.to_text(samples, file_names, dataset.classes, edits)
    return text, dict(zip(coco.image_keys(samples), edits, strict=True))
