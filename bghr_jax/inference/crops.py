"""Each detected object, cut out of its image and straightened."""

import collections
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from bghr_jax.data import files
from bghr_jax.data.images import Raster, open_image
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.records import Detections
from bghr_jax.geometry import box_to_hbox, hbox_to_box, rotate
from bghr_jax.inference.detector import Detector, Image
from bghr_jax.report import draw

CROPS = "crops/"


def straightened(raster: Raster, box: Float[np.ndarray, " 5"]) -> draw.Image:
    """The box's pixels at the image's resolution, with `w` across. Outside the image is black."""
    size, hull = np.maximum(box[2:4].round(), 1).astype(int), box_to_hbox(box)
    low = np.clip(np.floor(hull[:2]) - 1, 0, np.subtract(raster.size, 1))
    high = np.clip(np.ceil(hull[2:]) + 1, low + 1, raster.size)
    turn = rotate(np.eye(2), box[4]).T
    shift = box[:2] - low - 0.5 - turn @ (size - 1) / 2  # OpenCV's pixel centres are whole numbers
    pixels, flags = raster.read((*low, *high)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, np.column_stack([turn, shift]), size.tolist(), flags=flags)


class CropWriter:
    """Writes `crops/<class>/<name>_<row>.png`, if crops are `wanted` or the name had some."""

    def __init__(
        self, destination: Destination, detector: Detector, recipe: str, wanted: bool
    ) -> None:
        self._destination, self._detector = destination, detector
        self._recipe, self._wanted = recipe, wanted
        self._earlier: dict[str, set[str]] = collections.defaultdict(set)
        for file in destination.ledger.present():
            if file.startswith(CROPS):
                self._earlier[file.split("/", 2)[2].rpartition("_")[0]].add(file)

    def write(self, name: str, image: Image, found: Detections, origin: Mapping[str, Path]) -> None:
        """`origin` names the file that the image is, or is a frame of."""
        if not (self._wanted or name in self._earlier):
            return
        destination, detector = self._destination, self._detector
        classes = [detector.classes[label] for label in found.labels]
        names = [f"{CROPS}{files.safe_name(c)}/{name}_{row}.png" for row, c in enumerate(classes)]
        destination.remove(self._earlier[name].difference(names))
        if all(destination.holds(file, origin, self._recipe) for file in names):
            return
        level = np.isin(classes, detector.config.method.angle_free or ())  # tall ones stay tall
        boxes = np.where(level[:, None], hbox_to_box(box_to_hbox(found.boxes)), found.boxes)
        with open_image(image, detector.scaling) as raster:
            for file, box in zip(names, boxes, strict=True):
                content = draw.encode(straightened(raster, box), ".png")
                destination.write(file, content, origin, self._recipe)
