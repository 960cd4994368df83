"""The values that a method's functions pass to each other."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from bghr_jax.models.anchor_points import Grid

Scalar = Float[Array, ""]
Terms = dict[str, Scalar]  # `loss/...` terms are minimised, and `watch/...` terms only logged


class Targets(NamedTuple):
    """Labelled objects, padded to a fixed count."""

    boxes: Float[Array, "*batch objects 5"]
    labels: Int[Array, "*batch objects"]  # -1 is padding
    confidence: Float[Array, "*batch objects"]  # in the box: 1 for a label, less for a pseudo-label
    ignore: Bool[Array, "*batch objects"]  # a region that is neither object nor background
    angle_free: Bool[Array, "*batch objects"]

    @property
    def present(self) -> Bool[Array, "*batch objects"]:
        return (self.labels >= 0) & ~self.ignore


class Views(NamedTuple):
    """A batch, then perhaps its turned or flipped copy. The first images have targets."""

    images: Float[Array, "images side side 3"]
    targets: Targets
    turn: Scalar | float = 0.0
    flipped: Bool[Array, ""] | bool = False


class Prediction(NamedTuple):
    logits: Float[Array, "*classified cells classes"]
    raw: Float[Array, "*images cells channels"]
    boxes: Float[Array, "*images cells 5"]


class Scene(NamedTuple):
    """All that a loss may look at. Its batch axis runs over the images that have targets."""

    grid: Grid
    views: Views
    prediction: Prediction  # of all the views
    owner: Int[Array, "batch cells"]  # each cell's object, or -1
    correct: Callable[[Array], tuple[Array, Array]]  # the network's corrector
    total: Callable[[Array], Scalar]  # a sum over all devices, with no gradient
    keys: PRNGKeyArray  # one for each image of the batch
    progress: Scalar

    @property
    def positive(self) -> Bool[Array, "batch cells"]:
        return self.owner >= 0

    @property
    def boxes(self) -> Float[Array, "batch cells 5"]:
        return self.prediction.boxes[: len(self.owner)]

    @property
    def owned(self) -> Targets:
        """Each cell's target. Cells with none get an arbitrary one."""
        return select(self.views.targets, self.owner)

    def mean(self, values: Array, weights: Array, floor: float = 1e-6) -> Scalar:
        """This device's share of a weighted mean over all devices."""
        weighted = jnp.where(weights > 0, values * weights, 0)
        return weighted.sum() / jnp.maximum(self.total(weights), floor)


def select(targets: Targets, index: Int[Array, "batch n"]) -> Targets:
    images = jnp.arange(len(index))[:, None]
    return Targets(*(column[images, index] for column in targets))
