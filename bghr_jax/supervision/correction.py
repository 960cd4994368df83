"""Training the corrector, on the boxes that the dense head gives it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bghr_jax.geometry import canonical, rotate, rotated_iou
from bghr_jax.supervision.losses import class_weights, quality_focal
from bghr_jax.supervision.records import Scene, Terms, select

_CELLS_PER_PROPOSAL = 32
_LEAST_IOU = 0.25  # a proposal that overlaps no object this much is background
_JITTER = 0.08  # training boxes are fitted better than new ones will be


def correction_loss(scene: Scene, *, trust: float, balance: float = 0.0) -> Terms:
    """Each proposal learns to become its object's box, and to score the IoU that it reaches."""
    targets = scene.views.targets
    dense = jax.lax.stop_gradient((scene.prediction.logits, scene.boxes))
    proposals = jax.vmap(_proposals)(scene.keys, *dense, class_weights(scene, 2 * balance)[1])
    logits, corrected = scene.correct(proposals)
    overlaps = rotated_iou(proposals[:, :, None], targets.boxes[:, None])
    overlaps *= targets.labels[:, None] >= 0
    nearest = select(targets, overlaps.argmax(-1))
    positive = (overlaps.max(-1) > _LEAST_IOU) & ~nearest.ignore
    judged = positive | ~((overlaps > 0) & targets.ignore[:, None]).any(-1)
    iou = rotated_iou(corrected, nearest.boxes)
    quality = jax.lax.stop_gradient(iou) * positive
    truth = jax.nn.one_hot(nearest.labels, logits.shape[-1]) * quality[..., None]
    focal = (quality_focal(logits, truth) * judged).sum()
    return {
        "loss/corrected_class": focal / jnp.maximum(scene.total(quality), 1),
        "loss/corrected_box": 2 * scene.mean(1 - iou, positive * nearest.confidence**trust),
    }


def _proposals(
    key: PRNGKeyArray,
    logits: Float[Array, "cells classes"],
    boxes: Float[Array, "cells 5"],
    weights: Float[Array, " cells"],
) -> Float[Array, "n 5"]:
    """Half are positives drawn by weight, while there are any; the rest are confident others."""
    pick_key, jitter_key = jax.random.split(key)
    half = max(len(boxes) // _CELLS_PER_PROPOSAL // 2, 4)
    random, positive = jax.random.uniform(pick_key, weights.shape), weights > 0
    _, on_objects = jax.lax.top_k(jnp.where(positive, 1 + random ** (1 / weights), random), half)
    _, others = jax.lax.top_k(jnp.where(positive, -jnp.inf, logits.max(-1) + 2 * random), half)
    boxes = canonical(boxes[jnp.concatenate([on_objects, others])])
    noise = _JITTER * jax.random.normal(jitter_key, boxes.shape)
    size, angle = boxes[:, 2:4], boxes[:, 4]
    centre = boxes[:, :2] + rotate(noise[:, :2] * size, angle)
    angle += 2 * noise[:, 4] * size[:, 1] / size[:, 0]
    return canonical(jnp.column_stack([centre, size * jnp.exp(noise[:, 2:4]), angle]))
