"""Average precision and angle error over a set of images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.data.records import Detections, Objects
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import quad_to_box, wrap_angle
from bghr_jax.metrics.matching import Claims, Found, Matches, Truth, protocol_named

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
ELONGATED = 1.5  # the aspect ratio from which an object's angle is well defined

Curve = tuple[Float[np.ndarray, " points"], Float[np.ndarray, " points"]]  # recall, precision


@dataclasses.dataclass(frozen=True)
class Scores:
    """Fractions from 0 to 1. A class with no object that counts is left out of every field."""

    ap50: float
    ap75: float
    ap: float  # the mean over IoU 0.50, 0.55, ..., 0.95
    per_class: dict[str, dict[str, float]]  # name -> `ap50`, `ap75` and `ap`
    angle_error: float | None  # mean degrees over elongated objects found at IoU 0.5
    on_hulls: bool  # the truth had no rotated shape, so the detections' hulls were scored
    protocol: str  # a sentence to print beside the figures
    curves: dict[str, Curve] = dataclasses.field(repr=False, compare=False)  # at IoU 0.5

    def to_json(self) -> dict[str, Any]:
        """Everything but the curves, ready for `json.dump`."""
        return {name: value for name, value in vars(self).items() if name != "curves"}


def score(
    truth: Sequence[Objects],
    detections: Sequence[Detections | Objects],
    classes: Sequence[str],
    protocol: str = "devkit",
    interpolation: str = "11-point",
) -> Scores:
    """Score each image's detections, as boxes or as quadrilaterals with scores, on its truth."""
    rules = protocol_named(protocol)
    if interpolation not in _INTERPOLATIONS:
        choices = " or ".join(_INTERPOLATIONS)
        raise InputError(f"unknown interpolation {interpolation!r}; use {choices}")
    if len(truth) != len(detections) or not truth:
        raise InputError(
            "scoring needs one or more images, and one set of detections for each; "
            f"got {len(truth)} images and {len(detections)} sets"
        )
    objects = Truth.of(truth, rules.rectangles)
    found = Found.of(detections, objects.horizontal)
    claims = Claims(objects, found, rules)
    verdicts = [claims.judge(threshold) for threshold in THRESHOLDS]

    by_class = claims.best_first[np.argsort(found.labels[claims.best_first], kind="stable")]
    starts = np.searchsorted(found.labels[by_class], np.arange(len(classes) + 1))
    totals = np.bincount(objects.labels[claims.counts], minlength=len(classes)).tolist()
    precisions, curves = {}, {}
    for label, name in enumerate(classes):
        if totals[label]:
            rows = by_class[starts[label] : starts[label + 1]]
            each = [_curve(v.correct[rows][~v.ignored[rows]], totals[label]) for v in verdicts]
            precisions[name] = [_INTERPOLATIONS[interpolation](*curve) for curve in each]
            curves[name] = each[0]

    mean = np.mean(list(precisions.values()) or [[0.0] * len(THRESHOLDS)], axis=0)
    shapes = "polygon IoU"
    if objects.horizontal:
        shapes = "IoU of horizontal hulls, since the labels have no rotated shapes"
    errors = angle_errors(objects, found, verdicts[0])
    return Scores(
        **_summary(mean.tolist()),
        per_class={name: _summary(values) for name, values in precisions.items()},
        angle_error=float(errors.mean()) if len(errors) else None,
        on_hulls=objects.horizontal,
        protocol=f"{rules.description}: {interpolation} AP on exact {shapes}.",
        curves=curves,
    )


def _summary(by_threshold: Sequence[float]) -> dict[str, float]:
    ap50, ap75 = (float(by_threshold[THRESHOLDS.index(t)]) for t in (0.5, 0.75))
    return {"ap50": ap50, "ap75": ap75, "ap": float(np.mean(by_threshold))}


def _curve(correct: Bool[np.ndarray, " n"], objects: int) -> Curve:
    """Recall and precision after each detection, best first."""
    hits = np.cumsum(correct)
    return hits / objects, hits / np.arange(1, len(hits) + 1)


def _envelope(precision: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    """The best precision at each recall or above."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def _eleven_point(recall: Float[np.ndarray, " n"], precision: Float[np.ndarray, " n"]) -> float:
    # As the reference scorers form them: 0.3, 0.6 and 0.7 are a hair high.
    levels = np.arange(11) * 0.1
    return np.r_[_envelope(precision), 0][np.searchsorted(recall, levels)].mean()


def _area(recall: Float[np.ndarray, " n"], precision: Float[np.ndarray, " n"]) -> float:
    return (np.diff(recall, prepend=0) * _envelope(precision)).sum()


_INTERPOLATIONS = {"11-point": _eleven_point, "area": _area}


def angle_errors(truth: Truth, found: Found, matches: Matches) -> Float[np.ndarray, " n"]:
    """In degrees, for each elongated object with a rotated label that was found."""
    rows = np.flatnonzero(matches.correct)
    rows = rows[truth.rotated[matches.truth[rows]]]
    target = quad_to_box(truth.quads[matches.truth[rows]])
    elongated = target[:, 2] >= ELONGATED * target[:, 3]
    predicted = quad_to_box(found.quads[rows[elongated]])
    return np.degrees(abs(wrap_angle(predicted[:, 4] - target[elongated, 4])))
