"""Upgrades horizontal labels to rotated boxes, reading only the labels and the pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.records import Sample
from bghr_jax.swarm.patches import cut_patch, to_image
from bghr_jax.swarm.refine import refine_patch

_refine = jax.jit(refine_patch)


class Refined(NamedTuple):
    """One rotated box for each of an image's labels, in their order."""

    boxes: Float[np.ndarray, "n 5"]
    confidence: Float[np.ndarray, " n"]  # the IoU to expect; 0 for a label that was passed through


def refine_samples(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Sequence[Float[np.ndarray, "n 6"]] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> list[Refined]:
    """`on_progress` is called with the number of images finished since its last call."""
    results = []
    for index, sample in enumerate(samples):
        hboxes = sample.objects.hboxes.astype(float)
        boxes, confidence = geometry.hbox_to_box(hboxes), np.zeros(len(hboxes))
        seen = np.minimum(hboxes[:, 2:], sample.size) - np.maximum(hboxes[:, :2], 0)
        with open_image(sample.image, scaling) as raster:
            for row in np.flatnonzero((seen > 0).all(axis=1) & ~sample.objects.ignore):
                hint = np.zeros(3)
                if hints is not None and hints[index][row, 5] > 0:
                    _, _, w, h, angle, weight = hints[index][row]
                    hint = np.array([np.log(w / h), angle, weight])
                box, confidence[row] = _refine(
                    cut_patch(raster.read, raster.size, hboxes[row], hint)
                )
                boxes[row] = to_image(np.asarray(box)[None], hboxes[row : row + 1])[0]
        results.append(Refined(geometry.canonical(boxes), confidence))
        if on_progress:
            on_progress(1)
    return results
