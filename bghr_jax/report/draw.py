"""Rotated boxes drawn on RGB images."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from bghr_jax.data.atomic import write_whole
from bghr_jax.geometry.boxes import box_to_quad

Image = UInt8[np.ndarray, "h w 3"]

# Light enough to stand out on aerial images and to carry black text.
_PALETTE = (
    "00e5ff", "ff6ec7", "b6ff3b", "ffffff", "b69cff", "ff8a3d", "3dffb5", "ff6b6b",
    "6cb2ff", "ffd60a", "e879f9", "d9c58b", "7fd67f", "ffc2d1", "b0c4d4", "f3ff9e",
)  # fmt: skip
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MAX_TAGS = 100
_SUBPIXEL_BITS = 4


def class_colour(label: int) -> str:
    """The colour of a class in every picture and page, as `#rrggbb`."""
    return "#" + _PALETTE[label % len(_PALETTE)]


def draw_boxes(
    image: Image,
    boxes: Float[np.ndarray, "n 5"],
    labels: Int[np.ndarray, " n"],
    classes: Sequence[str],
    scores: Float[np.ndarray, " n"] | None = None,
) -> Image:
    """A copy of the image with the boxes outlined, and named where there is room."""
    canvas = np.array(image, order="C")
    labels = np.asarray(labels)
    quads = box_to_quad(np.asarray(boxes)) - 0.5  # OpenCV puts pixel centres on whole numbers
    colours = [tuple(bytes.fromhex(class_colour(label)[1:])) for label in labels]
    thickness = 1 if max(canvas.shape) < 500 else 2
    taken = np.zeros(canvas.shape[:2], np.uint8)
    for quad, colour in zip(quads, colours, strict=True):
        corners = np.round(quad * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(canvas, [corners], True, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        cv2.fillConvexPoly(taken, corners, 1, shift=_SUBPIXEL_BITS)

    def name(row: int, force: bool) -> bool:
        text = classes[labels[row]] + ("" if scores is None else f" {scores[row]:.2f}")
        return _tag(canvas, taken, text, quads[row], colours[row], force)

    named = {labels[row] for row in range(len(labels))[:_MAX_TAGS] if name(row, force=False)}
    for label in set(labels) - named:  # every colour is explained at least once
        name(int(np.argmax(labels == label)), force=True)
    return canvas


def contact_sheet(images: Sequence[Image]) -> Image:
    """The images on a grid that is wider than tall, each in a cell as big as the largest."""
    gap = 4
    rows = max(1, math.isqrt(len(images) * 2 // 3))
    columns = math.ceil(len(images) / rows)
    height, width = (max(image.shape[axis] for image in images) + gap for axis in (0, 1))
    sheet = np.full((rows * height - gap, columns * width - gap, 3), 255, np.uint8)
    for index, image in enumerate(images):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + image.shape[0], left : left + image.shape[1]] = image
    return sheet


def encode(image: Image, suffix: str) -> bytes:
    """The bytes of an image file of the kind that the suffix names."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes()


def save_picture(path: Path, image: Image) -> None:
    """Writes the image in the format of the path's suffix, making its folder if need be."""
    write_whole(path, encode(image, path.suffix))


def _tag(
    canvas: Image,
    taken: UInt8[np.ndarray, "h w"],
    text: str,
    quad: Float[np.ndarray, "4 2"],
    colour: tuple[int, ...],
    force: bool,
) -> bool:
    """Writes text over or under a box, unless it would hide what is `taken`. Says if it did."""
    scale = float(np.clip(max(canvas.shape) / 1400, 0.33, 0.7))
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = width + 4, height + descent + 1
    highest, lowest = quad[quad[:, 1].argmin()], quad[quad[:, 1].argmax()]
    for x, y in ((highest[0], highest[1] - height - 1), (lowest[0], lowest[1] + 3)):
        left = int(max(0, min(x - width / 2, canvas.shape[1] - width)))
        top = int(max(0, min(y, canvas.shape[0] - height)))
        strip = np.s_[top : top + height, left : left + width]
        if force or not taken[strip].any():
            canvas[strip], taken[strip] = colour, 1
            origin = left + 2, top + height - descent - 1
            cv2.putText(canvas, text, origin, _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
            return True
    return False
