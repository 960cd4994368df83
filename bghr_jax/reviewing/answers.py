"""The search's other good answers for a box, found when the page asks for them."""

from typing import Any

import numpy as np
from jaxtyping import Float

from bghr_jax import refining
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.output.progress import recipe
from bghr_jax.data.records import Objects, Sample
from bghr_jax.geometry.overlap import host_iou
from bghr_jax.refining.class_model import ClassModel
from bghr_jax.reviewing.session import Session

_COUNT = 4
_SAME_IOU = 0.88


def other_answers(session: Session, box: int) -> Float[np.ndarray, "n 5"]:
    """Best first, and none that is much like the proposal.

    The search is given the box's close-up for an image, so that a large one is not decoded again.
    """
    proposals, window = session.proposals, session.pixels.window_of(box)
    owner, corner = int(proposals.owners[box]), np.array(window[:2])
    rows, pixels = proposals.rows(owner), session.pixels.read(owner, window)
    labels, hboxes = proposals.labels[rows], proposals.hboxes[rows] - np.tile(corner, 2)
    quads, ignore = np.full((len(labels), 4, 2), np.nan), proposals.confidence[rows] == 0
    objects = Objects(labels, hboxes, quads, np.zeros_like(ignore), ignore)
    image: Any = pixels
    sample = Sample("", image, (pixels.shape[1], pixels.shape[0]), objects)

    code, models, _ = proposals.search
    arrays = models.get(int(proposals.labels[box])) if code == recipe() else None
    model = ClassModel(*arrays) if arrays else None
    found = refining.alternatives(sample, int(box - rows.start), PixelScaling(), model, _COUNT + 1)
    boxes = found.boxes + np.pad(corner, (0, 3))
    return boxes[host_iou(boxes, proposals.boxes[[box]]) < _SAME_IOU][:_COUNT]
