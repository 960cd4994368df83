"""Self-contained HTML pages: a run's report, a preview of labels, and a review of refined boxes.

Each holds a bounded number of pictures, points and rows, however large the data set.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from jaxtyping import Float

from bghr_jax.data.atomic import write_whole
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.records import Dataset, Detections, Objects, Sample
from bghr_jax.geometry.boxes import box_to_quad, hbox_to_box
from bghr_jax.metrics import Scores
from bghr_jax.metrics.scoring import ELONGATED
from bghr_jax.report import charts, pictures
from bghr_jax.report.draw import class_colour
from bghr_jax.report.examples import Verdicts
from bghr_jax.report.pictures import GIVEN, MADE, Layer, Picture, spread

_MAX_ROWS = 200  # of a table or list
_IMAGES_JUDGED = 500
_IMAGES_PREVIEWED = 18
_SPLITS_PREVIEWED = 6
_CLASSES_PREVIEWED = 36
_LEAST_CONFIDENT = 96
_OTHERS_REVIEWED = 24
_ALL_ANGLES = charts.Axis(0, 90, 15)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bghr_jax.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_GLOBALS: dict[str, Any] = {
    "given": GIVEN,
    "made": MADE,
    "max_rows": _MAX_ROWS,
    "class_colour": class_colour,
}
_TEMPLATES.globals.update(_GLOBALS)
_TEMPLATES.filters.update(
    commas="{:,}".format,
    fraction="{:.3f}".format,
    percent=lambda share: f"{100 * share:.1f}",
    points=lambda corners: " ".join(f"{x:.1f},{y:.1f}" for x, y in corners.tolist()),
)


def write_report(
    path: Path,
    *,
    title: str,
    classes: Sequence[str],
    scaling: PixelScaling,
    history: Sequence[Mapping[str, Any]],
    samples: Sequence[Sample],
    detections: Sequence[Detections | Objects],
    scores: Scores | None,
    facts: Mapping[str, str],
) -> None:
    """The page of a training or an evaluation. Without `scores`, it shows no detections."""
    verdicts, galleries, score_charts = None, {}, []
    if scores:
        score_charts = charts.precision_recall_charts(scores.curves)
        rows = spread(len(samples), _IMAGES_JUDGED)
        judged = [samples[row] for row in rows], [detections[row] for row in rows]
        verdicts = Verdicts(*judged, classes, scores.on_hulls)
        galleries = {"whole": verdicts.overviews()} | verdicts.galleries()
        if len(errors := verdicts.angle_errors):
            label = f"degrees, over {len(errors):,} found objects"
            axis = charts.axis_over(np.r_[errors, 5]) if errors.max() < 50 else _ALL_ANGLES
            score_charts.append(charts.histogram("Angle error", label, errors, axis))
    page = _render(
        "report.html",
        galleries,
        scaling,
        title=title,
        facts=facts,
        scores=scores,
        score_charts=score_charts,
        max_curves=charts.MAX_CURVES,
        elongated=ELONGATED,
        losses=charts.loss_charts(history),
        validation=charts.validation_charts(history),
        verdicts=verdicts,
        images=len(samples),
    )
    write_whole(path, page)


def write_curves(path: Path, figures: Mapping[str, Mapping[str, charts.Curve]]) -> None:
    """The page that compares runs: for each figure's title, every run's steps and values."""
    drawn = [c for title, runs in figures.items() for c in charts.comparison_charts(title, runs)]
    write_whole(
        path, _render("curves.html", {}, PixelScaling(), title="Runs compared", charts=drawn)
    )


def write_preview(path: Path, dataset: Dataset, scaling: PixelScaling) -> None:
    """The labels as they were read: counts, some images of each split, and each class close up."""
    classes, samples = dataset.classes, [s for split in dataset.splits.values() for s in split]
    splits = {name: split for name, split in dataset.splits.items() if split}
    splits = dict(list(splits.items())[:_SPLITS_PREVIEWED])
    galleries = {
        f"split-{index}": _labelled_images(split, classes, _IMAGES_PREVIEWED // len(splits))
        for index, split in enumerate(splits.values())
    }
    page = _render(
        "preview.html",
        galleries | {"examples": _class_examples(samples, classes)},
        scaling,
        title="Labels as read",
        dataset=dataset,
        images=len(samples),
        rotated=sum(int(sample.objects.rotated.sum()) for sample in samples),
        objects=sum(len(sample.objects) for sample in samples),
        splits=splits,
        counts=np.transpose(
            [np.bincount(_labels(split), minlength=len(classes)) for split in splits.values()]
        ),
    )
    write_whole(path, page)


def review_page(
    samples: Sequence[Sample],
    boxes: Sequence[Float[np.ndarray, "n 5"]],
    confidences: Sequence[Float[np.ndarray, " n"]],
    classes: Sequence[str],
    scaling: PixelScaling,
) -> bytes:
    """Refined boxes beside the boxes given: the least confident, then a sample of the others."""
    confidence = np.concatenate([np.zeros(0), *confidences])
    owners, rows = _positions(samples)

    def before_and_after(index: int) -> Picture:
        sample, row = samples[owners[index]], rows[index]
        before = box_to_quad(hbox_to_box(sample.objects.hboxes[[row]]))
        after = box_to_quad(np.asarray(boxes[owners[index]])[[row]])
        panels = [[Layer("given", before, GIVEN, dashed=True)], [Layer("refined", after, MADE)]]
        caption = f"{confidence[index]:.2f} {classes[sample.objects.labels[row]]}"
        return pictures.close_up(sample, panels, caption, f"box {row + 1} of {len(sample.objects)}")

    least, others = np.split(np.argsort(confidence, kind="stable"), [_LEAST_CONFIDENT])
    chosen = {"least": least, "others": others[spread(len(others), _OTHERS_REVIEWED)]}
    return _render(
        "review.html",
        {name: [before_and_after(index) for index in group] for name, group in chosen.items()},
        scaling,
        title="Refined boxes",
        images=len(samples),
        boxes=len(confidence),
        median=np.median(confidence) if len(confidence) else None,
        histogram=charts.histogram("Boxes by confidence", "confidence", confidence, charts.UNIT),
    )


def _labelled_images(split: Sequence[Sample], classes: Sequence[str], most: int) -> list[Picture]:
    shown = [sample for sample in split if len(sample.objects)] or split
    return [
        pictures.overview(
            sample,
            sample.objects.outlines,
            sample.objects.labels,
            classes,
            f"{sample.size[0]:,} x {sample.size[1]:,} px · {len(sample.objects):,} labelled",
        )
        for sample in (shown[row] for row in spread(len(shown), most))
    ]


def _class_examples(samples: Sequence[Sample], classes: Sequence[str]) -> list[Picture]:
    """Close-ups that show whether each name sits on the right kind of object."""
    labels, (owners, rows) = _labels(samples), _positions(samples)
    present = np.unique(labels)[:_CLASSES_PREVIEWED]
    examples = []
    for label in present:
        members = np.flatnonzero(labels == label)
        for index in members[spread(len(members), min(6, _CLASSES_PREVIEWED // len(present)))]:
            sample, row = samples[owners[index]], rows[index]
            quads = sample.objects[row : row + 1].outlines
            panels = [[Layer(classes[label], quads, class_colour(label))]]
            detail = f"box {row + 1} of {len(sample.objects)}"
            examples.append(pictures.close_up(sample, panels, classes[label], detail))
    return examples


def _labels(samples: Sequence[Sample]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(sample.objects.labels for sample in samples)])


def _positions(samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """For every object in turn, the index of its sample and its row there."""
    counts = np.array([len(sample.objects) for sample in samples], int)
    owners = np.arange(len(samples)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _render(
    template: str,
    galleries: Mapping[str, Sequence[Picture]],
    scaling: PixelScaling,
    **values: Any,
) -> bytes:
    pictures.embed([picture for gallery in galleries.values() for picture in gallery], scaling)
    page = _TEMPLATES.get_template(template).render(galleries=galleries, **values)
    return page.encode(errors="replace")  # file names need not be Unicode
