"""One image's detections from those of its tiles."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.config import Config
from bghr_jax.data.records import Detections
from bghr_jax.data.tiles import Tile
from bghr_jax.geometry import rotated_nms

_SEAM_MARGIN = 0.4  # of the overlap; just under half, so that neighbouring tiles' shares overlap


def merge(
    parts: Sequence[tuple[Tile, Detections]], image_size: tuple[int, int], config: Config
) -> Detections:
    """`parts` are in their tiles' own pixels."""
    margin = _SEAM_MARGIN * config.tiling.overlap if config.tiling.mind_seams else -np.inf
    placed = []
    for tile, (boxes, scores, labels) in parts:
        own = _clear_of_seams(boxes[:, :2], tile, image_size, margin)
        placed.append((tile.boxes_to_image(boxes[own]), scores[own], labels[own]))
    boxes, scores, labels = map(np.concatenate, zip(*placed, strict=True))
    order = np.argsort(-scores, kind="stable")
    if len(parts) > 1:
        order = order[
            rotated_nms(boxes[order], scores[order], config.detect.nms_iou, labels[order])
        ]
    return Detections(boxes[order], scores[order], labels[order])


def _clear_of_seams(
    centres: Float[np.ndarray, "n 2"], tile: Tile, image_size: tuple[int, int], margin: float
) -> Bool[np.ndarray, " n"]:
    """A box centred near a seam may be a piece of an object, which the next tile sees whole."""
    low = np.where(np.greater(tile.window[:2], 0), margin, -np.inf)
    high = np.where(np.less(tile.window[2:], image_size), np.subtract(tile.size, margin), np.inf)
    return ((centres >= low) & (centres <= high)).all(-1)
