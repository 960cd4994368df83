"""Detection without loops, which many runtimes lack. It can be traced for ONNX, but not run."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching
from jaxtyping import Array, Bool, Float, Int

from bghr_jax.geometry import box_to_hbox, rotated_iou
from bghr_jax.inference.candidates import VOTERS, Found, joined
from bghr_jax.inference.tile_detector import TileDetector

# NMS is exact unless more boxes than this each overlap the next and score higher.
_NMS_ROUNDS = 32

_nonzero = Primitive("nonzero")  # the indices of a mask's `count` true places, one axis to a row
_nonzero.def_abstract_eval(lambda mask, count: ShapedArray((mask.ndim, count), jnp.int32))
# Under `vmap`, it gives the places that are true for any tile.
batching.fancy_primitive_batchers[_nonzero] = lambda _, masks, axes, count: (
    _nonzero.bind(masks[0].any(axes[0]), count=count),
    None,
)


@dataclasses.dataclass(frozen=True)
class FixedShapes(TileDetector):
    """Proposes with no size that depends on the pixels, by working on the padding too."""

    def _map_real_rows(self, function: Callable, padding: Array, real: Array, block: int) -> Array:
        return function(jnp.arange(len(padding)))


@dataclasses.dataclass(frozen=True)
class FreeShapes(TileDetector):
    """Leaves the padding out, so that the work follows the number of objects."""

    sizes: Iterator[Any]  # unused symbols, each at least `VOTERS`

    def _map_real_rows(self, function: Callable, padding: Array, real: Array, block: int) -> Array:
        rows = self._places(jnp.arange(len(padding)) < real)
        return jnp.concatenate([function(rows), padding])[: len(padding)]

    def _iou_matrix(self, a: Float[Array, "n 5"], b: Float[Array, "m 5"]) -> Float[Array, "n m"]:
        """0 unless a centre lies in the other's hull, as it must for an IoU over a half."""
        (x0, y0, x1, y1), (x, y) = jnp.unstack(box_to_hbox(a)[:, None], axis=-1), b.T[:2]
        near = (x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)
        i, j = jnp.unstack(_nonzero.bind(near, count=next(self.sizes)))
        return jnp.zeros(near.shape).at[i, j].set(rotated_iou(a[i], b[j]))

    def _without_padding(self, found: Found) -> Found:
        found = joined([found, *[_as_padding(found)] * ((VOTERS - 1) // found.scores.shape[1])])
        rows = self._places((found.scores > 0).any(0))
        return jax.tree.map(lambda column: column[:, rows], found)

    def _survivors(self, found: Found) -> Found:
        real = self._without_padding(found)
        keep = _greedy(real, self.config.detect.nms_iou, next(self.sizes))
        return joined([real._replace(scores=real.scores * keep), _as_padding(found)])

    def _places(self, real: Bool[Array, " n"]) -> Int[Array, " count"]:
        """With the first few in any case, so that no tensor is empty and a box has its voters."""
        return _nonzero.bind(real | (jnp.arange(len(real)) < VOTERS), count=next(self.sizes))[0]


def _as_padding(found: Found) -> Found:
    return found._replace(scores=0 * found.scores)


def _greedy(found: Found, threshold: float, pairs: Any) -> Bool[Array, "b n"]:
    """Measures the `pairs` whose hulls touch; iterates "kept unless a kept box suppresses it"."""
    batch, count = found.scores.shape
    x0, y0, x1, y1 = jnp.unstack(box_to_hbox(found.boxes), axis=-1)
    groups = jnp.where(found.scores > 0, found.labels, -1 - jnp.arange(count))
    before = (x0[:, :, None] <= x1[:, None]) & (y0[:, :, None] <= y1[:, None])
    near = before & before.mT & (groups[:, :, None] == groups[:, None])
    near &= found.scores[:, :, None] <= found.scores[:, None]
    tile, worse, better = jnp.unstack(_nonzero.bind(near, count=pairs))
    worse, better = tile * count + worse, tile * count + better
    boxes, scores = found.boxes.reshape(-1, 5), found.scores.ravel()
    suppresses = rotated_iou(boxes[better], boxes[worse]) > threshold
    suppresses &= (scores[better] > scores[worse]) | (better < worse)
    # The pairs are in order of `worse`, so a running sum counts each box's suppressors.
    lengths = near.sum(-1).ravel()
    ends, keep = lengths.cumsum(), jnp.ones(batch * count, int)
    for _ in range(_NMS_ROUNDS):
        running = jnp.pad((suppresses * keep[better]).cumsum(), (1, 0))
        keep = (running[ends] == running[ends - lengths]).astype(int)
    return keep.reshape(batch, count) > 0
