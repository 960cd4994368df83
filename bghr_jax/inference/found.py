"""Detections on the device, padded to a fixed number."""

from typing import NamedTuple

from jaxtyping import Array, Float, Int


class Found(NamedTuple):
    """Best first. A score of 0 marks padding."""

    boxes: Float[Array, "*batch n 5"]
    scores: Float[Array, "*batch n"]
    labels: Int[Array, "*batch n"]
