"""Pairs detections with the truth, by the rule of PASCAL VOC that DOTA's devkit follows.

A detection claims the object of its class that it overlaps most, whether or not that object is
taken. The claim does not depend on the threshold, so overlaps are measured once for all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.data.records import Detections, Objects
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import (
    box_to_quad,
    divide_or_zero,
    hbox_to_quad,
    polygon_area,
    quad_to_box,
    quad_to_hbox,
)
from bghr_jax.geometry.overlap import polygon_intersection
from bghr_jax.geometry.pairs import overlapping_pairs
from bghr_jax.metrics.ties import devkit_iou

_BATCH = 8192  # pairs measured at once, so that the temporaries stay in cache
_ROUNDING = 1e-9  # an IoU this close to the threshold is on it


class Truth(NamedTuple):
    """Every labelled object, in the shape that it is scored as."""

    images: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    quads: Float[np.ndarray, "n 4 2"]
    rotated: Bool[np.ndarray, " n"]
    difficult: Bool[np.ndarray, " n"]
    ignore: Bool[np.ndarray, " n"]

    @classmethod
    def of(cls, images: Sequence[Objects], as_rectangles: bool) -> Self:
        quads = np.concatenate([_quads(objects) for objects in images])
        return cls(
            _image_indices(images),
            np.concatenate([objects.labels for objects in images]).astype(int),
            box_to_quad(quad_to_box(quads)) if as_rectangles else quads,
            *(
                np.concatenate([getattr(objects, flag) for objects in images]).astype(bool)
                for flag in ("rotated", "difficult", "ignore")
            ),
        )

    @property
    def horizontal(self) -> bool:
        """Whether there are objects, and none has a rotated shape."""
        rotated = self.rotated[~self.ignore]
        return len(rotated) > 0 and not rotated.any()


class Found(NamedTuple):
    """Every detection, in the shape that it is scored as."""

    images: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    quads: Float[np.ndarray, "n 4 2"]
    scores: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, images: Sequence[Detections | Objects], as_hulls: bool) -> Self:
        quads = np.concatenate([_quads(found) for found in images])
        return cls(
            _image_indices(images),
            np.concatenate([found.labels for found in images]).astype(int),
            hbox_to_quad(quad_to_hbox(quads)) if as_hulls else quads,
            np.concatenate([np.asarray(found.scores, np.float64) for found in images]),
        )


def _image_indices(images: Sequence[Detections | Objects]) -> Int[np.ndarray, " n"]:
    return np.arange(len(images)).repeat([len(image.labels) for image in images])


def _quads(image: Detections | Objects) -> Float[np.ndarray, "n 4 2"]:
    if isinstance(image, Detections):
        boxes = np.asarray(image.boxes, np.float64).reshape(-1, 5)
        return box_to_quad(np.where(np.isinf(boxes), np.nan, boxes))  # NaN quietly matches nothing
    return image.outlines


class Protocol(NamedTuple):
    """Where the field's two scorers differ."""

    description: str
    rectangles: bool  # the truth is each label's smallest rectangle, not its quadrilateral
    count_difficult: bool
    inclusive: bool  # an IoU equal to the threshold is a match


PROTOCOLS = {
    "devkit": Protocol("DOTA devkit rules (difficult objects ignored)", False, False, False),
    "mmrotate": Protocol("mmrotate rules (difficult objects counted)", True, True, True),
}


class Matches(NamedTuple):
    """Verdicts at one threshold. A detection that is neither correct nor ignored is false."""

    truth: Int[np.ndarray, " detections"]  # the object that a correct detection found; else -1
    correct: Bool[np.ndarray, " detections"]
    ignored: Bool[np.ndarray, " detections"]  # on a difficult object, or in an ignored region
    missed: Bool[np.ndarray, " objects"]  # objects that count, and were not found


def match(
    truth: Objects,
    detections: Detections | Objects,
    threshold: float = 0.5,
    protocol: str = "devkit",
) -> Matches:
    """Judge one image's detections as `score` would, in their given order."""
    rules = protocol_named(protocol)
    objects = Truth.of([truth], rules.rectangles)
    return Claims(objects, Found.of([detections], objects.horizontal), rules).judge(threshold)


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"unknown scoring protocol {name!r}; use {' or '.join(PROTOCOLS)}")
    return PROTOCOLS[name]


class Claims:
    """Each detection's best object and overlap, from which any threshold is judged cheaply."""

    def __init__(self, truth: Truth, found: Found, rules: Protocol) -> None:
        self.truth, self.found, self.rules = truth, found, rules
        self.counts = ~truth.ignore & (rules.count_difficult | ~truth.difficult)
        self.best_first = np.argsort(-found.scores, kind="stable")
        self.object = np.full(len(found.labels), -1)
        self.iou = np.zeros(len(found.labels))
        self.covered = np.zeros(len(found.labels))  # the share of it inside an ignored region

        i, j = _candidates(truth, found)
        shared = _shared_areas(found.quads, truth.quads, i, j)
        area, truth_area = polygon_area(found.quads)[i], polygon_area(truth.quads)[j]
        shared = np.minimum(shared, np.minimum(area, truth_area))
        iou = divide_or_zero(shared, area + truth_area - shared)
        region = truth.ignore[j]
        np.maximum.at(self.covered, i[region], divide_or_zero(shared, area)[region])
        np.maximum.at(self.iou, i[~region], iou[~region])
        best = ~region & (iou == self.iou[i])
        self.object[i[best]] = len(truth.labels)
        np.minimum.at(self.object, i[best], j[best])  # of equals, the first in the file

    def judge(self, threshold: float) -> Matches:
        hits = self.best_first[self._reaches(threshold)[self.best_first]]
        counted = self.counts[self.object[hits]]
        claimants = hits[counted]
        taken, first = np.unique(self.object[claimants], return_index=True)

        truth = np.full_like(self.object, -1)
        truth[claimants[first]] = taken
        ignored = (self.covered > threshold) & (truth < 0)
        ignored[hits[~counted]] = True
        missed = self.counts.copy()
        missed[taken] = False
        return Matches(truth, truth >= 0, ignored, missed)

    def _reaches(self, threshold: float) -> Bool[np.ndarray, " detections"]:
        reaches = (self.iou > threshold - _ROUNDING) & (self.iou > _ROUNDING)
        if not self.rules.inclusive:
            for tie in np.flatnonzero(reaches & (self.iou < threshold + _ROUNDING)):
                quads = self.truth.quads[self.object[tie]], self.found.quads[tie]
                reaches[tie] = devkit_iou(*quads) > threshold
        return reaches


def _candidates(truth: Truth, found: Found) -> tuple[np.ndarray, np.ndarray]:
    """Detections and truth of one image and class whose hulls touch.

    A class made only of ignored regions, such as `DontCare`, is paired with every class.
    """
    hulls, truth_hulls = quad_to_hbox(found.quads), quad_to_hbox(truth.quads)
    classes = max(found.labels.max(initial=0), truth.labels.max(initial=0)) + 1
    groups = found.images * classes + found.labels, truth.images * classes + truth.labels
    i, j = overlapping_pairs(hulls, truth_hulls, groups)
    regions = np.flatnonzero(~np.isin(truth.labels, truth.labels[~truth.ignore]))
    if len(regions):
        more = overlapping_pairs(hulls, truth_hulls[regions], (found.images, truth.images[regions]))
        i, j = np.append(i, more[0]), np.append(j, regions[more[1]])
    return i, j


def _shared_areas(
    a: Float[np.ndarray, "n 4 2"], b: Float[np.ndarray, "m 4 2"], i: np.ndarray, j: np.ndarray
) -> Float[np.ndarray, " pairs"]:
    batches = np.array_split(np.stack([i, j]), len(i) // _BATCH + 1, axis=1)
    return np.concatenate([polygon_intersection(a[rows], b[others]) for rows, others in batches])
