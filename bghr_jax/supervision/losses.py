"""Losses on the cells that have targets."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from bghr_jax.geometry import box_to_hbox, hbox_iou, kld, rotate, rotated_iou
from bghr_jax.supervision import assign
from bghr_jax.supervision.records import Scene, Targets, Terms

Boxes = Float[Array, "*batch 5"]
Values = Float[Array, "*batch"]


def focal_and_centerness(scene: Scene) -> Terms:
    """The class and centerness terms of Eq. 11."""
    logits, positive = scene.prediction.logits, scene.positive
    truth = jax.nn.one_hot(jnp.where(positive, scene.owned.labels, -1), logits.shape[-1])
    focal = optax.sigmoid_focal_loss(logits, truth, alpha=0.25, gamma=2.0).sum(-1)
    predicted = scene.prediction.raw[: len(logits), :, -1]
    cross_entropy = optax.sigmoid_binary_cross_entropy(predicted, centerness(scene))
    return {
        "loss/class": (focal * _judged(scene)).sum() / jnp.maximum(scene.total(positive), 1),
        "loss/centerness": scene.mean(cross_entropy, positive),
    }


def box_by_centerness(scene: Scene, *, distance: Callable[[Boxes, Targets], Values]) -> Terms:
    """The box term of Eq. 11."""
    return {"loss/box": scene.mean(distance(scene.boxes, scene.owned), centerness(scene))}


def centerness(scene: Scene) -> Float[Array, "batch cells"]:
    """1 at a box's centre, falling to 0 at its sides; 0 for cells with no object."""
    boxes = scene.owned.boxes
    u, v = assign.offsets(scene.grid.points, boxes)
    w, h = boxes[..., 2] / 2, boxes[..., 3] / 2
    return jnp.sqrt(jnp.where(scene.positive, (w - u) / (w + u) * (h - v) / (h + v), 0).clip(0))


def log_iou_loss(iou: Values) -> Values:
    return -jnp.log(jnp.maximum(iou, 1e-6))


def hull_distance(boxes: Boxes, targets: Targets) -> Values:
    """H2RBox: the prediction's hull against the horizontal label."""
    return log_iou_loss(hbox_iou(box_to_hbox(boxes), box_to_hbox(targets.boxes)))


def rotated_distance(boxes: Boxes, targets: Targets) -> Values:
    return log_iou_loss(rotated_iou(boxes, targets.boxes))


def circumscribed_distance(boxes: Boxes, targets: Targets) -> Values:
    """H2RBox-v2's CircumIoU: `hull_distance` in the frame of a label that was turned.

    No gradient reaches the angle. Objects with no meaningful angle are compared square on.
    """
    label_angle = targets.boxes[..., 4]
    square_on = jnp.round(label_angle / (jnp.pi / 2)) * (jnp.pi / 2)
    angle = jnp.where(targets.angle_free, square_on, boxes[..., 4] - label_angle)
    centre = rotate(boxes[..., :2] - targets.boxes[..., :2], -label_angle)
    seen = jnp.concatenate([centre, boxes[..., 2:4], jax.lax.stop_gradient(angle)[..., None]], -1)
    half = targets.boxes[..., 2:4] / 2
    return log_iou_loss(hbox_iou(box_to_hbox(seen), jnp.concatenate([-half, half], axis=-1)))


def quality_focal(logits: Array, quality: Array, weights: Array | float = 1.0) -> Array:
    """Li et al.'s focal loss for targets between 0 and 1, summed over the classes."""
    miss = (jax.nn.sigmoid(logits) - quality) ** 2
    return (weights * miss * optax.sigmoid_binary_cross_entropy(logits, quality)).sum(-1)


def class_weights(
    scene: Scene, balance: float
) -> tuple[Float[Array, "batch 1 classes"], Float[Array, "batch cells"]]:
    """Weights that keep a crowd of one class from drowning the lone objects of another.

    They are given for each class of an image, and again for each positive cell. A class's
    background is weighted like its objects, so its scores mean the same in a crowd.
    """
    targets = scene.views.targets
    objects = targets.labels.shape[1]
    cells = jax.vmap(lambda owner: jnp.zeros(objects + 1).at[owner].add(1)[:-1])(scene.owner)
    of_class = jax.nn.one_hot(targets.labels, scene.prediction.logits.shape[-1])
    weights = jnp.maximum((of_class * (cells > 0)[..., None]).sum(1), 1) ** -balance
    return weights[:, None], jnp.take_along_axis(weights, scene.owned.labels, 1) * scene.positive


def class_follows_iou(scene: Scene, *, balance: float = 0.0) -> Terms:
    """A positive's class score learns its box's IoU, so the best boxes rank first."""
    logits, owned = scene.prediction.logits, scene.owned
    iou = rotated_iou(jax.lax.stop_gradient(scene.boxes), owned.boxes) * scene.positive
    truth = jax.nn.one_hot(owned.labels, logits.shape[-1]) * iou[..., None]
    by_class, by_cell = class_weights(scene, balance)
    focal = quality_focal(logits, truth, by_class) * _judged(scene)
    return {"loss/class": focal.sum() / jnp.maximum(scene.total(iou * by_cell), 1)}


def gaussian_distance(boxes: Boxes, targets: Boxes) -> Values:
    """Grows as the error itself near the target, and as its logarithm far away."""
    return jnp.log1p(jnp.sqrt(2 * kld(boxes, targets) + 1e-4))


def box_by_confidence(scene: Scene, *, trust: float, balance: float = 0.0) -> Terms:
    """The KLD loss to the pseudo-label, weighted by its confidence to the power `trust`."""
    owned = scene.owned
    weights = class_weights(scene, balance)[1] * owned.confidence**trust
    return {"loss/box": scene.mean(gaussian_distance(scene.boxes, owned.boxes), weights)}


def _judged(scene: Scene) -> Array:
    return scene.positive | ~assign.ignored_cells(scene.grid, scene.views.targets)
