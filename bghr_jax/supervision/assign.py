"""Label assigners. Each gives every anchor point (cell) of one image its object, or -1."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision.records import Prediction, Scalar, Targets

Mask = Bool[Array, "objects cells"]
Owner = Int[Array, " cells"]


def centre_sampling(
    grid: Grid,
    prediction: Prediction,
    targets: Targets,
    progress: Scalar,
    *,
    radius: float,
    reach: float,
) -> Owner:
    """FCOS's rule: cells near the box's centre, on the level that suits its size."""
    chosen = eligible(grid, targets, reach) & near_centre(grid, targets.boxes, radius)
    return smallest_object(chosen, targets)


def offsets(
    points: Float[Array | np.ndarray, "*#batch 2"], boxes: Float[Array, "*#batch 5"]
) -> tuple[Array, Array]:
    """How far each point is from the centre, along the box's `w` and along its `h`."""
    x, y = points[..., 0] - boxes[..., 0], points[..., 1] - boxes[..., 1]
    cos, sin = jnp.cos(boxes[..., 4]), jnp.sin(boxes[..., 4])
    return abs(x * cos + y * sin), abs(y * cos - x * sin)


def inside(grid: Grid, boxes: Float[Array, "objects 5"]) -> Mask:
    """Eq. 4 and 5, with the signs of r and b put right."""
    u, v = offsets(grid.points, boxes[:, None])
    return (u < boxes[:, 2:3] / 2) & (v < boxes[:, 3:4] / 2)


def near_centre(grid: Grid, boxes: Float[Array, "objects 5"], radius: float) -> Mask:
    return jnp.maximum(*offsets(grid.points, boxes[:, None])) < radius * grid.strides


def eligible(grid: Grid, targets: Targets, reach: float) -> Mask:
    """Cells inside the box whose farthest side is between `reach` / 2 and `reach` strides away.

    The first level has no lower limit, and the last no upper one.
    """
    boxes, strides = targets.boxes, grid.strides
    u, v = offsets(grid.points, boxes[:, None])
    farthest = jnp.maximum(boxes[:, 2:3] / 2 + u, boxes[:, 3:4] / 2 + v)
    low = np.where(strides == strides.min(), 0, reach * strides / 2)
    high = np.where(strides == strides.max(), np.inf, reach * strides)
    return targets.present[:, None] & inside(grid, boxes) & (farthest >= low) & (farthest <= high)


def smallest_object(chosen: Mask, targets: Targets) -> Owner:
    """Where several objects choose a cell, the smallest has it."""
    order = jnp.argsort(targets.boxes[:, 2] * targets.boxes[:, 3], stable=True)
    rank = jnp.where(chosen, jnp.argsort(order)[:, None], len(order)).min(0)
    return jnp.append(order, -1)[rank]


def ignored_cells(grid: Grid, targets: Targets) -> Bool[Array, "batch cells"]:
    """Cells inside a region that is neither object nor background."""

    def in_one_image(targets: Targets) -> Bool[Array, " cells"]:
        return (inside(grid, targets.boxes) & targets.ignore[:, None]).any(0)

    return jax.vmap(in_one_image)(targets)
