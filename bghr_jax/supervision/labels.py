"""Which boxes a method learns from. This is the only place where rotated labels can enter."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bghr_jax.errors import InputError
from bghr_jax.geometry import canonical, hbox_to_box, quad_to_box

Boxes = Float[np.ndarray, "n 5"]
Confidence = Float[np.ndarray, " n"]


class Labels(NamedTuple):
    """All that is known of a training set's objects."""

    hboxes: Float[np.ndarray, "n 4"]
    quads: Float[np.ndarray, "n 4 2"]  # NaN where there is no rotated label
    seeds: Float[np.ndarray, "n 6"]  # the swarm's box and its confidence


def horizontal(labels: Labels) -> tuple[Boxes, Confidence]:
    return hbox_to_box(labels.hboxes), np.ones(len(labels.hboxes))


def seeded(labels: Labels) -> tuple[Boxes, Confidence]:
    return labels.seeds[:, :5], labels.seeds[:, 5]


def rotated(labels: Labels) -> tuple[Boxes, Confidence]:
    has_shape = ~np.isnan(labels.quads[:, 0, 0])
    if not has_shape.any():
        raise InputError("this method needs rotated labels, and these are all horizontal")
    boxes, confidence = horizontal(labels)
    boxes[has_shape] = quad_to_box(labels.quads[has_shape])
    return canonical(boxes), confidence
