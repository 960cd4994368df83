"""Learns each class's `ClassModel` from a sample of its horizontal labels and their pixels."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.overlap import Frame, corners_in, iou_from, signed_shared_area
from bghr_jax.swarm import batching
from bghr_jax.swarm.cues import GENERIC_WEIGHTS, measure_patch
from bghr_jax.swarm.family import box_at
from bghr_jax.swarm.patches import Patch
from bghr_jax.swarm.refine import LOG_ASPECTS, TURNS, UPRIGHT_BONUS, ClassModel, prior
from bghr_jax.swarm.survey import FEW, Scores, first_model, softmax, survey

Family = Float[np.ndarray, "n k 5"]
Cues = Float[np.ndarray, "n k cues"]


def fit_models(sample: Mapping[int, Patch]) -> dict[int, ClassModel]:
    """`sample` holds some patches of each class, stacked."""
    sample = {label: _whole(patches) for label, patches in sample.items()}
    surveys = [survey(patches, _measure) for patches in sample.values()]
    return {
        label: _self_train(patches, first_model(own, surveys))
        for (label, patches), own in zip(sample.items(), surveys, strict=True)
    }


def is_angle_free(patches: Patch) -> bool:
    """Whether there are enough of a class's patches to tell that its objects are round."""
    return len(patches.label) >= FEW and survey(_whole(patches), _measure).angle_free


def _whole(patches: Patch) -> Patch:
    """Leaves out the objects that the image's border may have cut, unless that is all of them."""
    cut = patches.cut.any(axis=1)
    return Patch(*(column[cut == cut.all()] for column in patches))


def _measure(patches: Patch, boxes: Family) -> Cues:
    problems = zip(map(Patch, *patches), boxes, strict=True)
    return np.array(list(batching.stream(measure_patch, problems)))


def _self_train(patches: Patch, model: ClassModel) -> ClassModel:
    """Fits the aspect prior and the cue weights to the boxes that they themselves pick.

    More rounds gain nothing, and let a class drift towards a part of its objects.
    """
    family = box_at(TURNS, patches.label[:, None], np.float32(model.roundness))
    cues, aspects, weights = _measure(patches, family), model.aspect_prior, model.weights

    def log_odds(aspects: Float[np.ndarray, " aspects"]) -> Scores:
        odds = prior(family, aspects, patches.hint[:, None]) + UPRIGHT_BONUS * (TURNS == 0)
        return odds.astype(np.float32)

    for _ in range(2):
        scores = cues @ weights
        aspects = aspects + _aspect_step(family, scores, log_odds(aspects))
        odds = log_odds(aspects)
        picks = family[np.arange(len(family)), (scores + odds).argmax(axis=1)]
        targets = softmax(_iou(Frame.of(family), Frame.of(picks[:, None])) / 0.025)
        weights = _fit_weights(cues, odds, targets)
    return model._replace(weights=weights, aspect_prior=aspects)


def _aspect_step(family: Family, scores: Scores, odds: Scores) -> Float[np.ndarray, " aspects"]:
    """One step of iterative scaling: the odds rise for aspect ratios that the images favour."""
    log_aspects = np.minimum(np.log(family[..., 2] / family[..., 3]), LOG_ASPECTS[-1])
    bins = np.rint(log_aspects / LOG_ASPECTS[1]).astype(int).ravel()
    blur = softmax(-(((LOG_ASPECTS[:, None] - LOG_ASPECTS) / 0.15) ** 2) / 2)
    floor = (0.05 * len(family) + FEW) / len(LOG_ASPECTS)
    seen, expected = (
        np.bincount(bins, softmax(belief).ravel(), len(LOG_ASPECTS)) @ blur + floor
        for belief in (scores + odds, odds)
    )
    return np.log(seen / expected)


def _fit_weights(cues: Cues, odds: Scores, targets: Scores) -> Float[np.ndarray, " cues"]:
    """Softmax regression by damped Newton steps, held near the generic weights."""
    weights: np.ndarray = GENERIC_WEIGHTS
    ridge = 0.01 * len(cues) + 0.1 * FEW
    for _ in range(3):
        chances = softmax(cues @ weights + odds)[..., None]
        centred = cues - chances.mT @ cues
        pull = (targets[:, None] @ centred).sum(axis=(0, 1)) + ridge * (GENERIC_WEIGHTS - weights)
        spread = (centred * np.sqrt(chances)).reshape(-1, len(weights))
        curvature = spread.T @ spread + ridge * np.eye(len(weights), dtype=np.float32)
        weights = weights + 0.8 * np.linalg.solve(curvature, pull)
    return weights


def _iou(a: Frame, b: Frame) -> Scores:
    """On the host, where a new shape costs no compiling."""
    return iou_from(signed_shared_area(corners_in(a, b), a.half_w, a.half_h), a.area, b.area)
