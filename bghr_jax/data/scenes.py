"""Generated aerial scenes: long objects on cluttered ground, for the demo and for tests."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from bghr_jax.data.formats import dota
from bghr_jax.data.records import Objects
from bghr_jax.geometry.boxes import box_to_hbox, box_to_quad, rotate

Image = UInt8[np.ndarray, "h w 3"]
Box = Float[np.ndarray, " 5"]
Colour = tuple[int, int, int]
Patch = tuple[float, float, float, float, Colour]  # from and to along, from and to across; 0 to 1


class _Kind(NamedTuple):
    length: tuple[float, float]  # pixels
    aspect: tuple[float, float]
    body: Colour
    patches: list[Patch]  # painted over the body, in order


_GLASS = (30, 42, 56)
_KINDS = {
    "bus": _Kind(
        (28, 48),
        (3, 4),
        (244, 188, 36),
        [(0.85, 0.94, 0.12, 0.88, _GLASS), (0.04, 0.08, 0.18, 0.82, _GLASS)]
        + [(at, at + 0.1, 0.3, 0.7, (255, 240, 190)) for at in (0.18, 0.4, 0.62)],
    ),
    "truck": _Kind(
        (42, 68),
        (4, 5.5),
        (238, 240, 243),
        [(at, at + 0.015, 0.1, 0.9, (190, 196, 206)) for at in np.arange(0.08, 0.7, 0.1)]
        + [
            (0.76, 1, 0, 1, (214, 48, 42)),
            (0.76, 0.79, 0, 1, _GLASS),
            (0.9, 0.95, 0.1, 0.9, _GLASS),
        ],
    ),
    "solar-panel": _Kind(
        (36, 64),
        (3, 4.5),
        (120, 156, 216),
        [
            (0.015 + column * 0.164, 0.165 + column * 0.164, row, row + 0.42, (24, 52, 140))
            for column in range(6)
            for row in (0.05, 0.53)
        ],
    ),
    "pipes": _Kind(
        (56, 80),
        (5.5, 7),
        (186, 78, 28),
        [(0, 1, at, at + 0.17, (250, 146, 72)) for at in (0.08, 0.41, 0.74)]
        + [(at, at + 0.025, 0, 1, (70, 44, 34)) for at in (0.18, 0.8)],
    ),
}
CLASSES = tuple(_KINDS)

_SOILS = np.array([(88, 116, 72), (112, 128, 80), (136, 128, 98), (104, 110, 100), (74, 102, 78)])
_ROOFS = np.array([(150, 146, 142), (138, 104, 92), (96, 104, 114), (164, 156, 134)])
_UNIT_AREA = 128 * 128  # counts below are per this many pixels
_GAP = 2  # least distance between two objects, in pixels


def generate(seed: int | Sequence[int], size: int) -> tuple[Image, Objects]:
    """A square RGB scene and its labels. Objects keep their size in pixels as the scene grows."""
    rng = np.random.default_rng(seed)
    labels, boxes = _lay_out(rng, size)
    image = _ground(rng, size)
    _add_clutter(rng, image)
    for label, box in zip(labels, boxes, strict=True):
        _paste(
            image, _texture(CLASSES[label]), box, tint=rng.normal(rng.uniform(0.88, 1.04), 0.015, 3)
        )
    grain = rng.integers(0, 10, (size, size), np.uint8)
    image = cv2.add(image, cv2.cvtColor(grain, cv2.COLOR_GRAY2RGB))
    unflagged = np.zeros(len(labels), bool)
    return image, Objects(labels, box_to_hbox(boxes), box_to_quad(boxes), unflagged, unflagged)


def write_dataset(folder: Path, counts: Mapping[str, int], size: int) -> None:
    """Writes `counts[split]` scenes for each split in DOTA's layout. No two splits share one."""
    for split, count in counts.items():
        images, labels = folder / split / "images", folder / split / "labelTxt"
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(exist_ok=True)
        for index in range(count):
            image, objects = generate((zlib.crc32(split.encode()), index), size)
            name = f"{split}_{index:05d}"
            (images / f"{name}.png").write_bytes(cv2.imencode(".png", image[..., ::-1])[1].data)
            (labels / f"{name}.txt").write_text(dota.to_text(objects, CLASSES))


def _lay_out(rng: np.random.Generator, size: int) -> tuple[np.ndarray, Float[np.ndarray, "n 5"]]:
    """Labels and boxes that lie apart and inside the scene."""
    count = max(1, round(rng.uniform(2.5, 6.5) * size**2 / _UNIT_AREA))
    labels = rng.integers(len(CLASSES), size=count, dtype=np.int32)
    boxes = np.zeros((count, 5), np.float32)
    placed = np.zeros(count, bool)
    for index, label in enumerate(labels):
        kind = _KINDS[CLASSES[label]]
        length = min(rng.uniform(*kind.length), 0.75 * size)
        shape = length, length / rng.uniform(*kind.aspect), rng.uniform(-np.pi, np.pi)
        reach = box_to_hbox(np.array([0, 0, *shape]))[2:] + 1
        # Only the place is drawn again, so that crowding favours no angle.
        for centre in rng.uniform(reach, size - reach, (30, 2)):
            boxes[index] = *centre, *shape
            near = placed & (np.abs(boxes[:, :2] - centre).max(1) < boxes[:, 2] + length)
            if not any(_touch(boxes[index], other) for other in boxes[near]):
                placed[index] = True
                break
    return labels[placed], boxes[placed]


def _touch(*pair: Box) -> bool:
    a, b = (
        ((x, y), (w + _GAP, h + _GAP), np.degrees(angle))
        for x, y, w, h, angle in (box.tolist() for box in pair)
    )
    return cv2.rotatedRectangleIntersection(a, b)[0] != cv2.INTERSECT_NONE


def _ground(rng: np.random.Generator, size: int) -> Image:
    """Patches of soil that run into each other, mottled at two finer scales."""

    def spread(cells: np.ndarray) -> np.ndarray:
        return cv2.resize(cells.astype(np.uint8), (size, size), interpolation=cv2.INTER_CUBIC)

    def grid(cell: int) -> tuple[int, int]:
        return size // cell + 2, size // cell + 2

    soil = spread(rng.choice(_SOILS - 14, grid(56)))
    mottle = spread(rng.integers(0, 14, grid(12))) + spread(rng.integers(0, 12, grid(3)))
    return cv2.add(soil, cv2.cvtColor(mottle, cv2.COLOR_GRAY2RGB))


def _add_clutter(rng: np.random.Generator, image: Image) -> None:
    """Paints what is not labelled: roads with long straight edges, square roofs, trees, stones."""
    size = len(image)

    def places(density: float) -> np.ndarray:
        return rng.integers(0, size, (rng.poisson(density * size**2 / _UNIT_AREA), 2))

    def disc(centre: np.ndarray, radius: float, colour: np.ndarray) -> None:
        cv2.circle(image, centre.tolist(), round(radius), colour.tolist(), -1, cv2.LINE_AA)

    for _ in range(rng.poisson(size / 128)):
        along = rotate(np.array([2.0 * size, 0]), rng.uniform(0, np.pi))
        ends = (rng.uniform(0, size, 2) + np.stack([-along, along])).astype(int).tolist()
        width, grey = int(rng.integers(8, 18)), int(rng.integers(78, 108))
        for colour, thickness in (((134, 130, 114), width + 3), ((grey, grey, grey + 4), width)):
            cv2.line(image, ends[0], ends[1], colour, thickness, cv2.LINE_AA)
    for centre in places(1):
        box = np.array([*centre, *rng.uniform(14, 20, 2), rng.uniform(-np.pi, np.pi)])
        slopes = np.repeat([[[1.0]], [[0.8]]], 8, axis=0) * rng.choice(_ROOFS)
        _paste(image, slopes.astype(np.float32), box, tint=np.ones(3))
    for centre in places(8):
        disc(centre, rng.uniform(1, 2), np.array([150, 146, 130]) * rng.uniform(0.7, 1.2))
    for grove in places(2.5):
        for centre in grove + rng.integers(-9, 10, (rng.integers(1, 5), 2)):
            radius, leaves = rng.uniform(3, 7), np.array([46, 84, 46]) * rng.uniform(0.85, 1.2)
            disc(centre + 1, radius, leaves * 0.65)
            disc(centre, radius, leaves)
            disc(centre - 1, radius / 2, leaves * 1.2)


@functools.cache
def _texture(name: str) -> Float[np.ndarray, "h w 3"]:
    height, width = 32, 128
    texture = np.full((height, width, 3), _KINDS[name].body, np.float32)
    for x0, x1, y0, y1, colour in _KINDS[name].patches:
        rows = slice(round(y0 * height), round(y1 * height))
        texture[rows, round(x0 * width) : round(x1 * width)] = colour
    return texture


def _paste(image: Image, texture: Float[np.ndarray, "h w 3"], box: Box, tint: np.ndarray) -> None:
    """Stretches a texture over a box. A pixel on the edge is mixed by how much of it is covered."""
    x0, y0, x1, y1 = np.clip(box_to_hbox(box) + np.array([-1, -1, 2, 2]), 0, len(image)).astype(int)
    cx, cy, w, h, angle = box.tolist()
    x = np.arange(x0, x1, dtype=np.float32) + (0.5 - cx)
    y = np.arange(y0, y1, dtype=np.float32)[:, None] + (0.5 - cy)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    along, across = x * cos + y * sin, y * cos - x * sin
    cover = (w / 2 + 0.5 - abs(along)).clip(0, 1) * (h / 2 + 0.5 - abs(across)).clip(0, 1)

    columns, rows = int(w) + 1, int(h) + 1
    sprite = cv2.resize(texture, (columns, rows), interpolation=cv2.INTER_AREA) * tint
    colours = cv2.remap(
        sprite.clip(0, 255).astype(np.uint8),
        (along / w + 0.5) * columns - 0.5,
        (across / h + 0.5) * rows - 0.5,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    )
    image[y0:y1, x0:x1] = cv2.blendLinear(colours, image[y0:y1, x0:x1], cover, 1 - cover)
