"""The swarm's fitness: how likely a box is, given the image, the label and the class."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.boxes import Array, namespace
from bghr_jax.geometry.family import box_at
from bghr_jax.refining import network
from bghr_jax.refining.class_model import LOG_ASPECTS, TILTS, ClassModel
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.masks import drawn_to_mask, mask_odds

HINT_STRENGTH = 3.0  # of a detector's box at weight 1, against the image
SHARPNESS = 2.0  # the network spreads its odds over near misses, which the swarm must tell apart
_HINT_TOLERANCE = 0.1  # the divergence from a hint at which its pull starts to fade
_HIDDEN = 0.07  # how far a box runs on past the image's border, in label sizes, at one deviation
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)
_CROWDING, _TOUCHING = 12.0, 0.1  # log odds for overlapping neighbours; the overlap that is free


def prior(boxes: Float[Array, "*n k 5"], patch: Patch, model: ClassModel) -> Float[Array, "*n k"]:
    """The log odds of each box before the image is seen. Takes NumPy arrays too."""
    log_aspect, tilt = shape_of(boxes)
    whole = 1 - 0.7 * patch.cut.max(axis=-1, keepdims=True)  # a piece can have any shape
    usual = whole * (tents(log_aspect, LOG_ASPECTS) @ model.aspect_prior)
    usual += tents(tilt, TILTS) @ model.tilt_prior + mask_odds(boxes, patch)
    return usual - _from_hint(log_aspect, boxes[..., 4], patch.hint) - _crowding(boxes, patch)


def shape_of(boxes: Float[Array, "*n 5"]) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
    """Each box's log aspect ratio and tilt."""
    xp, angle = namespace(boxes), boxes[..., 4]
    tilt = abs(angle - xp.round(angle / (np.pi / 2)) * (np.pi / 2))
    return xp.log(boxes[..., 2] / boxes[..., 3]), tilt


def tents(values: Float[Array, "*n"], knots: Float[np.ndarray, " k"]) -> Float[Array, "*n k"]:
    """Weights that interpolate between even `knots`, which start at 0."""
    xp = namespace(values)
    return xp.maximum(1 - abs(xp.clip(values, 0, knots[-1])[..., None] - knots) / knots[1], 0)


def _from_hint(
    log_aspect: Float[Array, "*n k"], angle: Float[Array, "*n k"], hint: Float[Array, "*n 3"]
) -> Float[Array, "*n k"]:
    """By the KL divergence, both boxes having one centre and area: the label fixes those."""
    xp = namespace(log_aspect)
    hinted, hinted_angle, weight = (hint[..., i, None] for i in range(3))
    same, crossed = xp.cosh(log_aspect - hinted), xp.cosh(log_aspect + hinted)
    divergence = same + (crossed - same) * xp.sin(angle - hinted_angle) ** 2 - 1
    return HINT_STRENGTH * weight * xp.log1p(divergence / _HINT_TOLERANCE)


def _crowding(boxes: Float[Array, "*n k 5"], patch: Patch) -> Float[Array, "*n k"]:
    """Neighbours with like labels have like boxes, and objects seldom overlap. So a box should
    keep clear of its own copies, moved to their places."""
    xp = namespace(boxes)
    x, y, likeness = (patch.neighbours[..., None, :, i] for i in range(3))
    w, h, angle = (boxes[..., i, None] for i in (2, 3, 4))
    cos, sin = xp.cos(angle), xp.sin(angle)
    along, across = abs(x * cos + y * sin) / w, abs(y * cos - x * sin) / h
    overlap = xp.maximum(1 - along, 0) * xp.maximum(1 - across, 0)
    return _CROWDING * (likeness * xp.clip(overlap - _TOUCHING, 0, 0.4)).sum(axis=-1)


class Problem(NamedTuple):
    """One label's fitness."""

    patch: Patch
    model: ClassModel
    maps: Array

    def boxes(self, particles: Float[Array, "*n 5"]) -> Float[Array, "*n 5"]:
        """A particle is a turn, and the errors in the label's four sides in standard deviations."""
        patch, model, _ = self
        error = (
            particles[..., 1:] * model.noise * jnp.tile(patch.label + 0.2 * patch.label.max(), 2)
        )
        hidden = particles[..., 1:] ** 2 * (_HIDDEN * patch.label.max() * _OUTWARDS)
        error = jnp.where(patch.cut, hidden, error)
        low, high = error[..., :2], error[..., 2:]
        sides = jnp.maximum(patch.label + high - low, patch.label / 2)
        boxes = box_at(particles[..., 0], sides, model.roundness)
        padded = jnp.maximum(boxes[..., 2:4] + model.padding / patch.scale, boxes[..., 2:4] / 2)
        boxes = jnp.concatenate([(low + high) / 2, padded, boxes[..., 4:]], axis=-1)
        return drawn_to_mask(boxes, patch, model.pull, model.padding / patch.scale)

    def judge(self, boxes: Float[Array, "n 5"]) -> network.Opinion:
        return network.judge(network.trained(), self.maps, self.patch.scale, boxes)

    def fitness(self, particles: Float[Array, "n 5"]) -> Float[Array, " n"]:
        """The log of the posterior density, up to a constant."""
        boxes = self.boxes(particles)
        odds = self.judge(boxes).log_odds + prior(boxes, self.patch, self.model)
        return SHARPNESS * odds - (particles[:, 1:] ** 2).sum(axis=1) / 2
