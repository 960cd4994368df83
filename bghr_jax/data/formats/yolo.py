"""YOLO text: rows `class cx cy w h` or `class x1 y1 ... x4 y4`, as fractions or in pixels.

A detector's rows go on with a confidence, and a tracker's with an id too. Both are dropped.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from bghr_jax.data import limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import dota, rows, shapes
from bghr_jax.data.formats.marks import Changes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.data.records import Objects
from bghr_jax.errors import InputError
from bghr_jax.geometry import boxes

_SLACK = 0.009  # Ultralytics allows 0.01
_LARGEST_FRACTION = 2.0  # boxes may overhang the image, but a larger value must be in pixels
_ADVICE = "Give each box as its centre and size, in fractions of the image"


class Dialect(NamedTuple):
    """What one row cannot show, but a folder's rows can."""

    detected: bool = False  # a detector wrote them, so a row may end in a confidence and an id
    doubt: str = ""  # why they cannot be read


def dialect_of(sample: Sequence[Sequence[float]]) -> Dialect:
    """From some rows, each without its class."""
    lengths = {len(row) for row in sample}
    if len(lengths) == 1 and all(map(_ends_in_keypoints, sample)):
        return Dialect(doubt="the extra columns look like keypoints; keep the first five")
    if all(len(r) < 6 and _in_pixels(r[:4]) and r[0] < r[2] and r[1] < r[3] for r in sample):
        return Dialect(doubt=f"these pixels could be `xmin ymin xmax ymax`. {_ADVICE}")
    if any(map(_shows_track, sample)):
        return Dialect(detected=True)
    # An id of 0 or 1 could also be a polygon's corner on the edge of the image.
    if lengths in ({6}, {10}) and all(_track_of(r) is not None and 0 < r[-2] < 1 for r in sample):
        if len(sample) > 2 or lengths == {10}:
            return Dialect(detected=len(sample) > 2)
        return Dialect(
            doubt="this is a triangle, or a box with extra columns for its confidence and "
            "track; remove the extra columns, or repeat the triangle's last corner"
        )
    scored = [0 < row[-1] <= 1 if len(row) % 2 else _track_of(row) is not None for row in sample]
    return Dialect(detected=all(scored) and any(n % 2 and n != 7 for n in lengths))


def read(
    file: Path,
    text: str,
    size: tuple[int, int],
    names: Sequence[str],
    dialect: Dialect,
    findings: Findings,
) -> Annotation:
    """Without `names`, each class is named by its number."""

    def split(fields: list[str], line: int) -> _Row:
        index, *values = shapes.numbers(fields)
        return _Row(line, _name(index, names), values, 0)

    whole, parsed, found = rows.parse_rows(file, text, split, findings), [], []
    if dialect.doubt and whole:
        raise InputError(f"{file}:{whole[0].line}: {dialect.doubt}")
    detected = dialect.detected or any(_shows_track(row.values) for row in whole)
    for row in whole:
        try:
            extra = _extra_columns(row.values, detected=detected)
            parsed.append(row._replace(values=row.values[:-extra], extra=extra) if extra else row)
        except ValueError as error:
            findings.problem(f"{file}:{row.line}", error)
    in_pixels = 2 * sum(_in_pixels(row.values) for row in parsed) > len(parsed)
    plain_boxes = any(len(row.values) == 4 and not row.extra for row in parsed)
    for row in parsed:
        try:
            if plain_boxes and len(row.values) == 4 and row.extra:
                raise ValueError(
                    f"found {5 + row.extra} fields, with extra columns that other rows lack"
                )
            found.append(_pixel_shape(row, size) if in_pixels else _shape(row, size))
        except ValueError as error:
            findings.problem(f"{file}:{row.line}", error)
    if in_pixels:
        findings.warn("YOLO files in pixels, read as `class cx cy w h` or as corners", file)
    format = "yolo-obb" if any(shape.outline for shape in found) else "yolo"
    return shapes.annotation(file, format, found)


def rewrite(file: Path, changes: Changes) -> bytes:
    """As YOLO-OBB, in which every row has to be four corners, as fractions."""
    (sample, edits), numbers = changes[""], itertools.count()
    detected = bool(sample.source and sample.source.scored)
    quads = within_bounds(sample.objects.outlines, sample.size)

    def edit_row(fields: list[str]) -> tuple[slice, list[str]] | None:
        row, values = next(numbers), shapes.numbers(fields[1:])
        count = len(values) - _extra_columns(values, detected=detected)
        if row not in edits and count == 8 and is_normalised(values[:8]):
            return None
        quad = np.reshape(edits[row].corners, (4, 2)) if row in edits else quads[row]
        return slice(1, count + 1), _fractions(quad, sample.size)

    return rows.edit_rows(file, edit_row)


def is_normalised(values: Sequence[float]) -> bool:
    """Whether coordinates are fractions. A long box on a small tile can have one far corner."""
    largest = max(map(abs, values))
    return largest <= _LARGEST_FRACTION or (
        len(values) == 8 and max(abs(sum(values[::2])), abs(sum(values[1::2]))) <= 4 * 1.5
    )


def to_text(objects: Objects, size: tuple[int, int]) -> str:
    """A row of corners for each object. Detections end in their score."""
    quads = within_bounds(objects.outlines, size) if objects.scores is None else objects.outlines
    lines = [
        [str(label), *_fractions(quad, size)]
        for label, quad in zip(objects.labels, quads, strict=True)
    ]
    for row, score in zip(lines, () if objects.scores is None else objects.scores, strict=False):
        row.append(dota.format_score(score))
    return "".join(" ".join(row) + "\n" for row in lines)


def within_bounds(
    quads: Float[np.ndarray, "n 4 2"], size: tuple[int, int]
) -> Float[np.ndarray, "n 4 2"]:
    """Ultralytics drops a whole image if one hull is larger than the image or centred outside it.

    Such a box is shrunk or moved just enough, and keeps its angle.
    """
    quads = quads / size
    hulls = boxes.hbox_to_box(boxes.quad_to_hbox(quads))[:, None]
    centres, excess = hulls[..., :2], hulls[..., 2:4].max(axis=-1, keepdims=True) / (1 + _SLACK)
    return (centres.clip(-_SLACK, 1 + _SLACK) + (quads - centres) / np.maximum(excess, 1)) * size


def _fractions(quad: Float[np.ndarray, "4 2"], size: tuple[int, int]) -> list[str]:
    return [f"{value:.8f}" for value in (quad / size).ravel().tolist()]


class _Row(NamedTuple):
    line: int
    name: str
    values: list[float]
    extra: int  # the number of columns dropped from their end


def _ends_in_keypoints(row: Sequence[float]) -> bool:
    """A box, and then an x, a y and a visibility for each."""
    triples = len(row) > 4 and len(row) % 3 == 1
    return triples and is_normalised(row) and all(flag in (0, 1, 2) for flag in row[6::3])


def _track_of(row: Sequence[float]) -> float | None:
    """The id, if the row could end in a confidence and an id, in either order."""
    if len(row) < 6 or len(row) % 2 or len(row) == 8:
        return None
    score, track = row[-2:] if row[-1].is_integer() and row[-2] <= 1 else row[:-3:-1]
    return track if 0 <= score <= 1 and track.is_integer() else None


def _shows_track(row: Sequence[float]) -> bool:
    """Whether the row ends in an id that cannot be a coordinate."""
    if (_track_of(row) or 0) < 2:
        return False
    return is_normalised(row[:-2]) or not all(value.is_integer() for value in row[-2:])


def _extra_columns(values: list[float], *, detected: bool) -> int:
    count = len(values)
    if count >= 4 and count % 2 == 0:
        return 2 if detected and _track_of(values) is not None else 0
    if count == 5 and not 0 <= values[4] <= 1:
        raise ValueError(
            f"the extra column holds {values[4]:g}, which is no confidence. If it is a track's id, "
            "remove it; if it is an angle, give the four corners instead"
        )
    one_extra = count in (5, 9) or (count > 5 and detected)
    if one_extra and (0 <= values[-1] <= 1 or values[-1].is_integer()):  # a confidence, or an id
        return 1
    raise ValueError(
        "expected a class number, then `cx cy w h` or the x and y of each corner, "
        f"but found {count + 1} fields" + ("; remove any extra columns" if count > 4 else "")
    )


def _shape(row: _Row, scale: tuple[int, int], *, fractions: bool = True) -> Shape:
    if fractions and not is_normalised(row.values):
        advice = "; remove any extra columns" if len(row.values) > 4 else ""
        raise ValueError(f"YOLO coordinates are fractions of the image, but these are not{advice}")
    if len(row.values) > 4:
        scales = scale * (len(row.values) // 2)
        outline = [value * side for value, side in zip(row.values, scales, strict=True)]
        return Shape(row.name, row.line, None, outline, scored=row.extra > 0)
    (x, y, w, h), (width, height) = row.values, scale
    if w < 0 or h < 0:
        raise ValueError(f"the box has a negative side: {w:g} x {h:g}")
    hbox = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
    return Shape(row.name, row.line, hbox, scored=row.extra > 0)


def _in_pixels(values: Sequence[float]) -> bool:
    large = sum(abs(value) > _LARGEST_FRACTION for value in values)
    return 2 * large > len(values) and not is_normalised(values)


def _pixel_shape(row: _Row, size: tuple[int, int]) -> Shape:
    if max(row.values) <= 1:
        raise ValueError(
            "these coordinates are fractions of the image, but other rows are in pixels"
        )
    if len(row.values) == 4:
        centre, sides = np.reshape(row.values, (2, 2))
        if ((centre < sides / 4) | (centre > size - sides / 4)).any():
            raise ValueError(
                f"as `cx cy w h` in pixels, much of the box is outside the image. {_ADVICE}"
            )
    return _shape(row, (1, 1), fractions=False)


def _name(index: float, names: Sequence[str]) -> str:
    if not (index.is_integer() and 0 <= index < limits.CLASSES):
        raise ValueError(f"the class must be a whole number under {limits.CLASSES}, not {index:g}")
    if names and index >= len(names):
        raise ValueError(f"class {index:g} has no name: the names run from 0 to {len(names) - 1}")
    return names[int(index)] if names else str(int(index))
