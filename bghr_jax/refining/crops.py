"""Each label's surroundings at one small size, so that compiled shapes and memory are fixed."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from bghr_jax.geometry.boxes import Array
from bghr_jax.refining.masks import Mask, extreme_points

SIDE = 96  # of a patch, in pixels
CONTEXT = 1.35  # a patch's side over its label's longer side
NEIGHBOURS = 4
BLUR = 0.7  # in the pixels of the patch or of the image, whichever are larger

Reader = Callable[..., UInt8[np.ndarray, "h w 3"]]


class Patch(NamedTuple):
    """A square centred on a label. Lengths are in its own pixels, and positions from its centre."""

    pixels: UInt8[Array, "*n side side 3"]
    scale: Float[Array, "*n"]  # image pixels to one of these
    label: Float[Array, "*n 2"]  # width and height
    image: Float[Array, "*n 4"]  # the whole image, as an hbox
    cut: Float[Array, "*n 4"]  # 1 for each side of the label that lies on the image's border
    hint: Float[Array, "*n 3"]  # a detector's log aspect ratio, angle and weight
    neighbours: Float[Array, "*n k 3"]  # the places of labels like this one, and how alike they are
    mask: Float[Array, "*n points 2"]  # its convex outline; no points if the set has no masks
    mask_score: Float[Array, "*n"]  # 0 for none, 1 for the label's own, or else a segmenter's


def _scale(hboxes: Float[np.ndarray, "*n 4"]) -> Float[np.ndarray, "*n"]:
    """Image pixels to a patch pixel."""
    return (hboxes[..., 2:] - hboxes[..., :2]).max(axis=-1) * CONTEXT / SIDE


def cut_sides(
    hboxes: Float[np.ndarray, "*n 4"], image_size: tuple[int, int]
) -> Bool[np.ndarray, "*n 4"]:
    """The sides that may have been clipped to the image; one that runs on past it was not."""
    return abs(hboxes - (0, 0, *image_size)) < 1.5


def cut_patch(
    read: Reader,
    image_size: tuple[int, int],
    hbox: Float[np.ndarray, " 4"],
    hint: Float[np.ndarray, " 6"] | None = None,
    others: Float[np.ndarray, "n 4"] | None = None,
    mask: Mask | None = None,
) -> Patch:
    """The patch of a label that overlaps its image; `read(window, size)` supplies the pixels.

    `others` are the image's labels of the same class; this one may be among them.
    """
    scale, centre = _scale(hbox), (hbox[:2] + hbox[2:]) / 2
    corner, shrink = centre - scale * SIDE / 2, max(int(scale), 1)  # whole factors are quick
    low = np.maximum(np.floor(corner) - 2, 0)
    high = np.minimum(low + shrink * np.ceil((scale * SIDE + 5) / shrink), image_size)
    size = np.ceil((high - low) / shrink)
    pixels = read(tuple(map(int, (*low, *high))), tuple(map(int, size)))
    pixels = cv2.GaussianBlur(pixels, (0, 0), BLUR * max(float(scale / shrink), 1))

    zoom = size / (high - low)
    matrix = np.column_stack([np.diag(scale * zoom), (corner + scale / 2 - low) * zoom - 0.5])
    flags = (cv2.INTER_CUBIC if scale < 1 else cv2.INTER_LINEAR) | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(pixels, matrix, (SIDE, SIDE), None, flags, cv2.BORDER_REPLICATE)
    image = np.concatenate([-centre, image_size - centre])
    label = (hbox[2:] - hbox[:2]) / scale
    neighbours = _neighbours(hbox, hbox[None] if others is None else others) / (scale, scale, 1)
    cut = cut_sides(hbox, image_size)
    outline = (extreme_points(mask[0]) - centre) / scale if mask else np.zeros((0, 2))
    cues = _shape_of(hint), neighbours, outline, mask[1] if mask else 0.0
    return Patch(pixels, scale, label, image / scale, cut, *cues)


def _neighbours(
    hbox: Float[np.ndarray, " 4"], others: Float[np.ndarray, "n 4"]
) -> Float[np.ndarray, "k 3"]:
    """Of the labels that overlap this one. One in the same place is the same object again."""
    others = others[(others[:, 0] < hbox[2]) & (others[:, 2] > hbox[0])]
    size, moves = hbox[2:] - hbox[:2], others - hbox
    offsets, growth = (moves[:, :2] + moves[:, 2:]) / 2, (moves[:, 2:] - moves[:, :2]) / size
    distance = abs(offsets / size).max(axis=1)
    likeness = np.exp(-(growth**2).sum(axis=1) / 0.2**2) * (distance > 0.03)
    rows = np.argsort(likeness * (distance - 1))[:NEIGHBOURS]
    found = np.zeros((NEIGHBOURS, 3))
    found[: len(rows)] = np.column_stack([offsets[rows], likeness[rows]])
    return found


def _shape_of(hint: Float[np.ndarray, " 6"] | None) -> Float[np.ndarray, " 3"]:
    if hint is None or not np.isfinite(hint).all() or hint[[2, 3, 5]].min() <= 0:
        return np.zeros(3)
    return np.array([np.log(hint[2] / hint[3]), hint[4], hint[5]])


def to_patch(
    boxes: Float[np.ndarray, "*n 5"], hboxes: Float[np.ndarray, "*n 4"]
) -> Float[np.ndarray, "*n 5"]:
    """Undoes `to_image`."""
    scale, centre = _scale(hboxes)[..., None], (hboxes[..., :2] + hboxes[..., 2:]) / 2
    parts = [(boxes[..., :2] - centre) / scale, boxes[..., 2:4] / scale, boxes[..., 4:]]
    return np.concatenate(parts, axis=-1)


def to_image(
    boxes: Float[np.ndarray, "n 5"], hboxes: Float[np.ndarray, "n 4"]
) -> Float[np.ndarray, "n 5"]:
    """Boxes found in the labels' patches, in the image's pixels."""
    scale, centre = _scale(hboxes)[:, None], (hboxes[:, :2] + hboxes[:, 2:]) / 2
    return np.hstack([centre + boxes[:, :2] * scale, boxes[:, 2:4] * scale, boxes[:, 4:]])
