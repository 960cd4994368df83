"""How a set's horizontal labels were drawn: round a box or hugging the object, and how carefully.

The images tell most of it. A label to which a person has given a rotated box tells it outright.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.family import spans
from bghr_jax.refining.class_model import ClassModel
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.search import Fit

FEW = 10  # labels; at this number, what a class shows counts for as much as what was assumed
HUGGING, SURVEY_NOISE = 1.4, 0.025  # the roundness and the noise of the trial searches
_ROUNDNESSES, _PADDINGS = np.linspace(1, 2, 21)[:, None], np.linspace(-2, 5, 29)


class Survey(NamedTuple):
    """Labels of one class, and what the search made of them in each style."""

    patches: Patch
    drawn: Float[np.ndarray, "n 5"]
    hull: Fit
    hugging: Fit

    def fit(self, model: ClassModel) -> Fit:
        """The search whose style is the nearer to the model's."""
        return self.hugging if model.roundness > (1 + HUGGING) / 2 else self.hull

    @property
    def known(self) -> np.ndarray:
        """The labels that have a person's box."""
        return ~np.isnan(self.drawn[:, 0])

    @property
    def paired(self) -> np.ndarray:
        """The labels that have a person's box, and are not merely its hull."""
        return abs(spans(self.drawn, 1.0) / self.patches.label - 1).max(axis=1) > 0.003


def fit_styles(surveys: Mapping[int, Survey]) -> dict[int, ClassModel]:
    """A set is labelled in one style, so all its classes vote."""
    hugs = {label: _hugging(survey) for label, survey in surveys.items()}
    evidence, weight = sum(hugs.values(), np.zeros(2))
    overall = (evidence - FEW / 2) / (weight + FEW / 2)
    hugged = np.interp(overall, [-0.05, 0.45], [0, 1])
    excess, weight = sum(map(_slack, surveys.values()), np.zeros(2))
    noise = np.interp(np.sqrt(max(excess, 0) / (weight + FEW / 4)), [0.004, 0.011], [0.005, 0.032])

    def fit(survey: Survey, evidence: float, weight: float) -> ClassModel:
        alone = (evidence + overall * FEW / 2) / (weight + FEW / 2)
        share = hugged * np.interp(alone, [-0.6, 0.4], [0, 1])
        corners = np.interp(survey.hugging.opinion.fill.mean(), [0.86, 0.96, 0.985], [0.5, 0.22, 0])
        model = ClassModel(
            roundness=1 + share * corners,
            padding=0.1 + share * corners,
            noise=max(noise, 0.09 * min(share * corners, 0.3)),
        )
        return _from_pairs(survey, model)

    return {label: fit(survey, *hugs[label]) for label, survey in surveys.items()}


def _hugging(survey: Survey) -> Float[np.ndarray, " 2"]:
    """The summed evidence that objects overhang the boxes that fit in their labels, and its weight.

    Only a tilted box can show it. A label that is the hull of a person's box was not drawn at all.
    """
    hull, hugging = survey.hull, survey.hugging
    fits = [np.logaddexp.reduce(fit.log_odds, axis=1) for fit in (hull, hugging)]
    boxes = hull.box  # if forced into such a label, it is too thin, and too near an axis
    strain = hull.opinion.wider + hull.opinion.skew * np.sign(np.sin(4 * boxes[:, 4]))
    evidence = np.clip(fits[1] - fits[0], -3, 3) + 12 * strain
    weights = abs(np.sin(2 * boxes[:, 4])) * np.minimum(boxes[:, 2] / boxes[:, 3] - 0.9, 1)
    weights *= ~survey.known | survey.paired
    return np.array([weights @ evidence, weights.sum()])


def _slack(survey: Survey) -> Float[np.ndarray, " 2"]:
    """The summed squares by which objects lie to one side of their labels, beyond what shadows
    would explain, and their weight. Thin objects show it best."""
    boxes = survey.hull.box
    normals = np.column_stack([-np.sin(boxes[:, 4]), np.cos(boxes[:, 4])])
    reach = np.linalg.norm(normals * survey.patches.label, axis=1)
    aside, width = (boxes[:, :2] * normals).sum(axis=1) / reach, boxes[:, 3] / reach
    weights = np.minimum(0.3 / width, 1) ** 2 * ~survey.known
    return np.array([weights @ (aside**2 - (0.033 * width) ** 2), weights.sum()])


def _from_pairs(survey: Survey, guess: ClassModel) -> ClassModel:
    """The roundness and padding that best turn people's boxes into their labels."""
    rows = survey.paired
    if not rows.any():
        return guess
    boxes, labels, scales = (
        survey.drawn[rows],
        survey.patches.label[rows],
        survey.patches.scale[rows],
    )
    bare = boxes - _PADDINGS[:, None, None] / scales[:, None] * [0, 0, 1, 1, 0]
    bare[..., 2:4] = np.maximum(bare[..., 2:4], 0.1)
    errors = np.log(spans(bare, _ROUNDNESSES[..., None]) / labels)
    cost = np.log1p((errors / 0.1) ** 2).sum(axis=(2, 3))
    cost += ((_ROUNDNESSES - guess.roundness) / 0.3) ** 2 + (_PADDINGS - guess.padding) ** 2
    row, column = np.unravel_index(cost.argmin(), cost.shape)
    return guess._replace(roundness=_ROUNDNESSES[row, 0], padding=_PADDINGS[column])
