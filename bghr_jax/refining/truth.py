"""Scores refined labels against rotated ones that the search has not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax import geometry
from bghr_jax.data.reading import distinct_samples
from bghr_jax.data.reading.merging import pairs
from bghr_jax.data.records import Dataset, Objects, Sample
from bghr_jax.refining import Refined

Truth = Sequence[Float[np.ndarray, "n 4 2"]]  # each label's true corners; NaN where not known

_WORSE = 0.1  # the loss of IoU at which a label counts as harmed


class Score(NamedTuple):
    """Of one class, or of all."""

    boxes: int
    before: float  # the mean IoU of the horizontal labels
    after: float
    worse: float  # the share of the labels that were harmed
    confidence: float


def own_truth(samples: Sequence[Sample]) -> Truth:
    """The rotated shapes that the labels carry.

    Upright ones count only if most labels are turned: elsewhere, no one may have looked at them.
    """
    upright = sum(sample.objects.unturned.sum() for sample in samples)
    finished = upright < sum(sample.objects.exact.sum() for sample in samples)
    return [
        np.where((_judges(o) & (finished | ~o.unturned))[:, None, None], o.quads, np.nan)
        for o in (sample.objects for sample in samples)
    ]


def paired_truth(samples: Sequence[Sample], classes: Sequence[str], rotated: Dataset) -> Truth:
    """For each label, the shape of the same object in another labelling of its image."""
    others = {sample.image: sample.objects for sample in distinct_samples(rotated.splits.values())}

    def pair(sample: Sample) -> Float[np.ndarray, "n 4 2"]:
        own, other = sample.objects, others.get(sample.image, sample.objects[:0])
        names = [classes[c] for c in own.labels], [rotated.classes[c] for c in other.labels]
        quads, judges = np.full((len(own), 4, 2), np.nan), _judges(other)
        for row, partner in pairs(own, names[0], other, names[1]):
            quads[row] = other.quads[partner] if judges[partner] else np.nan
        return quads

    return list(map(pair, samples))


def score(
    samples: Sequence[Sample], results: Sequence[Refined], truth: Truth
) -> dict[int | None, Score]:
    """By class, and for all under None. Only the boxes that the search gave are scored."""
    boxes, confidence = map(np.concatenate, zip(*results, strict=True))
    quads = np.concatenate(truth)
    rows = ~np.isnan(quads[:, 0, 0]) & (confidence > 0) & (confidence < 1)
    if not rows.any():
        return {}
    labels = np.concatenate([sample.objects.labels for sample in samples])[rows]
    given = geometry.hbox_to_box(np.concatenate([sample.objects.hboxes for sample in samples]))
    both, true = np.stack([given[rows], boxes[rows]]), geometry.quad_to_box(quads[rows])
    before, after = np.asarray(geometry.rotated_iou(both, true))
    columns = np.column_stack([before, after, after < before - _WORSE, confidence[rows]])
    groups = {label: columns[labels == label] for label in np.unique(labels).tolist()}
    return {
        label: Score(len(own), *own.mean(axis=0).tolist())
        for label, own in (*groups.items(), (None, columns))
    }


def _judges(objects: Objects) -> Bool[np.ndarray, " n"]:
    """A person's rotated shapes, less those that a benchmark would leave out."""
    sound = (geometry.polygon_area(objects.quads) > 0) & np.isnan(objects.confidence)
    return sound & ~objects.ignore & ~objects.difficult
