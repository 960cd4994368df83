"""A label's other good answers, for a person to choose among."""

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.overlap import host_iou
from bghr_jax.refining.search import Fit

_ALIKE = 0.75  # the IoU at which two answers count as one


def distinct_boxes(
    fit: Fit, count: int
) -> tuple[Float[np.ndarray, "n 5"], Float[np.ndarray, " n"]]:
    """The search's answer, then the likeliest boxes of its grid that are unlike those before them,
    and the confidence of each."""
    boxes = np.vstack([fit.box, fit.grid[np.argsort(-fit.chances)]])
    kept = [0]
    for row, overlaps in enumerate(host_iou(boxes[:, None], boxes)):
        if len(kept) < count and overlaps[kept].max() < _ALIKE:
            kept.append(row)
    agreement = host_iou(boxes[kept, None], fit.grid) @ fit.chances
    share = np.minimum(agreement / max(agreement[0], 1e-6), 1)
    return boxes[kept], np.maximum(fit.confidence * share, 0.01)
