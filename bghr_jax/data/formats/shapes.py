"""What the readers share: the shapes in a label file, and the way from them to `Objects`."""

import dataclasses
import functools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from bghr_jax.data import limits
from bghr_jax.data.records import Objects
from bghr_jax.errors import InputError
from bghr_jax.geometry import boxes

MARK_LENGTH = 13
NOT_BOXES = "points and lines, which are not boxes"
_HULL_POINTS = 128


class Shape(NamedTuple):
    """One object as a file gives it: a horizontal box, an outline, or both."""

    name: str
    where: int | str  # a line number, or a place in a JSON file
    hbox: Sequence[float] | None = None
    outline: Sequence[float] | None = None  # x, y of each corner or point; or a `rotated_box`
    difficult: bool = False
    ignore: bool = False
    scored: bool = False  # a detection, whose score is not kept
    unturned: bool = False  # of a kind that its tool cannot turn
    fixed: bool = False  # of a kind that is never rewritten, such as a circle; masks always are
    mark: Sequence[float] | None = None  # see `marks`


@dataclasses.dataclass
class Annotation:
    """One image's labels. `objects.labels` means nothing until the classes are known."""

    file: Path
    format: str
    names: list[str]
    places: list[int | str]
    objects: Objects
    size: tuple[int, int] | None = None  # the image's, as the file declares it
    scored: bool = False
    key: str = ""  # which image, in a file for many
    orientation: int = 1  # by which the objects have been turned
    fixed: Sequence[bool] = ()
    marks: Float[np.ndarray, "n 13"] | None = None  # NaN where an object has none


class Collection(NamedTuple):
    """What a file for many images holds."""

    classes: list[str]
    images: list[tuple[str, Annotation]]  # by the image's name or path
    headings: set[str]  # the classes that are only the headings of others
    subsets: dict[str, str]  # by `Annotation.key`, where the file names them


def annotation(
    file: Path,
    format: str,
    shapes: Sequence[Shape],
    size: tuple[int, int] | None = None,
    key: str = "",
) -> Annotation:
    if len(shapes) > limits.OBJECTS_PER_IMAGE:
        raise InputError(f"{file}: over the limit of {limits.OBJECTS_PER_IMAGE:,} objects an image")
    names, places, hboxes, outlines, difficult, ignore, scored, unturned, fixed, marks = (
        zip(*shapes, strict=True) if shapes else [()] * len(Shape._fields)
    )
    quads, hulls, polygons = _geometry(outlines)
    given = (
        hboxes if hulls is None else [hulls[i] if h is None else h for i, h in enumerate(hboxes)]
    )
    ignored = [flag or is_dont_care(name) for flag, name in zip(ignore, names, strict=True)]
    objects = Objects(
        labels=np.zeros(len(shapes), np.int32),
        hboxes=np.array(given, float).reshape(-1, 4),
        quads=quads,
        difficult=np.array(difficult, bool),
        ignore=np.array(ignored, bool),
        unturned=np.array(unturned, bool),
        polygons=polygons,
    )
    declared = size if size and min(size) > 0 else None  # some tools write 0 for "unknown"
    found = Annotation(file, format, list(names), list(places), objects, declared, any(scored), key)
    found.fixed = fixed
    if any(marks):
        found.marks = np.array([mark or [np.nan] * MARK_LENGTH for mark in marks])
    return found


def locate(file: Path, where: int | str) -> str:
    return f"{file}:{where}" if isinstance(where, int) else f"{file}: {where}"


def numbers(values: Sequence[Any]) -> list[float]:
    """Coordinates as floats. The `ValueError` names the first that is not one."""
    try:
        parsed = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        if len(values) == 1:
            raise ValueError(f"{quote(values[0])} is not a number") from None
        return [number for value in values for number in numbers([value])]
    if not sum(map(abs, parsed)) <= limits.COORDINATE:
        for value, number in zip(values, parsed, strict=True):
            if not abs(number) <= limits.COORDINATE:
                raise ValueError(f"{quote(value)} is not a number within ±{limits.COORDINATE:,.0f}")
    return parsed


def quote(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:60]}...")


@functools.lru_cache(maxsize=limits.CLASSES)
def class_name(text: str) -> str:
    """A name with single spaces, and accents composed one way whichever system wrote them."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not name:
        raise ValueError("the class name is empty")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise ValueError(f"the class name {name[:60]!a} holds a control character")
    return name


def class_key(name: str) -> str:
    """What spellings of a class have in common: `Storage Tank` and `storage-tank` share a key."""
    return name.casefold().replace(" ", "-").replace("_", "-")


def class_numbers(names: Sequence[str], among: Sequence[str]) -> Int[np.ndarray, " n"]:
    """Where each name is among the others: as it is spelt, else in another spelling, else -1."""
    exact = {name: number for number, name in enumerate(among)}
    loose = {class_key(name): number for number, name in enumerate(among)}
    return np.array([exact.get(name, loose.get(class_key(name), -1)) for name in names], int)


def is_dont_care(name: str) -> bool:
    return name.lower() in ("dontcare", "__ignore__")  # KITTI's name, and LabelMe's


def rotated_box(cx: float, cy: float, w: float, h: float, angle: float) -> list[float]:
    """An outline of five numbers. A file's are all turned into corners at once."""
    if w < 0 or h < 0:
        raise ValueError(f"the box has a negative side: {w:g} x {h:g}")
    return [cx, cy, w, h, angle]


def turned_hbox(
    hbox: Sequence[float], degrees: float
) -> tuple[Sequence[float] | None, list[float]]:
    """A shape's `hbox` and `outline`, from a box as it was before turning, which CVAT gives."""
    x0, y0, x1, y1 = hbox
    outline = rotated_box((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, math.radians(degrees))
    return None if degrees else hbox, outline


def before_turning(box: Sequence[float]) -> tuple[list[float], float]:
    """The reverse: a horizontal box, and the degrees from 0 to 360 by which to turn it."""
    cx, cy, w, h, angle = box
    hbox = rounded([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2])
    return hbox, round(round(math.degrees(angle), 4) % 360, 4)


def rounded(values: Iterable[float], digits: int = 4) -> list[float]:
    return [round(value, digits) + 0.0 for value in values]


def between(x0: float, y0: float, x1: float, y1: float) -> tuple[float, float, float, float]:
    """The horizontal box between two opposite corners, dragged in either direction."""
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def upright_corners(x0: float, y0: float, x1: float, y1: float) -> list[float]:
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def is_mask(outline: Sequence[float]) -> bool:
    """Whether an outline is more than a box, whose first corner some tools repeat at the end."""
    return len(outline) not in (5, 8) and (len(outline) != 10 or outline[:2] != outline[8:])


def _geometry(
    outlines: Sequence[Sequence[float] | None],
) -> tuple[Float[np.ndarray, "n 4 2"], Float[np.ndarray, "n 4"] | None, Shaped[np.ndarray, " n"]]:
    """The outlines as `Objects` holds them: quads, hulls and polygons."""
    quads, convex = np.full((len(outlines), 4, 2), np.nan), np.full(len(outlines), None)
    if not any(outlines):
        return quads, None, convex
    drawn = [(row, outline) for row, outline in enumerate(outlines) if outline]
    corners = {row: outline for row, outline in drawn if len(outline) == 8}
    turned = {row: outline for row, outline in drawn if len(outline) == 5}
    polygons = {row: outline for row, outline in drawn if len(outline) not in (5, 8)}
    if corners:
        quads[list(corners)] = boxes.uncross(np.reshape(list(corners.values()), (-1, 4, 2)))
    if turned:
        quads[list(turned)] = boxes.box_to_quad(np.array(list(turned.values())))
    hulls = boxes.quad_to_hbox(quads)
    if polygons:
        points = [np.reshape(outline, (-1, 2)) for outline in polygons.values()]
        outer = list(map(_convex, points))
        quads[list(polygons)] = _smallest_rectangles(outer)
        hulls[list(polygons)] = [boxes.quad_to_hbox(polygon) for polygon in points]
        for row, polygon in zip(polygons, outer, strict=True):
            convex[row] = polygon if is_mask(polygons[row]) else None
    return quads, hulls, convex


def _convex(points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "k 2"]:
    """Fitting costs the square of the number of points, so this keeps only those that matter."""
    import cv2

    hull = cv2.convexHull(points.astype(np.float32), returnPoints=False).ravel().astype(int)
    return points[hull[:: len(hull) // _HULL_POINTS + 1]]


def _smallest_rectangles(hulls: list[np.ndarray]) -> Float[np.ndarray, "n 4 2"]:
    length = max(map(len, hulls))
    padded = np.stack([np.resize(hull, (length, 2)) for hull in hulls])
    batches = np.split(padded, range(256, len(padded), 256))
    return boxes.box_to_quad(np.concatenate([boxes.quad_to_box(batch) for batch in batches]))
