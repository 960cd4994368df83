"""A label's mask as a cue: its own, which is taken at its word, or a segmenter's, which may err.

A mask favours the angles at which it packs tightly, and boxes of its own proportions. It also draws
a box towards its own extent, as far as it is trusted over the label.
"""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float, Shaped

from bghr_jax.data.records import Objects
from bghr_jax.geometry import hbox_iou, quad_to_hbox
from bghr_jax.geometry.boxes import Array, namespace
from bghr_jax.refining.class_model import ClassModel, Verdict

if TYPE_CHECKING:
    from bghr_jax.refining.crops import Patch

POINTS = 24
Mask = tuple[Float[np.ndarray, "k 2"], float]  # an outline, and its score: 1 for a label's own
NO_MASK: Mask = np.zeros((2, 2)), 0.0

_DIRECTIONS = np.exp(2j * np.pi * np.arange(POINTS) / POINTS).view(float).reshape(-1, 2)
_LEAST_FIT = 0.3  # the IoU of its hull with its label, under which a mask is of something else
_PACKING, _OWN_PACKING = 10.0, 200.0  # log odds for each unit of a rectangle's log area
_PROPORTION, _TOLERANCE = 0.7, 0.2  # log odds for a log aspect ratio that is off by so much
_REACH = 0.3  # the log ratio of a mask's side to a box's, at which its pull is halved


def masks_of(objects: Objects) -> Shaped[np.ndarray, " n"]:
    """Each label's `Mask`, or None. Those with `scores` are a model's."""
    scores = np.full(len(objects), np.nan) if objects.scores is None else objects.scores
    masks = np.full(len(objects), None)
    for row, polygon in enumerate(objects.polygons):
        if (
            polygon is not None
            and hbox_iou(quad_to_hbox(polygon), objects.hboxes[row]) > _LEAST_FIT
        ):
            masks[row] = polygon, 1.0 if np.isnan(scores[row]) else min(scores[row], 0.99)
    return masks


def extreme_points(points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "points 2"]:
    """A convex outline of a fixed size: the furthest points in directions that are evenly spaced
    once the shape is squeezed round, so that long sides get their share."""
    spreads, axes = np.linalg.eigh(np.cov(points.T, bias=True) + 0.01 * np.eye(2))
    return points[(points @ (axes / np.sqrt(spreads)) @ _DIRECTIONS.T).argmax(axis=0)]


def rectangles(
    angles: Float[Array, "*n k"], outline: Float[Array, "*n points 2"]
) -> Float[Array, "*n k 5"]:
    """The box round the outline at each angle."""
    xp = namespace(angles, outline)
    cos, sin = xp.cos(angles), xp.sin(angles)
    x, y = outline[..., None, :, 0], outline[..., None, :, 1]
    along, across = x * cos[..., None] + y * sin[..., None], y * cos[..., None] - x * sin[..., None]
    ends = [(one.min(axis=-1), one.max(axis=-1)) for one in (along, across)]
    u, v = ((low + high) / 2 for low, high in ends)
    w, h = (xp.maximum(high - low, 0.1) for low, high in ends)
    return xp.stack([u * cos - v * sin, u * sin + v * cos, w, h, angles], axis=-1)


def mask_odds(boxes: Float[Array, "*n k 5"], patch: "Patch") -> Float[Array, "*n k"] | float:
    """The log odds that the mask adds to each box, up to a constant."""
    xp, score = namespace(boxes), patch.mask_score[..., None]
    if not patch.mask.size:
        return 0.0
    logs = xp.log(rectangles(boxes[..., 4], patch.mask)[..., 2:4])
    off = logs[..., 0] - logs[..., 1] - xp.log(boxes[..., 2] / boxes[..., 3])
    area = logs.sum(axis=-1)
    cost = _PACKING * area + _PROPORTION * xp.log1p((off / _TOLERANCE) ** 2)
    weight = xp.clip((score - 0.5) / 0.35, 0, 1) * (1 - 0.7 * patch.cut.max(axis=-1, keepdims=True))
    return -xp.where(score == 1, _OWN_PACKING * area, weight * cost)


def drawn_to_mask(
    boxes: Float[Array, "*n 5"], patch: "Patch", pull: Float[Array, ""], padding: Float[Array, ""]
) -> Float[Array, "*n 5"]:
    """One label's boxes, moved towards its mask's at the same angles: all the way for its own
    mask, and by the class's `pull` for a segmenter's."""
    if not patch.mask.size:
        return boxes
    xp, own = namespace(boxes), patch.mask_score == 1
    target = rectangles(boxes[..., 4].ravel(), patch.mask).reshape(boxes.shape)
    padding = xp.maximum(padding, -target[..., 2:4].min(axis=-1, keepdims=True) / 2)
    target += xp.where(own, 0, padding) * np.array([0, 0, 1, 1, 0], np.float32)
    off = abs(xp.log(target[..., 2:4] / boxes[..., 2:4])).max(axis=-1, keepdims=True)
    pull *= (patch.mask_score > 0) * (1 - patch.cut.max()) / (1 + (off / _REACH) ** 4)
    return boxes + xp.where(own, 1, pull) * (target - boxes)


def turns_to_own_mask(
    box: Float[Array, " 5"], patch: "Patch", model: ClassModel
) -> Bool[Array, ""]:
    """A label's own mask outranks what its class has shown, but not the user. A disc's box is no
    smaller for being turned, and stays level."""
    level = patch.mask.max(axis=0) - patch.mask.min(axis=0)
    return (box[2] * box[3] < 0.96 * level.prod()) & (model.decision != Verdict.TOLD_TO_STAY)


def class_pull(patches: "Patch", roundness: float) -> float:
    """How far a segmenter's masks are trusted over a class's labels for the extent of a box.

    A hull pins its box already. A label that hugs its object does not, and masks that are as large
    as such labels show the outline that the labeller saw.
    """
    rows = (patches.mask_score > 0) & (patches.mask_score < 1)
    if not rows.any():
        return 0.0
    share = np.median(np.sqrt((np.ptp(patches.mask[rows], axis=1) / patches.label[rows]).prod(1)))
    return np.interp(roundness, [1.02, 1.1], [0, 1]) * np.interp(share, [0.93, 0.98], [0.2, 0.8])
