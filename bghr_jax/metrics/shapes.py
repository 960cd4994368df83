"""The truth and the detections of many images, each as one table of polygons."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.data.records import Detections, Objects
from bghr_jax.geometry.boxes import box_to_quad, hbox_to_quad, quad_to_box, quad_to_hbox


class Truth(NamedTuple):
    """Every labelled object, in the shape that it is scored as."""

    images: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    quads: Float[np.ndarray, "n 4 2"]
    rotated: Bool[np.ndarray, " n"]
    difficult: Bool[np.ndarray, " n"]
    ignore: Bool[np.ndarray, " n"]

    @classmethod
    def of(cls, images: Sequence[Objects], as_rectangles: bool) -> Self:
        quads = np.concatenate([_quads(objects) for objects in images])
        return cls(
            _image_indices(images),
            np.concatenate([objects.labels for objects in images]).astype(int),
            box_to_quad(quad_to_box(quads)) if as_rectangles else quads,
            *(
                np.concatenate([getattr(objects, flag) for objects in images]).astype(bool)
                for flag in ("rotated", "difficult", "ignore")
            ),
        )

    @property
    def horizontal(self) -> bool:
        """Whether there are objects, and none has a rotated shape."""
        rotated = self.rotated[~self.ignore]
        return len(rotated) > 0 and not rotated.any()


class Found(NamedTuple):
    """Every detection, in the shape that it is scored as."""

    images: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    quads: Float[np.ndarray, "n 4 2"]
    scores: Float[np.ndarray, " n"]

    @classmethod
    def of(cls, images: Sequence[Detections | Objects], as_hulls: bool) -> Self:
        quads = np.concatenate([_quads(found) for found in images])
        return cls(
            _image_indices(images),
            np.concatenate([found.labels for found in images]).astype(int),
            hbox_to_quad(quad_to_hbox(quads)) if as_hulls else quads,
            np.concatenate([np.asarray(found.scores, np.float64) for found in images]),
        )


def _image_indices(images: Sequence[Detections | Objects]) -> Int[np.ndarray, " n"]:
    return np.arange(len(images)).repeat([len(image.labels) for image in images])


def _quads(image: Detections | Objects) -> Float[np.ndarray, "n 4 2"]:
    if isinstance(image, Detections):
        boxes = np.asarray(image.boxes, np.float64).reshape(-1, 5)
        return box_to_quad(np.where(np.isinf(boxes), np.nan, boxes))  # NaN quietly matches nothing
    return image.outlines
