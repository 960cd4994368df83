"""Padding that brings a tile to a compiled size, alike in training and in prediction."""

import functools

import numpy as np
from jaxtyping import UInt8

from bghr_jax.models.network import MEAN_COLOUR


def pad_to(
    pixels: UInt8[np.ndarray, "h w 3"], shape: tuple[int, ...]
) -> UInt8[np.ndarray, "height width 3"]:
    """The pixels at the top left of a blank canvas of this height and width."""
    if pixels.shape[:2] == shape:
        return pixels
    canvas = blank(shape).copy()
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    return canvas


@functools.cache
def blank(shape: tuple[int, ...]) -> UInt8[np.ndarray, "height width 3"]:
    return np.full((*shape, 3), MEAN_COLOUR.round(), np.uint8)
