"""A whole data set with its labels refined, written out with what is needed to review it."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bghr_jax import geometry, refining
from bghr_jax.data import files
from bghr_jax.data.formats.shapes import class_numbers
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.output import ledger
from bghr_jax.data.output.decisions import UNWRITTEN
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.labels import check_labels_output, image_names, label_files, write_labels
from bghr_jax.data.output.ledger import PICTURES
from bghr_jax.data.output.progress import Progress, recipe
from bghr_jax.data.output.proposals import PROPOSALS
from bghr_jax.data.records import Dataset, Sample
from bghr_jax.refining import Hints, Models, Refined
from bghr_jax.refining.class_model import ClassModel, Steering
from bghr_jax.refining.handover import Handover
from bghr_jax.refining.masks import masks_of
from bghr_jax.report import draw
from bghr_jax.report.pages import review_page

CONFIDENCES, REVIEW = "confidence.jsonl", "review.html"
_PICTURE_SIDE = 1280


class Upgraded(NamedTuple):
    results: list[Refined]
    models: Models
    decisions: int  # those of `bghr review` that were kept
    strays: int  # decisions whose labels are no longer in the set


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


def checked_output(
    dataset: Dataset, out: Path, format: str, inputs: Sequence[Path | None]
) -> Destination:
    """Raises if the output would lie in the data, or replace the user's files or another set's."""
    images = {sample.image for split in dataset.splits.values() for sample in split}
    destination = Destination(out, ledger.LABELS, images)
    check_labels_output(dataset, destination, format, inputs, [CONFIDENCES, REVIEW, PROPOSALS])
    return destination


def upgrade(
    dataset: Dataset,
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None,
    destination: Destination,
    format: str,
    on_progress: Callable[[int], object],
    steering: Steering = Steering(),  # noqa: B008
) -> Upgraded:
    """Refines and writes `samples`, which are the data set's images, each once.

    What was decided in a review of the destination stays, and is learnt from.
    """
    handover = Handover(dataset, samples, destination, image_names(dataset, format))
    samples = handover.samples
    made_by = _recipe(samples, scaling, hints, steering, destination)
    models = _learn(samples, scaling, hints, steering, destination.progress, made_by)
    by_index: dict[int, Refined] = {}
    wanted = {*label_files(dataset, format), CONFIDENCES, REVIEW}
    outdated = [n for n in destination.ledger.names() if not (n in wanted or _is_picture(n))]

    def finished() -> Iterator[tuple[Path, Refined]]:
        for index, result in stream:
            if not by_index:  # only now is there something to take their place
                destination.remove(outdated)
            by_index[index] = handover.decided(index, result)
            yield samples[index].image, by_index[index]
            on_progress(1)

    stream = _refine(samples, scaling, hints, models, destination.progress, made_by)
    with contextlib.closing(stream):
        write_labels(dataset, finished(), destination, format)
    results = [by_index[index] for index in range(len(samples))]
    lines = (
        {"image": str(sample.image), "confidence": result.confidence.round(3).tolist()}
        for sample, result in zip(samples, results, strict=True)
    )
    destination.write(CONFIDENCES, "".join(json.dumps(line) + "\n" for line in lines))
    boxes, confidences = [r.boxes for r in results], [r.confidence for r in results]
    destination.write(REVIEW, review_page(samples, boxes, confidences, dataset.classes, scaling))
    destination.write(PROPOSALS, handover.proposals(results, scaling, models, hints).to_bytes())
    (destination.folder / UNWRITTEN).unlink(missing_ok=True)
    return Upgraded(results, models, handover.kept, handover.strays)


def has_pictures(destination: Destination) -> bool:
    return any(map(_is_picture, destination.ledger.present()))


def write_pictures(
    samples: Sequence[Sample],
    results: Sequence[Refined],
    classes: Sequence[str],
    scaling: PixelScaling,
    destination: Destination,
) -> None:
    """Each image before and after, numbered from the one with the least confident box."""
    pairs = [pair for pair in zip(samples, results, strict=True) if pair[1].confidence.any()]
    pairs.sort(key=lambda pair: pair[1].confidence[pair[1].confidence > 0].min())
    names = [
        f"{PICTURES}{rank:0{len(str(len(pairs)))}}-{files.safe_name(sample.name)}.jpg"
        for rank, (sample, _) in enumerate(pairs, 1)
    ]
    destination.check(names)
    for name, (sample, result) in zip(names, pairs, strict=True):
        image, objects = {sample.name: sample.image}, sample.objects
        made_by = recipe(classes, scaling, objects.hboxes, objects.labels, *result)
        if not destination.holds(name, image, made_by):
            picture = _before_and_after(sample, result, classes, scaling)
            destination.write(name, draw.encode(picture, ".jpg"), image, made_by)
    destination.remove(set(filter(_is_picture, destination.ledger.names())).difference(names))


def _is_picture(name: str) -> bool:
    return name.startswith(PICTURES) and name.count("/") == 1


def _recipe(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None,
    steering: Steering,
    destination: Destination,
) -> str:
    """Classes are learnt from the whole set, so any change to it calls for all its boxes again."""
    images = [destination.origins[sample.image].digest for sample in samples]
    objects = [sample.objects for sample in samples]
    labels = (c for o in objects for c in (o.hboxes, o.labels, o.ignore, o.exact, o.quads[o.exact]))
    masks = (
        recipe(index, row, *mask)
        for index, one in enumerate(objects)
        for row, mask in enumerate(masks_of(one))
        if mask
    )
    return recipe(images, scaling, list(map(sorted, steering)), *labels, *masks, *(hints or ()))


def _learn(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None,
    steering: Steering,
    progress: Progress,
    made_by: str,
) -> Models:
    """The first pass, unless its models have been kept."""
    if not (kept := progress.get("models", made_by)):
        models = refining.learn_classes(samples, scaling, hints, steering)
        kept = [np.array(list(models)), *map(np.array, zip(*models.values(), strict=True))]
        progress.put("models", made_by, kept)
    return {int(label): ClassModel(*fields) for label, *fields in zip(*kept, strict=True)}


def _refine(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None,
    models: Models,
    progress: Progress,
    made_by: str,
) -> Generator[tuple[int, Refined]]:
    """The results that have been kept, then the others."""
    done = set()
    for index in range(len(samples)):
        if kept := progress.get(f"refined/{index}", made_by):
            done.add(index)
            yield index, Refined(*kept)
    tasks = refining.stream_samples(samples, scaling, hints, done, models)
    with contextlib.closing(tasks):
        for results in tasks:
            for index, result in results.items():
                progress.put(f"refined/{index}", made_by, result)
            yield from results.items()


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
