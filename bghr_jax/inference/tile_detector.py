"""Detection on a batch of tiles, as one pure function with fixed shapes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from bghr_jax.config import Config
from bghr_jax.geometry import box_to_hbox, canonical, hbox_to_box, nms_fixed
from bghr_jax.inference.candidates import Found, iou_matrix, map_real_rows, refine_by_votes
from bghr_jax.models import Network, Variables
from bghr_jax.models.anchor_points import Grid
from bghr_jax.models.network import Outputs
from bghr_jax.supervision import Method, build_method

_FINEST_STRIDE = 4  # of the network's maps
_CORRECTOR_SHARE = 0.7  # of the score's geometric mean; the rest is the dense head's
_CPU_BLOCK, _GPU_BLOCK = 128, 1024  # candidates corrected at once


@dataclasses.dataclass(frozen=True)
class TileDetector:
    config: Config
    classes: tuple[str, ...]

    def __call__(self, variables: Variables, tiles: UInt8[Array, "b h w 3"]) -> Found:
        return self.suppress(self.propose(variables, tiles))

    def propose(self, variables: Variables, tiles: UInt8[Array, "b h w 3"]) -> Found:
        """The candidates for NMS, of each view in turn."""
        return self.candidates(variables, self.look(variables, tiles))

    def look(self, variables: Variables, tiles: UInt8[Array, "b h w 3"]) -> Outputs:
        """The dense network, on each tile and then, as test-time augmentation, its mirror image."""
        if self.config.detect.mirror:
            tiles = jnp.stack([tiles, tiles[:, :, ::-1]], axis=1).reshape(-1, *tiles.shape[1:])
        network: Any = self._network(build_method(self.config.method))
        return network.apply(variables, tiles)

    def candidates(self, variables: Variables, outputs: Outputs) -> Found:
        method = build_method(self.config.method)
        height, width = (_FINEST_STRIDE * cells for cells in outputs.maps[0].shape[1:3])
        grid = Grid.of(width, self.config.network.strides, height=height)
        found = self._of_each_view(method, variables, outputs, grid)
        found = _views_joined(found, width) if self.config.detect.mirror else found
        return self._where_angle_free(found, method.coder.straighten(found.boxes))

    def suppress(self, candidates: Found) -> Found:
        """NMS and box voting. The answer is best first."""
        found, how = self.nms(candidates), self.config.detect.refine
        if how != "none":
            vote = functools.partial(
                refine_by_votes, how=how, map_rows=self._map_real_rows, measure=self._iou_matrix
            )
            found = jax.vmap(vote)(found, self._without_padding(candidates))
        return self.finished(found)

    def nms(self, found: Found) -> Found:
        count = min(self.config.detect.most_boxes, found.scores.shape[1])
        found = self._survivors(found)
        _, rows = jax.lax.top_k(found.scores, count)
        return jax.vmap(lambda x, at: Found(x.boxes[at], x.scores[at], x.labels[at]))(found, rows)

    def finished(self, found: Found) -> Found:
        """Canonical boxes, which are level for classes with no meaningful angle."""
        found = self._where_angle_free(found, hbox_to_box(box_to_hbox(found.boxes)))
        return found._replace(boxes=canonical(found.boxes))

    # These skip padding by loops. ONNX export has them skip needless work by sizes that vary.

    def _map_real_rows(self, function: Callable, padding: Array, real: Array, block: int) -> Array:
        return map_real_rows(function, padding, real, block)

    def _iou_matrix(self, a: Float[Array, "n 5"], b: Float[Array, "m 5"]) -> Float[Array, "n m"]:
        return iou_matrix(a, b)

    def _without_padding(self, found: Found) -> Found:
        return found

    def _survivors(self, found: Found) -> Found:
        """Those that NMS suppresses become padding."""
        keep = jax.vmap(nms_fixed, (0, 0, None, 0))
        keep = keep(found.boxes, found.scores, self.config.detect.nms_iou, found.labels)
        return found._replace(scores=found.scores * keep)

    def _where_angle_free(self, found: Found, boxes: Float[Array, "b n 5"]) -> Found:
        angle_free = jnp.array(np.isin(self.classes, self.config.method.angle_free or ()), float)
        return found._replace(
            boxes=jnp.where(angle_free[found.labels[..., None]] > 0, boxes, found.boxes)
        )

    def _network(self, method: Method) -> Network:
        return method.network(self.config.network, len(self.classes))

    def _of_each_view(
        self, method: Method, variables: Variables, outputs: Outputs, grid: Grid
    ) -> Found:
        """The best cells' boxes, after the corrector's second look if the network has one."""
        settings, network, (logits, raw, maps) = self.config.detect, self._network(method), outputs
        scores = jax.nn.sigmoid(logits)
        scores = jnp.where(scores > settings.min_probability, scores, 0)
        if method.coder.centerness:
            scores *= jax.nn.sigmoid(raw[..., -1:])
        per_cell = min(settings.corrected_share, 1) if network.corrects else len(self.classes)
        count = int(per_cell * len(grid.points))
        best = functools.partial(_candidates, count=max(min(count, settings.candidates), 1))
        found = jax.vmap(best)(method.coder.decode(raw, grid), scores)
        if not network.corrects:
            return found
        correct: Any = functools.partial(network.apply, variables, maps, method=Network.correct)
        return _corrected(correct, found, self._map_real_rows)


def _corrected(
    correct: Callable[[Array], tuple[Array, Array]], found: Found, map_rows: Callable[..., Array]
) -> Found:
    """The candidates of each tile are best first, so the work stops at the padding."""

    def look_again(rows: Int[Array, " block"]) -> Float[Array, "block b 6"]:
        logits, boxes = correct(canonical(found.boxes[:, rows]))
        again = jax.nn.sigmoid(jnp.take_along_axis(logits, found.labels[:, rows, None], -1))
        return jnp.concatenate([boxes, again], axis=-1).swapaxes(0, 1)

    padding = jnp.concatenate([found.boxes, found.scores[..., None]], axis=-1).swapaxes(0, 1)
    block = _CPU_BLOCK if jax.default_backend() == "cpu" else _GPU_BLOCK
    real = (found.scores > 0).sum(-1).max()
    seen = map_rows(look_again, padding, real, block).swapaxes(0, 1)
    scores = found.scores ** (1 - _CORRECTOR_SHARE) * seen[..., 5] ** _CORRECTOR_SHARE
    return Found(seen[..., :5], scores, found.labels)


def _views_joined(found: Found, width: int) -> Found:
    """Each tile's candidates, and those of its mirror image flipped back."""
    count = found.scores.shape[0] // 2
    signs = np.array([[[1, 1, 1, 1, 1]], [[-1, 1, 1, 1, -1]]], np.float32)
    shifts = np.array([[[0, 0, 0, 0, 0]], [[width, 0, 0, 0, 0]]], np.float32)
    boxes = found.boxes.reshape(count, 2, -1, 5) * signs + shifts
    return Found(boxes.reshape(count, -1, 5), *(x.reshape(count, -1) for x in found[1:]))


def _candidates(
    boxes: Float[Array, "cells 5"], scores: Float[Array, "cells classes"], count: int
) -> Found:
    scores *= (boxes[:, 2:4] > 0).all(-1, keepdims=True)
    best, places = jax.lax.top_k(scores.ravel(), count)
    cells, labels = jnp.divmod(places, scores.shape[1])
    return Found(boxes[cells], best, labels)
