"""What is known of a class: its usual shapes, its labels' style, and whether it is turned."""

import enum
from collections.abc import Collection
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bghr_jax.geometry.boxes import Array

LOG_ASPECTS = np.linspace(0, 3, 31, dtype=np.float32)  # where a class's prior is tabulated
TILTS = np.linspace(0, np.pi / 4, 10, dtype=np.float32)  # from the nearer of the image's axes


class Steering(NamedTuple):
    """The classes, by number, that the user has decided on."""

    horizontal: Collection[int] = ()
    turn: Collection[int] = ()


class Verdict(enum.IntEnum):
    TURNED = 0
    TOLD_TO_TURN = 1
    TOLD_TO_STAY = 2
    ROUND = 3
    UNCLEAR = 4
    UPRIGHT = 5

    @property
    def turned(self) -> bool:
        return self <= Verdict.TOLD_TO_TURN

    @property
    def reason(self) -> str:
        return {
            Verdict.TURNED: "its objects show an angle",
            Verdict.TOLD_TO_TURN: "as asked",
            Verdict.TOLD_TO_STAY: "as asked",
            Verdict.ROUND: "its objects are round",
            Verdict.UPRIGHT: "its objects fit their labels best as they are",
            Verdict.UNCLEAR: "the images show no clear angle",
        }[self]


class ClassModel(NamedTuple):
    """What the labels and pixels of one class have shown about it."""

    aspect_prior: Float[Array, " aspects"] = 0 * LOG_ASPECTS  # log odds
    tilt_prior: Float[Array, " tilts"] = 0 * TILTS
    upright: Float[Array, ""] = 0.05  # the chance that a label is right as it is
    roundness: Float[Array, ""] = 1.0  # see `geometry.family`
    padding: Float[Array, ""] = 0.0  # image pixels by which a box is larger than its label implies
    noise: Float[Array, ""] = 0.01  # in a label's sides, as a share of its size
    caution: Float[Array, ""] = 0.0  # the IoU that a box must be expected to gain over its label
    decision: Float[Array, ""] = 0.0  # the verdict, as an array can hold it
    pull: Float[Array, ""] = 0.0  # of a segmenter's mask on the extent of a box, from 0 to 1
    shift: Float[Array, " 2"] = np.zeros(2)  # image pixels from a box that is found to a person's

    @property
    def verdict(self) -> Verdict:
        return Verdict(int(self.decision))

    @property
    def hugging(self) -> Float[Array, ""]:
        """0 for labels that are hulls of boxes, up to 1 for those that hug rounded objects."""
        return jnp.minimum((self.roundness - 1) / 0.3, 1)
