"""Detection on a batch of tiles, as one pure function with fixed shapes."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from bghr_jax.config import Config, DetectConfig
from bghr_jax.geometry import box_to_hbox, canonical, hbox_to_box, nms_fixed
from bghr_jax.inference.found import Found
from bghr_jax.inference.voting import refine_by_votes
from bghr_jax.models import Network, Variables
from bghr_jax.supervision import build_method
from bghr_jax.supervision.records import Grid

_CELLS_PER_CORRECTION = 6  # the corrector looks at no more boxes than this allows


@dataclasses.dataclass(frozen=True)
class TileDetector:
    config: Config
    classes: tuple[str, ...]

    def __call__(self, variables: Variables, tiles: UInt8[Array, "b side side 3"]) -> Found:
        method, settings = build_method(self.config.method), self.config.detect
        network = method.network(self.config.network, len(self.classes))
        angle_free = jnp.array(np.isin(self.classes, self.config.method.angle_free or ()))

        def straightened(found: Found) -> Found:
            free = angle_free[found.labels][..., None]
            return found._replace(
                boxes=jnp.where(free, method.coder.straighten(found.boxes), found.boxes)
            )

        apply: Any = functools.partial(network.apply, variables)
        logits, raw, maps = apply(tiles)
        grid = Grid.of(tiles.shape[1], network.config.strides)
        scores = jax.nn.sigmoid(logits)
        scores = jnp.where(scores > settings.min_probability, scores, 0)
        if method.coder.centerness:
            scores *= jax.nn.sigmoid(raw[..., -1:])
        count = len(grid.points) // _CELLS_PER_CORRECTION if network.corrects else scores[0].size
        best = functools.partial(_candidates, count=max(min(count, settings.candidates), 1))
        found = jax.vmap(best)(method.coder.decode(raw, grid), scores)
        if network.corrects:
            logits, boxes = apply(maps, canonical(found.boxes), method=Network.correct)
            again = jax.nn.sigmoid(jnp.take_along_axis(logits, found.labels[..., None], -1))
            found = Found(boxes, jnp.sqrt(found.scores * again[..., 0]), found.labels)
        found = jax.vmap(functools.partial(_suppress, settings=settings))(straightened(found))
        hulls = hbox_to_box(box_to_hbox(found.boxes))
        boxes = jnp.where(angle_free[found.labels][..., None], hulls, found.boxes)
        return found._replace(boxes=canonical(boxes))


def _candidates(
    boxes: Float[Array, "cells 5"], scores: Float[Array, "cells classes"], count: int
) -> Found:
    scores *= (boxes[:, 2:4] > 0).all(-1, keepdims=True)
    best, places = jax.lax.top_k(scores.ravel(), count)
    cells, labels = jnp.divmod(places, scores.shape[1])
    return Found(boxes[cells], best, labels)


def _suppress(found: Found, settings: DetectConfig) -> Found:
    keep = nms_fixed(found.boxes, found.scores, settings.nms_iou, found.labels)
    scores, rows = jax.lax.top_k(found.scores * keep, min(settings.most_boxes, len(keep)))
    kept = Found(found.boxes[rows], scores, found.labels[rows])
    return kept if settings.refine == "none" else refine_by_votes(kept, found, settings.refine)
