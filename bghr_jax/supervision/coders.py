"""Box coders: how the head's raw channels stand for a box."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bghr_jax.geometry import rotate, wrap_angle
from bghr_jax.models import BoxOutputs
from bghr_jax.models.anchor_points import Grid

Raw = Float[Array, "*batch cells channels"]
Boxes = Float[Array, "*batch 5"]
Distances = Literal["relu", "exp"]

_PHASES = 2 * np.pi * np.arange(3, dtype=np.float32) / 3
_LARGEST_LOG = 6.0


class Coder(NamedTuple):
    outputs: BoxOutputs
    decode: Callable[[Raw, Grid], Boxes]
    centerness: bool  # whether the last channel is a centerness logit
    straighten: Callable[[Boxes], Boxes]  # applied to classes with no meaningful angle, before NMS


def sides_and_angle(distances: Distances) -> Coder:
    """FCOS's distances to the four sides, in strides, and the angle in radians."""

    def decode(raw: Raw, grid: Grid) -> Boxes:
        return _from_sides(raw[..., :4], wrap_angle(raw[..., 4]), grid, distances)

    return Coder(BoxOutputs(6, level_gains=4, shared_gains=1), decode, True, lambda boxes: boxes)


def sides_and_phases(distances: Distances) -> Coder:
    """FCOS's distances, and the angle as three phase-shifted cosines."""

    def decode(raw: Raw, grid: Grid) -> Boxes:
        # Only the symmetry loss, which reads the raw channels, may train the angle.
        angle = jax.lax.stop_gradient(angle_from_phases(raw[..., 4:7]))
        return _from_sides(raw[..., :4], angle, grid, distances)

    return Coder(BoxOutputs(8, level_gains=4), decode, True, lambda boxes: boxes.at[..., 4].set(0))


def centre_and_log_shape() -> Coder:
    """The centre's offset, and the logarithm of the symmetric matrix R diag(w, h) Rᵀ.

    One box has one code, and the code is continuous in the box: there is no seam at any angle.
    """

    def decode(raw: Raw, grid: Grid) -> Boxes:
        strides = grid.strides[:, None]
        stretch, direction = _polar(raw[..., 3], raw[..., 4])
        log_size = raw[..., 2:3] + jnp.stack([stretch, -stretch], axis=-1)
        size = 3 * strides * jnp.exp(jnp.clip(log_size, -_LARGEST_LOG, _LARGEST_LOG))
        centre = grid.points + 2 * strides * raw[..., :2]
        return jnp.concatenate([centre, size, direction[..., None] / 2], axis=-1)

    return Coder(BoxOutputs(5), decode, False, upright)


def angle_from_phases(code: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    """Inverts `cos(2 * angle + phase)`."""
    return -_polar((code * np.cos(_PHASES)).sum(-1), (code * np.sin(_PHASES)).sum(-1))[1] / 2


def upright(boxes: Boxes) -> Boxes:
    """The horizontal box round the ellipse inside each box, so a circle's box keeps its size."""
    x, y, w, h, angle = jnp.unstack(boxes, axis=-1)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    size = jnp.hypot(w * cos, h * sin), jnp.hypot(w * sin, h * cos)
    return jnp.stack([x, y, *size, jnp.zeros_like(angle)], axis=-1)


def _polar(x: Array, y: Array) -> tuple[Array, Array]:
    """Length and direction, with finite gradients at the origin."""
    x = jnp.where(x * x + y * y < 1e-10, 1e-5, x)
    return jnp.sqrt(x * x + y * y), jnp.arctan2(y, x)


def _from_sides(raw: Raw, angle: Array, grid: Grid, distances: Distances) -> Boxes:
    sides = jax.nn.relu(raw) if distances == "relu" else jnp.exp(jnp.minimum(raw, _LARGEST_LOG))
    before, after = jnp.split(sides * grid.strides[:, None], 2, axis=-1)
    centre = grid.points + rotate((after - before) / 2, angle)
    return jnp.concatenate([centre, before + after, angle[..., None]], axis=-1)
