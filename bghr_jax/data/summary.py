"""A data set in figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bghr_jax.data.reading import distinct_samples
from bghr_jax.data.records import Dataset, Sample


def summarise(dataset: Dataset) -> dict[str, Any]:
    """Plain values for JSON. The totals count an image once, however many splits it is in."""
    return {
        "format": dataset.format,
        **_figures(distinct_samples(dataset.splits.values()), dataset.classes),
        "splits": {name: _figures(s, dataset.classes) for name, s in dataset.splits.items()},
        "warnings": list(dataset.warnings),
    }


def _figures(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    columns = (
        "labels",
        "hboxes",
        "difficult",
        "ignore",
        "rotated",
        "exact",
        "unturned",
        "confidence",
    )
    labels, hboxes, difficult, ignore, rotated, exact, unturned, confidence = (
        np.concatenate([getattr(sample.objects, column) for sample in samples])
        for column in columns
    )
    ours, horizontal = ~np.isnan(confidence), ~rotated | unturned
    counts = [len(sample.objects) for sample in samples]
    return {
        "images": len(samples),
        "background_images": counts.count(0),
        "objects": len(labels),
        "rotated": int(rotated.sum()),  # with any shape to score against, even an upright one
        "exact": int(exact.sum()),
        "unconfirmed": int(ours.sum()),
        "masks": int((~(exact | ours | horizontal)).sum()),
        "horizontal": int(horizontal.sum()),
        "upright": int(unturned.sum()),  # those of the horizontal that have such a shape
        "difficult": int(difficult.sum()),
        "ignored": int(ignore.sum()),
        "classes": dict(
            zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True)
        ),
        "image_side": _spread([max(sample.size) for sample in samples]),
        "object_side": _spread((hboxes[:, 2:] - hboxes[:, :2]).max(axis=1)),
        "objects_per_image": _spread(counts),
    }


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    figures = np.percentile(values, [0, 50, 100]).round(1).tolist()
    return dict(zip(("min", "median", "max"), figures, strict=True))
