"""What a run learns from: the labels, or the swarm's rotated pseudo-label for each."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from bghr_jax import geometry, refining, runs
from bghr_jax.data.records import Sample
from bghr_jax.inference.detector import Detector
from bghr_jax.refining.hints import detector_hints
from bghr_jax.supervision import Method
from bghr_jax.supervision.labels import Labels
from bghr_jax.supervision.records import Targets
from bghr_jax.training import hosts
from bghr_jax.training.display import Display

PseudoLabels = Float[np.ndarray, "objects 6"]  # a box and its confidence


def first_pseudo_labels(
    method: Method,
    run: runs.Run,
    samples: Sequence[Sample],
    display: Display,
    models: refining.Models | None = None,
) -> PseudoLabels:
    if not method.needs_seeds:
        return np.ones((sum(len(sample.objects) for sample in samples), 6), np.float32)
    given = _given(samples)
    if given[:, 5].all():
        return given
    with display.bar("Refining", len(samples)) as advance:
        refined = refining.refine_samples(samples, run.scaling, None, advance, models=models)
    return _more_confident(given, refined)


def all_exact(samples: Sequence[Sample]) -> bool:
    return all((sample.objects.exact | sample.objects.ignore).all() for sample in samples)


def better_pseudo_labels(
    detector: Detector, samples: Sequence[Sample], display: Display
) -> PseudoLabels:
    """The swarm's boxes when it has the detector's answers as hints."""
    with display.bar("Detecting", len(samples) / jax.process_count()) as advance:
        hints = detector_hints(detector, samples, detector.classes, advance)
    with display.bar("Refining again", len(samples)) as advance:
        refine = functools.partial(refining.refine_samples, samples, detector.scaling, hints)
        return hosts.from_leader(lambda: _more_confident(_given(samples), refine(advance)))


def targets_of(
    method: Method, run: runs.Run, samples: Sequence[Sample], seeds: PseudoLabels
) -> Targets:
    """A row for every object of the samples. One with no area is marked as padding."""
    column = functools.partial(_column, samples)
    boxes, confidence = method.labels(Labels(column("hboxes"), column("quads"), seeds))
    labels, has_area = column("labels"), boxes[:, 2:4].min(-1) > 1e-3
    angle_free = np.isin(run.classes, run.config.method.angle_free or ())[labels]
    columns = (
        np.where(has_area[:, None], boxes, 1),
        np.where(has_area, labels, -1).astype(np.int32),
        confidence.astype(np.float32),
        column("ignore") & has_area,
        angle_free,
    )
    return Targets._make(columns)


def _given(samples: Sequence[Sample]) -> PseudoLabels:
    """The labels' own rotated boxes: a person's with confidence 1, and `refine`'s with its own."""
    confidence = np.nan_to_num(_column(samples, "confidence")) + _column(samples, "exact")
    given, known = np.zeros((len(confidence), 6), np.float32), confidence > 0
    given[known, :5] = geometry.canonical(geometry.quad_to_box(_column(samples, "quads")[known]))
    given[:, 5] = confidence
    return given


def _more_confident(given: PseudoLabels, refined: Sequence[refining.Refined]) -> PseudoLabels:
    found = np.concatenate([np.column_stack(one) for one in refined]).astype(np.float32)
    return np.where(given[:, 5:] > found[:, 5:], given, found)


def _column(samples: Sequence[Sample], name: str) -> np.ndarray:
    return np.concatenate([getattr(sample.objects, name) for sample in samples])
