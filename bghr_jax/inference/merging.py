"""One image's detections from those of its tiles."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.config import Config
from bghr_jax.data.records import Detections
from bghr_jax.data.tiles import Tile, least_sides
from bghr_jax.geometry import rotated_nms
from bghr_jax.inference.seams import mend

_SEAM_MARGIN = 0.4  # of the overlap; just under half, so that neighbouring tiles' shares overlap


def merge(
    parts: Sequence[tuple[Tile, Detections]], image_size: tuple[int, int], config: Config
) -> Detections:
    """`parts` are in their tiles' own pixels."""
    margin = _SEAM_MARGIN * config.tiling.overlap if config.tiling.mind_seams else -np.inf
    placed = []
    shortest = least_sides([tile for tile, _ in parts], config.tiling)
    for (tile, found), least in zip(parts, shortest, strict=True):
        large = found.boxes[:, 2] >= least * tile.scale
        own = found.take(large & _clear_of_seams(found.boxes[:, :2], tile, image_size, margin))
        placed.append(own._replace(boxes=tile.boxes_to_image(own.boxes)))
    found = Detections(*map(np.concatenate, zip(*placed, strict=True)))
    if len(parts) > 1:
        if config.tiling.mind_seams:
            windows = np.array([tile.window for tile, _ in parts], float)
            owners = np.arange(len(parts)).repeat([len(own.scores) for own in placed])
            found = mend(found, owners, windows, image_size)
        found = found.take(
            rotated_nms(found.boxes, found.scores, config.detect.nms_iou, found.labels)
        )
    return found.take(np.argsort(-found.scores, kind="stable"))


def _clear_of_seams(
    centres: Float[np.ndarray, "n 2"], tile: Tile, image_size: tuple[int, int], margin: float
) -> Bool[np.ndarray, " n"]:
    """Whatever is centred near a seam, the next tile sees too, with more of its surroundings."""
    low = np.where(np.greater(tile.window[:2], 0), margin, -np.inf)
    high = np.where(np.less(tile.window[2:], image_size), np.subtract(tile.size, margin), np.inf)
    return np.all((centres >= low) & (centres <= high), axis=-1)
