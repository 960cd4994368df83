"""A whole data set with its labels refined, written out with what is needed to review it."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bghr_jax import geometry
from bghr_jax.data import files
from bghr_jax.data.destination import Destination
from bghr_jax.data.formats.shapes import class_numbers
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Dataset, Sample
from bghr_jax.data.writing import check_labels_output, write_labels
from bghr_jax.refining import Refined
from bghr_jax.report import draw
from bghr_jax.report.pages import review_page

CONFIDENCES, REVIEW, PICTURES = "confidence.jsonl", "review.html", "pictures"
_PICTURE_SIDE = 1280


def hold_degenerate(sample: Sample) -> Sample:
    """Marks polygons with no area to be left alone: the hull of a slanted line looks sound."""
    objects = sample.objects
    ignore = objects.ignore | (geometry.polygon_area(objects.quads) < 1e-6)
    return dataclasses.replace(sample, objects=dataclasses.replace(objects, ignore=ignore))


def unknown_classes(
    samples: Sequence[Sample], classes: Sequence[str], known: Sequence[str]
) -> list[str]:
    """Those of the `classes` that have labels to refine, and are not among the `known`."""
    used = {label for s in samples for label in s.objects.labels[~s.objects.ignore].tolist()}
    numbers = class_numbers(classes, known)
    return [classes[label] for label in sorted(used) if numbers[label] < 0]


def check_output(dataset: Dataset, out: Path, format: str, inputs: Sequence[Path | None]) -> None:
    """Raises if the output would lie in the data or replace a file of the user's."""
    check_labels_output(dataset, out, format, inputs)
    Destination(out, "review").check([CONFIDENCES, REVIEW])


def write_upgrade(
    dataset: Dataset,
    samples: Sequence[Sample],
    results: Sequence[Refined],
    scaling: PixelScaling,
    out: Path,
    format: str,
) -> None:
    """`samples` are the data set's images, each once, and `results` are theirs."""
    by_image = {sample.image: result for sample, result in zip(samples, results, strict=True)}
    splits = {
        name: [_with_boxes(sample, by_image[sample.image]) for sample in split]
        for name, split in dataset.splits.items()
    }
    write_labels(dataclasses.replace(dataset, splits=splits), out, format)
    lines = (
        {"image": str(image), "confidence": result.confidence.round(3).tolist()}
        for image, result in by_image.items()
    )
    boxes, confidences = [r.boxes for r in results], [r.confidence for r in results]
    with Destination(out, "review") as destination:
        destination.write(CONFIDENCES, "".join(json.dumps(line) + "\n" for line in lines))
        destination.write(
            REVIEW, review_page(samples, boxes, confidences, dataset.classes, scaling)
        )


def write_pictures(
    samples: Sequence[Sample],
    results: Sequence[Refined],
    classes: Sequence[str],
    scaling: PixelScaling,
    out: Path,
) -> None:
    """Each image before and after, numbered from the one with the least confident box."""
    pairs = [pair for pair in zip(samples, results, strict=True) if pair[1].confidence.any()]
    pairs.sort(key=lambda pair: pair[1].confidence[pair[1].confidence > 0].min())
    names = [
        f"{PICTURES}/{rank:0{len(str(len(pairs)))}}-{files.safe_name(sample.name)}.jpg"
        for rank, (sample, _) in enumerate(pairs, 1)
    ]
    with Destination(out, "pictures") as destination:
        destination.check([*names, *destination.written])
        while destination.written:  # an earlier run's, which may be in another order
            (out / destination.written.popitem()[0]).unlink(missing_ok=True)
        for name, (sample, result) in zip(names, pairs, strict=True):
            picture = _before_and_after(sample, result, classes, scaling)
            destination.write(name, draw.encode(picture, ".jpg"))


def _with_boxes(sample: Sample, result: Refined) -> Sample:
    found = result.confidence[:, None, None] > 0
    quads = np.where(found, geometry.box_to_quad(result.boxes), sample.objects.quads)
    return dataclasses.replace(sample, objects=dataclasses.replace(sample.objects, quads=quads))


def _before_and_after(
    sample: Sample, result: Refined, classes: Sequence[str], scaling: PixelScaling
) -> draw.Image:
    zoom = min(_PICTURE_SIDE / max(sample.size), 1)
    width, height = (max(round(side * zoom), 1) for side in sample.size)
    with open_image(sample.image, scaling) as raster:
        image = raster.read(size=(width, height))
    labels, scale = sample.objects.labels, np.array([zoom] * 4 + [1])
    before = geometry.hbox_to_box(sample.objects.hboxes) * scale
    panels = [
        draw.draw_boxes(image, before, labels, classes),
        draw.draw_boxes(image, result.boxes * scale, labels, classes, result.confidence),
    ]
    return draw.contact_sheet(panels)
