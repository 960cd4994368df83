"""Self-supervised losses: two views of an image must agree."""

from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from bghr_jax.geometry import canonical, rotate, wrap_angle
from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision.coders import angle_from_phases
from bghr_jax.supervision.losses import Boxes, Values, centerness, log_iou_loss
from bghr_jax.supervision.records import Scalar, Scene, Terms

Form = Literal["long-side", "printed", "h2rbox", "direct"]
Minimum = Literal["batch", "location"]

_UPRIGHT_START = 0.05  # of the run
_ANGLE_GAIN = 4.0  # or the hull loss, which resists any tilt until the sides adapt, holds it back


def partners(
    grid: Grid, turn: Scalar | float
) -> tuple[Int[Array, " cells"], Bool[Array, " cells"]]:
    """Eq. 1: where each cell lands on its own level of the turned view, and whether it does."""
    landed = rotate(jnp.asarray(grid.points) - grid.side / 2, turn) + grid.side / 2
    column, row = jnp.floor(landed / grid.strides[:, None]).astype(int).T
    count = (-(-grid.side // grid.strides)).astype(int)
    on_grid = (jnp.minimum(column, row) >= 0) & (jnp.maximum(column, row) < count)
    return jnp.where(on_grid, grid.first + row * count + column, 0), on_grid


def branches(target: Boxes, seen: Boxes, form: Form) -> tuple[Values, Values]:
    """The two losses of Eq. 13, for sides taken as they are and for sides swapped.

    `printed` is the paper's, whose second branch vanishes for the target's mirror image in the
    diagonal. `h2rbox` vanishes for the same box with its sides swapped. `direct` has one branch.
    """
    size, seen_size = target[..., 2:4], seen[..., 2:4]
    angle, seen_angle = target[..., 4], seen[..., 4]
    first = _size_loss(size, seen_size) + abs(jnp.sin(angle - seen_angle))
    if form == "direct":
        return first, first
    turned = jnp.sin(angle + seen_angle) if form == "printed" else jnp.cos(angle - seen_angle)
    return first, _size_loss(size, seen_size[..., ::-1]) + abs(turned)


def rotation_consistency(scene: Scene, *, form: Form, minimum: Minimum, weight: float) -> Terms:
    """Eq. 12: each positive's box, turned, against the box at its partner. Both get gradients."""
    target, seen, weights = _pairs(scene)
    first, second = branches(target, seen, form)
    swapped = second < first
    if minimum == "batch":
        swapped = scene.total(second * weights) < scene.total(first * weights)
    return {
        "loss/consistency": weight * scene.mean(jnp.where(swapped, second, first), weights, 1.0),
        "watch/second_branch": scene.mean(swapped, weights),
    }


def long_side_consistency(scene: Scene, *, weight: float) -> Terms:
    """Eq. 12 with each box taken by its longer side, so that geometry picks the branch.

    A square at 45 degrees meets the size term in every view, and its hull says nothing of its
    sides, so training never leaves it. Boxes are therefore first held upright, where they become
    hulls. A hull's longer side is within 45 degrees of the object's, and this loss does the rest.
    """
    target, seen, weights = _pairs(scene)
    target, seen = canonical(target), canonical(seen)
    turned = abs(jnp.sin(target[..., 4] - seen[..., 4]))
    distance = _size_loss(target[..., 2:4], seen[..., 2:4]) + _ANGLE_GAIN * turned
    agreeing = weight * scene.mean(distance, weights, 1.0)
    upright = scene.mean(abs(scene.boxes[..., 4]), centerness(scene))
    return {"loss/consistency": jnp.where(scene.progress < _UPRIGHT_START, upright, agreeing)}


def symmetry(scene: Scene, *, weight: float) -> Terms:
    """H2RBox-v2: an object's angle must follow the turn or flip between the views."""
    targets = scene.views.targets
    objects = targets.labels.shape[1]

    def sum_by_object(values: Float[Array, "batch cells n"]) -> Float[Array, "batch objects n"]:
        return jax.vmap(lambda v, i: jax.ops.segment_sum(v, i, objects))(values, scene.owner)

    counts = sum_by_object(scene.positive[..., None].astype(float))
    codes = sum_by_object(scene.prediction.raw[..., 4:7]) / jnp.maximum(counts, 1)
    first, second = jnp.split(angle_from_phases(codes), 2)
    expected = jnp.where(scene.views.flipped, -first, first + scene.views.turn)
    error = wrap_angle(second - expected) * ~targets.angle_free[: len(first)]
    in_both = jnp.logical_and(*jnp.split(counts[..., 0] > 0, 2))
    return {"loss/consistency": weight * scene.mean(optax.huber_loss(error), in_both)}


def _pairs(scene: Scene) -> tuple[Boxes, Boxes, Values]:
    """Each cell's box, turned; the box at its partner; and the pair's weight."""
    partner, on_grid = partners(scene.grid, scene.views.turn)
    seen = scene.prediction.boxes[len(scene.owner) :, partner]
    return scene.boxes.at[..., 4].add(scene.views.turn), seen, centerness(scene) * on_grid


def _size_loss(a: Float[Array, "*batch 2"], b: Float[Array, "*batch 2"]) -> Values:
    shared = jnp.minimum(a, b).prod(-1)
    return log_iou_loss(shared / jnp.maximum(a.prod(-1) + b.prod(-1) - shared, 1e-6))
