"""Learns each class's `ClassModel` from a sample of its labels and their pixels.

Each label is searched twice: as the hull of a box, and as hugging a rounded object. That tells the
style of the labels. The class's usual shapes and tilts are then fitted to the better search.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.geometry.overlap import host_iou
from bghr_jax.refining import alignment, batching, style
from bghr_jax.refining.class_model import LOG_ASPECTS, TILTS, ClassModel, Steering, Verdict
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.fitness import prior, shape_of, tents
from bghr_jax.refining.masks import class_pull
from bghr_jax.refining.search import MIDDLE, Fit, refine_patch
from bghr_jax.refining.style import FEW, Survey

Scores = Float[np.ndarray, "n turns"]

_UNCLEAR, _CLEAR = 3.0, 5.0  # see `_clarity`
_HEED = 0.7  # of a class's usual shapes, which were learnt from the same images


class Seen(NamedTuple):
    """Some labels of a class, stacked."""

    patches: Patch
    drawn: Float[np.ndarray, "n 5"]  # a person's box, in the patch's frame; NaN where there is none


def fit_models(sample: Mapping[int, Seen], steering: Steering) -> dict[int, ClassModel]:
    if not sample:
        return {}
    surveys = {label: _survey(seen) for label, seen in sample.items()}
    styles = style.fit_styles(surveys)
    shift = alignment.fit_shift(surveys, styles)
    shaped = {c: _fit_shapes(one, styles[c]._replace(shift=shift)) for c, one in surveys.items()}
    usual = _upright_share(np.vstack([scores for _, scores in shaped.values()]), 0.5, 1)
    return {
        label: _steer(_judge(surveys[label], *shaped[label], usual), label, steering)
        for label in surveys
    }


def _survey(seen: Seen) -> Survey:
    """Leaves out the objects that the image's border may have cut, unless that is all of them."""
    cut = seen.patches.cut.any(axis=1)
    patches = Patch(*(column[cut == cut.all()] for column in seen.patches))

    def search(roundness: float) -> Fit:
        model = ClassModel(roundness=roundness, noise=style.SURVEY_NOISE, upright=0.0, caution=-1.0)
        problems = ((patch, model) for patch in map(Patch, *patches))
        return batching.stack(list(batching.stream(refine_patch, problems)))

    return Survey(patches, seen.drawn[cut == cut.all()], search(1), search(style.HUGGING))


def _fit_shapes(survey: Survey, model: ClassModel) -> tuple[ClassModel, Scores]:
    """With the class's usual shapes and tilts, and the log odds that they give each box."""
    patches, drawn, fit, known = survey.patches, survey.drawn, survey.fit(model), survey.known
    image = fit.log_odds.copy()
    image[known] = host_iou(fit.grid[known], drawn[known, None]) / 0.02
    aspects, tilts = map(tents, shape_of(fit.grid), (LOG_ASPECTS, TILTS))
    for _ in range(2):  # more rounds let a class drift towards a part of its objects
        odds = prior(fit.grid, patches, model)
        before, after = softmax(odds), softmax(odds + image)
        model = model._replace(
            aspect_prior=model.aspect_prior + _scaling_step(aspects, before, after, 1.5),
            tilt_prior=model.tilt_prior + _scaling_step(tilts, before, after, 1.0) / 2,
        )
    model = model._replace(aspect_prior=_HEED * model.aspect_prior)
    return model, prior(fit.grid, patches, model) + image


def _judge(survey: Survey, model: ClassModel, scores: Scores, usual: float) -> ClassModel:
    """A rare class is taken to be upright about as often as is `usual` in its set."""
    upright, clarity = (
        _upright_share(scores, usual, max(FEW - len(scores) / 2, 1)),
        _clarity(scores),
    )
    caution = np.interp(clarity, [_UNCLEAR, _CLEAR], [0.35, 0.01])
    verdict = _verdict(survey.fit(model), survey.known, upright, clarity)
    pull = class_pull(survey.patches, model.roundness)
    return model._replace(upright=upright, caution=caution, decision=verdict.value, pull=pull)


def _scaling_step(
    tents: Float[np.ndarray, "n turns knots"], before: Scores, after: Scores, blur: float
) -> Float[np.ndarray, " knots"]:
    """One step of iterative scaling: the odds rise for the values that the images favour."""
    knots = np.arange(tents.shape[-1])
    smooth = softmax(-(((knots[:, None] - knots) / blur) ** 2) / 2)
    floor = (0.05 * len(tents) + FEW) / len(knots)
    seen, expected = (np.tensordot(chances, tents) @ smooth + floor for chances in (after, before))
    return np.log(seen / expected)


def _upright_share(scores: Scores, guess: float, weight: float) -> float:
    """By EM, from each label's likelihood ratio for being right as it is."""
    share, ratios = 0.5, softmax(scores)[:, MIDDLE] * scores.shape[1]
    for _ in range(10):
        chances = share * ratios / (share * ratios + 1 - share)
        share = (chances.sum() + guess * weight) / (len(ratios) + weight)
    return max(float(share), 0.02)


def _clarity(scores: Scores) -> float:
    """How far the best box leads its mirror twin, in the class's clearest fifth."""
    rows, best = np.arange(len(scores)), scores.argmax(axis=1)
    return float(np.percentile(scores[rows, best] - scores[rows, -1 - best], 80))


def _verdict(fit: Fit, known: Bool[np.ndarray, " n"], upright: float, clarity: float) -> Verdict:
    """A few labels settle nothing about a class: each is then judged alone."""
    if len(known) < FEW:
        return Verdict.TURNED
    if known.sum() >= FEW and upright < 0.5:
        return Verdict.TURNED
    if fit.opinion.round.mean() > 0.5:
        return Verdict.ROUND
    if upright > 0.93:
        return Verdict.UPRIGHT
    return Verdict.UNCLEAR if clarity < _UNCLEAR else Verdict.TURNED


def _steer(model: ClassModel, label: int, steering: Steering) -> ClassModel:
    if label in steering.horizontal:
        model = model._replace(decision=Verdict.TOLD_TO_STAY.value)
    elif label in steering.turn:
        told = Verdict.TOLD_TO_TURN.value
        model = model._replace(tilt_prior=0 * TILTS, upright=0.0, caution=-1.0, decision=told)
    return model if model.verdict.turned else model._replace(caution=1.0, pull=0.0)


def softmax(scores: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k"]:
    """On the host, with a floor that keeps clear of slow denormal numbers."""
    odds = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -30))
    return odds / odds.sum(axis=-1, keepdims=True)
