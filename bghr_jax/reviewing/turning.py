"""The boxes that fit a horizontal label, in even steps for a wheel or a key."""

import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.boxes import box_to_quad
from bghr_jax.geometry.family import box_at

_STEPS = 48  # from the label to each of its diagonals
_FINE = np.linspace(0, 1, 257) ** 2  # the angle grows as the root of the turn


def turns(hbox: Float[np.ndarray, " 4"], roundness: float) -> Float[np.ndarray, "steps 3"]:
    """Sides and angle, clockwise from one diagonal to the other. Corners move alike at each."""
    label = hbox[2:] - hbox[:2]
    corners = box_to_quad(box_at(_FINE, label, roundness))
    moves = np.linalg.norm(np.diff(corners, axis=0), axis=-1).mean(axis=-1)
    way = np.concatenate([[0], moves.cumsum()])
    half = np.interp(np.linspace(0, way[-1], _STEPS + 1), way, _FINE)
    both = np.concatenate([-half[:0:-1], half]) * (1 if label[0] >= label[1] else -1)
    return box_at(both, label, roundness)[:, 2:]
