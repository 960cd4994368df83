"""Exact rotated IoU, compiled. `overlap.py` has the maths."""

from jaxtyping import Array, Float

from bghr_jax.geometry.compiled import jit_on_floats
from bghr_jax.geometry.overlap import Frame, frame_iou, box_polygon_iou


@jit_on_floats
def rotated_iou(
    a: Float[Array, "*#batch 5"], b: Float[Array, "*#batch 5"]
) -> Float[Array, "*batch"]:
    """Intersection over union of rotated boxes; 0 if either has no area.

    Leading axes broadcast, so `rotated_iou(a[:, None], b)` is the matrix of all pairs.
    """
    return frame_iou(Frame.of(a), Frame.of(b))


@jit_on_floats
def quad_iou(
    boxes: Float[Array, "*#batch 5"], quads: Float[Array, "*#batch 4 2"]
) -> Float[Array, "*batch"]:
    """Intersection over union of rotated boxes and simple quadrilaterals, convex or not."""
    return box_polygon_iou(Frame.of(boxes), quads)
