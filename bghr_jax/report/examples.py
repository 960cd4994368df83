"""Detections judged against their labels, and the examples of each verdict that a report shows."""

from collections.abc import Sequence

import numpy as np

from bghr_jax.data.records import Detections, Objects, Sample
from bghr_jax.geometry.boxes import hbox_iou, quad_to_hbox
from bghr_jax.metrics.matching import PROTOCOLS, Claims, Found, Truth
from bghr_jax.metrics.scoring import angle_errors
from bghr_jax.report.pictures import GIVEN, MADE, Layer, Picture, close_up, overview, spread

_EXAMPLES = 12
_OVERVIEWS = 6
_NEAR = 0.1  # the IoU from which a box is worth showing beside another


class Verdicts:
    """Matches at IoU 0.5 over one or more images, with the score at which F1 is best."""

    def __init__(
        self,
        samples: Sequence[Sample],
        detections: Sequence[Detections | Objects],
        classes: Sequence[str],
        on_hulls: bool,
    ) -> None:
        self.samples, self.classes = samples, classes
        self.truth = Truth.of([sample.objects for sample in samples], as_rectangles=False)
        self.found = Found.of(detections, as_hulls=False)
        claims = Claims(self.truth, Found.of(detections, on_hulls), PROTOCOLS["devkit"])
        self.iou, self.matches = claims.iou, claims.judge(0.5)
        self.angle_errors = angle_errors(self.truth, self.found, self.matches)

        ranked = claims.best_first[~self.matches.ignored[claims.best_first]]
        hits = np.cumsum(self.matches.correct[ranked])
        half_f1 = hits / (np.arange(1, len(hits) + 1) + claims.counts.sum())
        self.min_score = self.found.scores[ranked[half_f1.argmax()]] if len(ranked) else 0.0
        drawable = np.isfinite(self.found.quads).all(axis=(1, 2))  # a diverged network's are not
        self.confident = drawable & (self.found.scores >= self.min_score)

        ranked = ranked[self.confident[ranked]]
        self.good = ranked[self.matches.correct[ranked]]
        self.false = ranked[~self.matches.correct[ranked]]
        self.missed = np.setdiff1d(np.flatnonzero(claims.counts), self.matches.truth[self.good])

    def galleries(self) -> dict[str, list[Picture]]:
        """Good and missed examples are spread evenly; false ones are the most confident."""
        good, missed = (rows[spread(len(rows), _EXAMPLES)] for rows in (self.good, self.missed))
        return {
            "good": [self._detection(row) for row in good],
            "missed": [self._missed(row) for row in missed],
            "false": [self._detection(row) for row in self.false[:_EXAMPLES]],
        }

    def overviews(self) -> list[Picture]:
        pictures = []
        for image in spread(len(self.samples), _OVERVIEWS):
            rows = self.confident & (self.found.images == image)
            quads, labels = self.found.quads[rows], self.found.labels[rows]
            detail = f"{len(quads):,} detected, {(self.truth.images == image).sum():,} labelled"
            pictures.append(overview(self.samples[image], quads, labels, self.classes, detail))
        return pictures

    def _detection(self, row: int) -> Picture:
        image, label, quad = self.found.images[row], self.found.labels[row], self.found.quads[row]
        if self.matches.correct[row]:
            near, detail = self.matches.truth[[row]], f"IoU {self.iou[row]:.2f}"
        else:
            near = _nearest(
                quad, self.truth.quads, (self.truth.images == image) & ~self.truth.ignore
            )
            if self.iou[row] > 0.5:
                detail = "found twice"
            elif len(near) and self.truth.labels[near[0]] != label:
                detail = f"labelled {self.classes[self.truth.labels[near[0]]]}"
            else:
                detail = f"IoU only {self.iou[row]:.2f}" if len(near) else "no label here"
        caption = f"{self.found.scores[row]:.2f} {self.classes[label]}"
        return self._picture(image, self.truth.quads[near], quad[None], caption, detail)

    def _missed(self, row: int) -> Picture:
        image, label, quad = self.truth.images[row], self.truth.labels[row], self.truth.quads[row]
        near = np.flatnonzero(self.matches.truth == row)
        if len(near):
            detail = f"scored only {self.found.scores[near[0]]:.2f}"
        else:
            near = _nearest(quad, self.found.quads, self.confident & (self.found.images == image))
            if len(near) and self.found.labels[near[0]] != label:
                detail = f"taken for {self.classes[self.found.labels[near[0]]]}"
            else:
                detail = "no box fits" if len(near) else "not found"
        return self._picture(image, quad[None], self.found.quads[near], self.classes[label], detail)

    def _picture(
        self, image: int, labelled: np.ndarray, detected: np.ndarray, caption: str, detail: str
    ) -> Picture:
        layers = [Layer("label", labelled, GIVEN, dashed=True), Layer("detection", detected, MADE)]
        return close_up(self.samples[image], [layers], caption, detail)


def _nearest(quad: np.ndarray, others: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The row, if any, of the allowed quad whose hull overlaps this one's most."""
    rows = np.flatnonzero(allowed)
    overlaps = hbox_iou(quad_to_hbox(quad), quad_to_hbox(others[rows]))
    best = np.argsort(-overlaps)[:1]
    return rows[best[overlaps[best] > _NEAR]]
