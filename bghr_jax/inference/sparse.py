"""NMS and box voting on a CPU, where finding the boxes that touch beats measuring every pair."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float

from bghr_jax.config import Config, DetectConfig
from bghr_jax.data.records import Detections
from bghr_jax.geometry.nms import pairs_above, rotated_nms
from bghr_jax.inference.candidates import LEAST_IOU, VOTERS, Found, voted
from bghr_jax.inference.tile_detector import TileDetector

_BLOCK = 128  # boxes voted on at once, so that one program serves every tile


def suppress(detector: TileDetector, found: Detections, call: Callable[..., Found]) -> Detections:
    """What `TileDetector.suppress` gives for one tile, less the padding."""
    settings = detector.config.detect
    found = found.take((found.scores > 0) & np.isfinite(found.boxes).all(-1))
    found = found.take(np.argsort(-found.scores, kind="stable"))
    keep = rotated_nms(found.boxes, found.scores, settings.nms_iou, found.labels)
    kept = found.take(np.flatnonzero(keep)[: settings.most_boxes])
    if not (count := len(kept.scores)):
        return kept
    voters, scores = _voters(kept, found.take(np.full(len(keep), settings.refine != "none")))
    config = Config(method=detector.config.method, detect=DetectConfig(refine=settings.refine))
    finish = functools.partial(call, _finish, TileDetector(config, detector.classes))
    blocks = np.arange(count + -count % _BLOCK).reshape(-1, _BLOCK) % count
    parts = [finish(Found._make(kept.take(rows)), voters[rows], scores[rows]) for rows in blocks]
    return kept._replace(boxes=np.concatenate([part.boxes for part in parts])[:count])


def _voters(
    kept: Detections, found: Detections
) -> tuple[Float[np.ndarray, "n voters 5"], Float[np.ndarray, "n voters"]]:
    """The boxes and scores of each kept box's first near candidates, padded with scores of 0."""
    pairs = pairs_above(kept.boxes, found.boxes, (kept.labels, found.labels), LEAST_IOU)
    i, j = pairs[:, np.lexsort(pairs[::-1])]
    rank = np.arange(len(i)) - np.searchsorted(i, i)
    i, j, rank = (column[rank < VOTERS] for column in (i, j, rank))
    voters, scores = kept.boxes[:, None].repeat(VOTERS, 1), np.zeros((len(kept.boxes), VOTERS), "f")
    voters[i, rank], scores[i, rank] = found.boxes[j], found.scores[j]
    return voters, scores


@functools.partial(jax.jit, static_argnums=0)
def _finish(
    detector: TileDetector,
    kept: Found,
    voters: Float[Array, "n voters 5"],
    scores: Float[Array, "n voters"],
) -> Found:
    if (how := detector.config.detect.refine) != "none":
        kept = kept._replace(boxes=voted(kept.boxes, voters, scores, how))
    return detector.finished(kept)
