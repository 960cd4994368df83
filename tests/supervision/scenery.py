"""Small hand-made inputs for the supervision tests."""

import jax
import jax.numpy as jnp
import numpy as np

from bghr_jax.models import NetworkConfig
from bghr_jax.supervision.records import Prediction, Scene, Targets, Views

TINY_NETWORK = NetworkConfig(
    weights=None,
    stage_widths=(8, 8),
    stage_blocks=(1, 1),
    bottleneck=False,
    pretrained_stages=0,
    frozen_stages=0,
    width=8,
    levels=1,
    tower_depth=0,
    group_norm=False,
)
TINY_SETTINGS = {f"network.{name}": value for name, value in vars(TINY_NETWORK).items()}


def targets(boxes, labels=None, ignore=False, angle_free=False):
    boxes = np.array(boxes, np.float32)
    shape = boxes.shape[:-1]
    return Targets(
        boxes,
        np.zeros(shape, np.int32) if labels is None else np.array(labels, np.int32),
        np.ones(shape, np.float32),
        np.broadcast_to(ignore, shape),
        np.broadcast_to(angle_free, shape),
    )


def cell(grid, x, y, stride=8):
    """The index of the cell whose centre is at (x, y)."""
    return int(np.flatnonzero((grid.points == (x, y)).all(1) & (grid.strides == stride))[0])


def places(grid, mask):
    """The chosen cells, as a set of (x, y, stride)."""
    rows = np.column_stack([grid.points, grid.strides])[np.asarray(mask)]
    return set(map(tuple, rows.astype(int).tolist()))


def scene(grid, targets, owner, *, boxes=None, raw=None, logits=None, turn=0.0, flipped=False):
    """What a loss sees on one device."""
    views = Views(None, jax.tree.map(jnp.asarray, targets), turn, flipped)
    return Scene(grid, views, Prediction(logits, raw, boxes), owner, None, jnp.sum, None, 0.0)


def weights(network, fill):
    """Variables made by `fill(shape)`, with nothing compiled."""
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), method=_every_layer))
    return jax.tree.map(lambda leaf: np.float32(fill(leaf.shape)), shapes)


def _every_layer(network):
    outputs = network(jnp.zeros((1, 32, 32, 3)))
    if network.corrects:
        network.correct(outputs.maps, jnp.ones((1, 1, 5)))
