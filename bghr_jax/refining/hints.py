"""What a detector has to say about horizontal labels."""

import contextlib
from collections.abc import Callable, Generator, Sequence

import numpy as np
from jaxtyping import Float, Int

from bghr_jax.data.formats.shapes import class_numbers
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.records import Detections, Sample
from bghr_jax.geometry import box_to_hbox, hbox_iou
from bghr_jax.inference import image_files
from bghr_jax.inference.detector import Detector

_LEAST_IOU = 0.5
_LABELS_AT_ONCE = 256


def detector_hints(
    detector: Detector,
    samples: Sequence[Sample],
    classes: Sequence[str],
    on_progress: Callable[[float], object] = lambda images: None,
    destination: Destination | None = None,
) -> list[Float[np.ndarray, "n 6"]]:
    """For each horizontal label, the detection that fits it best and a weight from 0 to 1.

    A `destination` keeps the detections, so that a repeated command need not find them again.
    """
    own = class_numbers(classes, detector.classes)
    with contextlib.closing(
        _detect(detector.for_hints(), samples, on_progress, destination)
    ) as stream:
        hints = {
            index: hints_for(samples[index].objects.hboxes, own[samples[index].objects.labels], one)
            for index, one in stream
        }
    return [hints[index] for index in range(len(samples))]


def hints_for(
    hboxes: Float[np.ndarray, "n 4"], labels: Int[np.ndarray, " n"], found: Detections
) -> Float[np.ndarray, "n 6"]:
    """Each label's best detection of its class, weighted by its score and by how its hull fits."""
    hints, hulls = np.zeros((len(hboxes), 6)), box_to_hbox(found.boxes)
    for start in range(0, len(hboxes) if len(hulls) else 0, _LABELS_AT_ONCE):
        rows = slice(start, start + _LABELS_AT_ONCE)
        fit = hbox_iou(hboxes[rows, None], hulls) * (labels[rows, None] == found.labels)
        weights = np.where(fit > _LEAST_IOU, fit * found.scores, 0)
        hints[rows] = np.column_stack([found.boxes[weights.argmax(1)], weights.max(1)])
    return hints


def _detect(
    detector: Detector,
    samples: Sequence[Sample],
    on_progress: Callable[[float], object],
    destination: Destination | None,
) -> Generator[tuple[int, Detections]]:
    if destination is None:
        yield from detector.stream([sample.image for sample in samples], 0, on_progress)
        return
    indices = {f"detected/{sample.name}": index for index, sample in enumerate(samples)}
    images = {name: samples[index].image for name, index in indices.items()}
    with contextlib.closing(image_files.detect(detector, images, 0, destination, on_progress)) as s:
        yield from ((indices[name], found) for name, found in s)
