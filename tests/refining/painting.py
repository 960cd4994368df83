"""Images whose true boxes are known."""

from pathlib import Path

import cv2
import numpy as np

from bghr_jax import geometry
from bghr_jax.data.records import Objects, Sample

CELL = 64


def boxes_on_grid(rng, across=6, aspect=(3, 4), angle=(-np.pi / 2, np.pi / 2)):
    count = across**2
    centres = (np.indices((across, across)).reshape(2, -1).T + 0.5) * CELL
    lengths = rng.uniform(30, 46, count)
    sides = np.column_stack([lengths, lengths / rng.uniform(*aspect, count)])
    return np.column_stack(
        [centres + rng.uniform(-4, 4, (count, 2)), sides, rng.uniform(*angle, count)]
    )


def paint(rng, boxes, rounded=False, contrast=120, speckle=False):
    """Bright rectangles, or the ellipses inside them, on mottled ground."""
    side = round(np.sqrt(len(boxes))) * CELL
    pixels = np.stack(np.meshgrid(*[np.arange(side) + 0.5] * 2), axis=-1)
    cover = np.zeros((side, side))
    for box in boxes:
        x, y = (box[:2] // CELL * CELL).astype(int)
        cell = np.s_[y : y + CELL, x : x + CELL]
        offsets, half = abs(geometry.rotate(pixels[cell] - box[:2], -box[4])), box[2:4] / 2
        radius = np.linalg.norm(offsets / half, axis=-1)
        inside = (1 - radius) * half[1] if rounded else (half - offsets).min(axis=-1)
        cover[cell] = np.clip(inside + 0.5, 0, 1)
    image = 50 + contrast * cover + cv2.GaussianBlur(rng.normal(0, 30, cover.shape), (0, 0), 2)
    grain = image * rng.gamma(3, 1 / 3, cover.shape) if speckle else rng.normal(image, 3)
    return np.dstack([grain.clip(0, 255).astype(np.uint8)] * 3)


def sample_of(folder, image, hboxes, label=0):
    path = Path(folder, f"{len(list(folder.iterdir()))}.png")
    cv2.imwrite(str(path), image)
    count = len(hboxes)
    flags, quads = np.zeros(count, bool), np.full((count, 4, 2), np.nan)
    objects = Objects(np.full(count, label), hboxes, quads, flags, flags)
    return Sample(path.stem, path, image.shape[1::-1], objects)


def iou(boxes, truth):
    return np.asarray(geometry.rotated_iou(boxes, truth))
