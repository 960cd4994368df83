"""The swarm's fitness: how likely a box is, given the image, the label and the class."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.boxes import Array, namespace
from bghr_jax.refining import cues
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.family import box_at
from bghr_jax.refining.verdicts import Verdict

LOG_ASPECTS = np.linspace(0, 3, 31, dtype=np.float32)  # where a class's prior is tabulated
HINT_STRENGTH = 7.0  # of a detector's box at weight 1, against the image
_HINT_TOLERANCE = 0.1  # the divergence from a hint at which its pull starts to fade
_HIDDEN = 0.04  # how far a box may run on past the image's border: one deviation, in label sizes
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


class ClassModel(NamedTuple):
    """What the labels and pixels of one class have shown about it."""

    weights: Float[Array, " cues"] = cues.GENERIC_WEIGHTS
    aspect_prior: Float[Array, " aspects"] = -0.15 * LOG_ASPECTS**2  # log odds
    roundness: Float[Array, ""] = 1.0  # see `family`
    noise: Float[Array, ""] = 0.01  # in a label's sides, as a share of its size
    caution: Float[Array, ""] = 0.0  # the lead in fitness that a box needs over its label
    decision: Float[Array, ""] = 0.0  # the verdict, as an array can hold it

    @property
    def verdict(self) -> Verdict:
        return Verdict(int(self.decision))


def prior(
    boxes: Float[Array, "*n 5"], aspect_prior: Float[Array, " aspects"], hint: Float[Array, "*#n 3"]
) -> Float[Array, "*n"]:
    """The log odds of each box before the image is seen. Takes NumPy arrays too."""
    xp = namespace(boxes)
    log_aspect, off = xp.log(boxes[..., 2] / boxes[..., 3]), boxes[..., 4] - hint[..., 1]
    # The KL divergence from the hint, both having one centre and area: the label fixes those.
    same, crossed = xp.cosh(log_aspect - hint[..., 0]), xp.cosh(log_aspect + hint[..., 0])
    divergence = same + (crossed - same) * xp.sin(off) ** 2 - 1
    pull = HINT_STRENGTH * hint[..., 2] * xp.log1p(divergence / _HINT_TOLERANCE)
    nearest = xp.clip(log_aspect, 0, LOG_ASPECTS[-1])[..., None]
    tents = xp.maximum(1 - abs(nearest - LOG_ASPECTS) / LOG_ASPECTS[1], 0)  # interpolates
    return tents @ aspect_prior - pull


class Problem(NamedTuple):
    """One label's fitness."""

    patch: Patch
    model: ClassModel
    maps: Array

    def boxes(self, particles: Float[Array, "n 5"]) -> Float[Array, "n 5"]:
        error = particles[:, 1:] * self.model.noise * jnp.tile(self.patch.label, 2)
        hidden = abs(particles[:, 1:]) * (_HIDDEN * self.patch.label.max() * _OUTWARDS)
        error = jnp.where(self.patch.cut, hidden, error)
        low, high = error[:, :2], error[:, 2:]
        boxes = box_at(particles[:, 0], self.patch.label + high - low, self.model.roundness)
        return jnp.hstack([(low + high) / 2, boxes[:, 2:]])

    def fitness(self, particles: Float[Array, "n 5"]) -> Float[Array, " n"]:
        """The log of the posterior density, up to a constant."""
        boxes = self.boxes(particles)
        image = cues.measure(self.maps, boxes) @ self.model.weights
        label = -(particles[:, 1:] ** 2).sum(axis=1) / 2
        return image + label + prior(boxes, self.model.aspect_prior, self.patch.hint)
