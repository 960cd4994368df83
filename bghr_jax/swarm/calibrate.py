"""Learns each class's `ClassModel` from a sample of its horizontal labels and their pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.overlap import Frame, corners_in, iou_from, signed_shared_area
from bghr_jax.swarm.family import box_at
from bghr_jax.swarm.patches import Patch
from bghr_jax.swarm.refine import LOG_ASPECTS, TURNS, UPRIGHT_BONUS, ClassModel, prior

# The cues of as many boxes in each patch as there are `TURNS`.
Measure = Callable[[Patch, Float[np.ndarray, "n turns 5"]], Float[np.ndarray, "n turns cues"]]

_GENERIC = ClassModel()
_STRETCHES = np.linspace(-0.25, 0.35, len(TURNS) // 2)  # of a box's length, as a log
_SHIFTS = np.linspace(-0.12, 0.12, len(TURNS) - len(_STRETCHES))  # across it, in label sizes
_NOISES = np.linspace(0.003, 0.03, 10)
_UNCLEAR, _CLEAR = 4.5, 7.0  # see `Survey.clarity`
_SQUAT = 1.7  # an aspect ratio
_SLOPE_PRECISION = 0.12**-2  # of the prior belief about `_overhang`'s slope
_FEW = 10  # labels; what a class shows counts for half at this number


class Survey(NamedTuple):
    """A first look at a class, through the generic model."""

    clarity: float  # how far a box leads its mirror twin, in the class's clearest fifth
    aspect: float
    fill: float  # the share of a label that its best box covers
    overhang: Float[np.ndarray, " 2"]  # a slope times its precision, and the precision
    noise_likelihood: Float[np.ndarray, " noises"]

    @property
    def angle_free(self) -> bool:
        """Whether the objects are round: neither long nor with corners that show an angle."""
        return self.aspect < _SQUAT and self.clarity < _CLEAR and self.fill > 0.7


def survey(patches: Patch, measure: Measure) -> Survey:
    patches = _whole(patches)
    boxes = box_at(TURNS, patches.label[:, None], 1.0)
    scores = measure(patches, boxes) @ _GENERIC.weights
    rows, best = np.arange(len(boxes)), scores.argmax(axis=1)
    clarity = np.percentile(scores[rows, best] - scores[rows, -1 - best], 80)
    log_aspects = (_softmax(scores) * np.log(boxes[..., 2] / boxes[..., 3])).sum(axis=1)

    aspect = float(np.exp(np.median(log_aspects)))
    if aspect < _SQUAT:
        best = (scores + prior(boxes, _squat_prior(aspect), np.zeros(3))).argmax(axis=1)
    boxes = boxes[rows, best]
    normals = np.column_stack([-np.sin(boxes[:, 4]), np.cos(boxes[:, 4])])
    reach = np.linalg.norm(normals * patches.label, axis=1) / np.sqrt(2)
    probes = np.repeat(boxes[:, None], len(TURNS), axis=1)
    stretched, shifted = np.split(probes, [len(_STRETCHES)], axis=1)
    stretched[..., 2] *= np.exp(_STRETCHES)
    # Upright boxes would otherwise all round to the same pixels.
    stretched[..., :2] += np.random.default_rng(0).uniform(-0.5, 0.5, stretched[..., :2].shape)
    shifted[..., :2] += (normals * reach[:, None])[:, None] * _SHIFTS[:, None]
    scores = measure(patches, probes) @ _GENERIC.weights
    by_stretch, by_shift = np.split(scores, [len(_STRETCHES)], axis=1)
    return Survey(
        float(clarity),
        aspect,
        float(np.mean(boxes[:, 2:4].prod(axis=1) / patches.label.prod(axis=1))),
        _overhang(boxes, by_stretch),
        _noise_likelihood(boxes[:, 3] / reach, by_shift),
    )


def _overhang(
    boxes: Float[np.ndarray, "n 5"], scores: Float[np.ndarray, "n stretches"]
) -> Float[np.ndarray, " 2"]:
    """How much further objects reach than their boxes do, the more they are tilted.

    If labels hug rounded objects, a box that fits inside its label is too short, but only when
    tilted. The slope is blind to a margin that all the class's labels share.
    """
    stretch = _softmax(1.5 * scores - ((_STRETCHES - 0.02) / 0.15) ** 2 / 2) @ _STRETCHES
    sides = boxes[:, 2:4] * np.sort(np.abs([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])]).T)[:, ::-1]
    tilt = np.log(
        sides.sum(axis=1) / np.linalg.norm(sides, axis=1)
    )  # a rectangle's over an ellipse's
    tilt -= tilt.mean()
    variance = (len(boxes) * stretch.var() + _FEW * 0.06**2) / (len(boxes) + _FEW)
    return np.array([tilt @ stretch, tilt @ tilt]) / variance


def _noise_likelihood(
    widths: Float[np.ndarray, " n"], scores: Float[np.ndarray, "n shifts"]
) -> Float[np.ndarray, " noises"]:
    """From how far objects lie to one side of their labels, beyond what shadows and so on explain."""
    variance = _NOISES[:, None] ** 2 + (0.06 * widths) ** 2
    shifts = _softmax(-(_SHIFTS**2) / (2 * variance[..., None]))
    return np.log((shifts * _softmax(6 * scores)).sum(axis=2) + 0.1 / len(_SHIFTS)).sum(axis=1)


def first_model(own: Survey, everyone: Sequence[Survey]) -> ClassModel:
    """What the surveys settle. A set is labelled in one style, so the clear classes speak for all."""
    voters = [other for other in everyone if other.clarity > _UNCLEAR or other is own]
    evidence, precision = np.sum([voter.overhang for voter in voters], axis=0)
    overall = evidence / (precision + _SLOPE_PRECISION)
    alone = (own.overhang[0] + overall * _SLOPE_PRECISION) / (own.overhang[1] + _SLOPE_PRECISION)
    noise = _NOISES[np.sum([voter.noise_likelihood for voter in voters], axis=0).argmax()]
    squat = own.aspect < _SQUAT
    return ClassModel(
        aspect_prior=_squat_prior(own.aspect) if squat else _GENERIC.aspect_prior,
        # Both must hold: the set's labels hug their objects, and this class's have round corners.
        roundness=np.interp(min(overall, alone), [0.05, 0.16], [1, 1.32]),
        noise=np.clip(1.6 * noise, 0.008, 0.03),
        caution=np.interp(
            own.clarity, [_UNCLEAR, _CLEAR], [2 if squat and not own.angle_free else 5, 0]
        ),
    )


def _squat_prior(aspect: float) -> Float[np.ndarray, " aspects"]:
    """Keeps a box from shrinking to a long part of a squat object, such as an aircraft's body."""
    return np.float32(-6) * np.maximum(LOG_ASPECTS - np.float32(np.log(aspect)), 0)


def self_train(patches: Patch, measure: Measure, model: ClassModel) -> ClassModel:
    """Fits the aspect prior and the cue weights to the boxes that they themselves pick."""
    patches = _whole(patches)
    boxes = box_at(TURNS, patches.label[:, None], np.float32(model.roundness))
    cues = measure(patches, boxes)
    for _ in range(2):
        model = model._replace(
            aspect_prior=_fit_aspects(patches, boxes, cues @ model.weights, model)
        )
        offsets = _prior(patches, boxes, model)
        picks = boxes[np.arange(len(boxes)), (cues @ model.weights + offsets).argmax(axis=1)]
        targets = _softmax(_iou(Frame.of(boxes), Frame.of(picks[:, None])) / 0.025)
        model = model._replace(weights=_fit_weights(cues, offsets, targets))
    return model


def _fit_aspects(patches, boxes, scores, model):
    """One step of iterative scaling: odds rise for the aspects that the images favour."""
    log_aspects = np.minimum(np.log(boxes[..., 2] / boxes[..., 3]), LOG_ASPECTS[-1])
    bins = np.rint(log_aspects / LOG_ASPECTS[1]).astype(int).ravel()
    blur = _softmax(-(((LOG_ASPECTS[:, None] - LOG_ASPECTS) / 0.15) ** 2) / 2)
    offsets, floor = _prior(patches, boxes, model), (0.05 * len(boxes) + _FEW) / len(LOG_ASPECTS)
    seen, expected = (
        np.bincount(bins, _softmax(odds).ravel(), len(LOG_ASPECTS)) @ blur + floor
        for odds in (scores + offsets, offsets)
    )
    return model.aspect_prior + np.log(seen / expected)


def _fit_weights(cues, offsets, targets):
    """Softmax regression by damped Newton steps, held near the generic weights."""
    weights, ridge = _GENERIC.weights, 0.01 * len(cues) + 0.1 * _FEW
    for _ in range(3):
        chances = _softmax(cues @ weights + offsets)[..., None]
        centred = cues - chances.mT @ cues
        gradient = (targets[:, None] @ centred).sum(axis=(0, 1)) - ridge * (
            weights - _GENERIC.weights
        )
        spread = (centred * np.sqrt(chances)).reshape(-1, len(weights))
        hessian = spread.T @ spread + ridge * np.eye(len(weights), dtype=np.float32)
        weights = weights + 0.8 * np.linalg.solve(hessian, gradient)
    return weights


def _whole(patches: Patch) -> Patch:
    """Leaves out the objects that the image's border may have cut, unless that is all of them."""
    cut = patches.cut.any(axis=1)
    return Patch(*(column[cut == cut.all()] for column in patches))


def _prior(
    patches: Patch, boxes: Float[np.ndarray, "n turns 5"], model: ClassModel
) -> Float[np.ndarray, "n turns"]:
    odds = prior(boxes, model.aspect_prior, patches.hint[:, None]) + UPRIGHT_BONUS * (TURNS == 0)
    return odds.astype(np.float32)


def _iou(a: Frame, b: Frame) -> Float[np.ndarray, "n turns"]:
    """On the host, where a new shape costs no compiling."""
    return iou_from(signed_shared_area(corners_in(a, b), a.half_w, a.half_h), a.area, b.area)


def _softmax(scores: Float[np.ndarray, "*n k"]) -> Float[np.ndarray, "*n k"]:
    odds = np.exp(
        np.maximum(scores - scores.max(axis=-1, keepdims=True), -30)
    )  # denormals are slow
    return odds / odds.sum(axis=-1, keepdims=True)
