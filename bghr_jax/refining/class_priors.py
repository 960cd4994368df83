"""Learns each class's `ClassModel` from a sample of its horizontal labels and their pixels.

A survey through the generic cues tells how clear a class is, and how it was labelled. The aspect
prior and the cue weights are then fitted to the boxes that they pick.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.overlap import Frame, corners_in, iou_from, signed_shared_area
from bghr_jax.refining import batching
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.cues import GENERIC_WEIGHTS, measure_patch
from bghr_jax.refining.family import box_at
from bghr_jax.refining.fitness import LOG_ASPECTS, ClassModel, prior
from bghr_jax.refining.search import TURNS, UPRIGHT_BONUS
from bghr_jax.refining.verdicts import Steering, Verdict

Boxes = Float[np.ndarray, "n 5"]
Scores = Float[np.ndarray, "n k"]
# The cues of as many boxes in each patch as there are `TURNS`.
Measure = Callable[[Patch, Float[np.ndarray, "n k 5"]], Float[np.ndarray, "n k cues"]]

FEW = 10  # labels; at this number, what a class shows counts for as much as what was assumed
_CHANCE, _UNCLEAR, _CLEAR = 2.0, 4.5, 7.0  # see `Survey.clarity`; pure noise reaches the first
_SQUAT = 1.7  # an aspect ratio
_SLOPE_PRECISION = 0.15**-2  # of the belief about `_overhang`'s slope before any label is seen
_NOISES = np.linspace(0.003, 0.03, 10)

# Each best box is probed: lengthened and widened (as logs), and moved sideways (in label sizes).
_LENGTHS = np.linspace(-0.25, 0.35, len(TURNS) // 3)
_WIDTHS = np.linspace(-0.5, 0.5, len(TURNS) // 3)
_SHIFTS = np.linspace(-0.12, 0.12, len(TURNS) - len(_LENGTHS) - len(_WIDTHS))

Family = Float[np.ndarray, "n k 5"]
Cues = Float[np.ndarray, "n k cues"]


class Survey(NamedTuple):
    clarity: float  # how far the best box leads its mirror twin, in the class's clearest fifth
    aspect: float
    fill: float  # the share of a label that its best box covers
    overhang: Float[np.ndarray, " 2"]  # a slope times its precision, and the precision
    noise_likelihood: Float[np.ndarray, " noises"]

    @property
    def angle_free(self) -> bool:
        """Whether the objects are round: neither long nor with corners that show an angle."""
        return self.aspect < _SQUAT and self.clarity < _CLEAR and self.fill > 0.7


def survey(patches: Patch, measure: Measure) -> Survey:
    family = box_at(TURNS, patches.label[:, None], 1.0)
    scores = measure(patches, family) @ GENERIC_WEIGHTS
    rows, best = np.arange(len(family)), scores.argmax(axis=1)
    clarity = np.percentile(scores[rows, best] - scores[rows, -1 - best], 80)
    log_aspects = (softmax(scores) * np.log(family[..., 2] / family[..., 3])).sum(axis=1)
    aspect = float(np.exp(np.median(log_aspects)))
    if aspect < _SQUAT:
        best = (scores + prior(family, _squat_prior(aspect), np.zeros(3))).argmax(axis=1)

    boxes = family[rows, best]
    normals = np.column_stack([-np.sin(boxes[:, 4]), np.cos(boxes[:, 4])])
    reach = np.linalg.norm(normals * patches.label, axis=1) / np.sqrt(2)
    probed = measure(patches, _probes(boxes, normals * reach[:, None])) @ GENERIC_WEIGHTS
    by_length, by_width, by_shift = _by_probe(probed)
    return Survey(
        float(clarity),
        aspect,
        float(np.mean(boxes[:, 2:4].prod(axis=1) / patches.label.prod(axis=1))),
        _overhang(boxes, patches.scale, by_length, by_width),
        _noise_likelihood(boxes[:, 3] / reach, by_shift),
    )


def first_model(own: Survey, everyone: Sequence[Survey]) -> ClassModel:
    """What the surveys settle. A set is labelled in one style, so its clear classes all vote."""
    voters = [other for other in everyone if other.clarity > _UNCLEAR or other is own]
    evidence, precision = np.sum([voter.overhang for voter in voters], axis=0)
    overall = evidence / (precision + _SLOPE_PRECISION)
    alone = (own.overhang[0] + overall * _SLOPE_PRECISION) / (own.overhang[1] + _SLOPE_PRECISION)
    noise = _NOISES[np.sum([voter.noise_likelihood for voter in voters], axis=0).argmax()]
    cornered = own.aspect < _SQUAT and not own.angle_free  # its prior already holds it back
    model = ClassModel(
        # Both must hold: the set's labels hug their objects, and this class's have round corners.
        roundness=np.interp(min(overall, alone), [0.08, 0.22, 0.5], [1, 1.27, 1.42]),
        noise=np.clip(1.6 * noise, 0.008, 0.03),
        caution=np.interp(own.clarity, [_CHANCE, _UNCLEAR, _CLEAR], [6, 2 if cornered else 5, 0]),
    )
    return model._replace(aspect_prior=_squat_prior(own.aspect)) if own.aspect < _SQUAT else model


def softmax(scores: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k"]:
    """On the host, with a floor that keeps clear of slow denormal numbers."""
    odds = np.exp(np.maximum(scores - scores.max(axis=-1, keepdims=True), -30))
    return odds / odds.sum(axis=-1, keepdims=True)


def _squat_prior(aspect: float) -> Float[np.ndarray, " aspects"]:
    """Keeps a box from shrinking to a long part of a squat object, such as an aircraft's body."""
    return -6 * np.maximum(LOG_ASPECTS - np.log(aspect, dtype=np.float32), 0)


def _probes(boxes: Boxes, sideways: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n k 5"]:
    probes = np.repeat(boxes[:, None], len(TURNS), axis=1)
    longer, wider, moved = _by_probe(probes)
    longer[..., 2] *= np.exp(_LENGTHS)
    wider[..., 3] *= np.exp(_WIDTHS)
    moved[..., :2] += sideways[:, None] * _SHIFTS[:, None]
    for resized in (longer, wider):  # upright boxes would otherwise all round to the same pixels
        resized[..., :2] += np.random.default_rng(0).uniform(-0.5, 0.5, resized[..., :2].shape)
    return probes


def _by_probe(values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(_LENGTHS), len(_WIDTHS)]), axis=1)


def _overhang(
    boxes: Boxes, scales: Float[np.ndarray, " n"], by_length: Scores, by_width: Scores
) -> Float[np.ndarray, " 2"]:
    """How much further objects reach than their boxes do, the more they are tilted.

    If labels hug rounded objects, a box that fits inside its label is too small, but only when
    tilted. The slope is blind to a margin that all labels share, or that goes with their size.
    """
    longer = softmax(1.5 * by_length - ((_LENGTHS - 0.02) / 0.15) ** 2 / 2) @ _LENGTHS
    wider = softmax(1.5 * by_width - (_WIDTHS / 0.25) ** 2 / 2) @ _WIDTHS
    growth = longer + 0.3 * wider
    # Tilt is measured by how much further a rectangle would reach than an ellipse.
    sides = boxes[:, 2:4] * np.sort(np.abs([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])]).T)[:, ::-1]
    tilt = np.log(sides.sum(axis=1) / np.linalg.norm(sides, axis=1))
    sizes = np.column_stack([np.ones(len(boxes)), np.log(boxes[:, 2] * scales)])
    tilt = tilt - sizes @ np.linalg.lstsq(sizes, tilt)[0]
    variance = (len(boxes) * growth.var() + FEW * 0.08**2) / (len(boxes) + FEW)
    return np.array([tilt @ growth, tilt @ tilt]) / variance


def _noise_likelihood(
    widths: Float[np.ndarray, " n"], by_shift: Scores
) -> Float[np.ndarray, " noises"]:
    """From how far objects lie to one side of their labels, beyond what shadows would explain."""
    variance = _NOISES[:, None] ** 2 + (0.06 * widths) ** 2
    expected = softmax(-(_SHIFTS**2) / (2 * variance[..., None]))
    return np.log((expected * softmax(6 * by_shift)).sum(axis=2) + 0.1 / len(_SHIFTS)).sum(axis=1)


def fit_models(sample: Mapping[int, Patch], steering: Steering) -> dict[int, ClassModel]:
    """`sample` holds some patches of each class, stacked."""
    sample = {label: _whole(patches) for label, patches in sample.items()}
    surveys = [survey(patches, _measure) for patches in sample.values()]
    return {
        label: _decide(_self_train(patches, first_model(own, surveys)), label, steering)
        for (label, patches), own in zip(sample.items(), surveys, strict=True)
    }


def _decide(model: ClassModel, label: int, steering: Steering) -> ClassModel:
    if label in steering.horizontal:
        return model._replace(caution=np.inf, decision=Verdict.TOLD_TO_STAY.value)
    if label in steering.turn:
        return model._replace(caution=0.0, decision=Verdict.TOLD_TO_TURN.value)
    return model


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
