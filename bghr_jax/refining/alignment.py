"""How far people's rotated boxes lie to one side of the boxes that the search finds.

Tools count pixels in different ways, so two kinds of label in one set can be a pixel apart. The
objects link them, even if none has both: each kind is slid to where it fits the images best.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Array, Float

from bghr_jax.refining import batching, network
from bghr_jax.refining.class_model import ClassModel
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.maps import feature_maps
from bghr_jax.refining.style import FEW, SURVEY_NOISE, Survey

_STEPS = np.linspace(-2, 2, 9, dtype=np.float32)  # image pixels
_MOVES = np.array([(x, y, 0, 0, 0) for x in _STEPS for y in _STEPS], np.float32)
_RESAMPLES = 50


def fit_shift(
    surveys: Mapping[int, Survey], styles: Mapping[int, ClassModel]
) -> Float[np.ndarray, " 2"]:
    """In image pixels. It is shrunk, to nothing if chance could explain it."""
    known = np.concatenate([survey.known for survey in surveys.values()])
    if min(known.sum(), (~known).sum()) < FEW:
        return np.zeros(2)
    boxes = (pair for label, survey in surveys.items() for pair in _boxes(survey, styles[label]))
    odds = np.array(list(batching.stream(_odds_nearby, boxes)))
    shifts = _best_moves(odds[~known]) - _best_moves(odds[known])
    shift = shifts.mean(axis=0)
    return shift * max(1 - 3 * shifts.var(axis=0).sum() / (shift @ shift + 1e-9), 0)


def _boxes(survey: Survey, style: ClassModel) -> Iterator[tuple[Patch, Float[np.ndarray, " 5"]]]:
    """Each label's box: a person's, or else about where the last search will put it."""
    boxes = survey.fit(style).box.copy()
    boxes[:, :2] *= min(style.noise / SURVEY_NOISE, 1) ** 2
    boxes[survey.known] = survey.drawn[survey.known]
    return zip(map(Patch, *survey.patches), boxes, strict=True)


def _odds_nearby(patch: Patch, box: Float[Array, " 5"]) -> Float[Array, " moves"]:
    moved = box + _MOVES / patch.scale
    return network.judge(network.trained(), feature_maps(patch), patch.scale, moved).log_odds


def _best_moves(odds: Float[np.ndarray, "n moves"]) -> Float[np.ndarray, "resamples 2"]:
    """The move that suits all the boxes best, in each resample of a bootstrap."""
    shares = np.random.default_rng(len(odds)).dirichlet(np.ones(len(odds)), _RESAMPLES)
    means = shares @ odds
    merits = np.exp(8 * (means - means.max(axis=1, keepdims=True)))  # to peak between two steps
    return merits @ _MOVES[:, :2] / merits.sum(axis=1, keepdims=True)
