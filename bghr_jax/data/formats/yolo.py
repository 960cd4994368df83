"""YOLO text: rows `class cx cy w h` or `class x1 y1 ... x4 y4`, as fractions of the image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bghr_jax.data import limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import rows, shapes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.data.records import Objects
from bghr_jax.geometry import boxes

_SLACK = 0.009  # Ultralytics allows 0.01
_LARGEST_FRACTION = 2.0  # boxes may overhang the image, but a larger value must be in pixels


def read(
    file: Path, text: str, size: tuple[int, int], names: Sequence[str], findings: Findings
) -> Annotation:
    """Without `names`, each class is named by its number."""
    width, height = size

    def parse(fields: list[str], line: int) -> Shape:
        index, *values = shapes.numbers(fields)
        if scored := len(values) == 9 and 0 <= values[8] <= 1:
            values.pop()
        if len(values) < 4 or len(values) % 2:
            raise ValueError(
                "expected a class number, then `cx cy w h` or the x and y of each corner, "
                f"but found {len(fields)} fields"
            )
        if not is_normalised(values):
            raise ValueError("YOLO coordinates are fractions of the image, but these are not")
        name = _name(index, names)
        if len(values) > 4:
            scales = size * (len(values) // 2)
            outline = [value * scale for value, scale in zip(values, scales, strict=True)]
            return Shape(name, line, None, outline, scored=scored)
        x, y, w, h = values
        if w < 0 or h < 0:
            raise ValueError(f"the box has a negative side: {w:g} x {h:g}")
        hbox = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
        return Shape(name, line, hbox)

    found = rows.parse_rows(file, text, parse, findings)
    format = "yolo-obb" if any(shape.outline for shape in found) else "yolo"
    return shapes.annotation(file, format, found)


def is_normalised(values: Sequence[float]) -> bool:
    """Whether coordinates are fractions. A long box on a small tile can have one far corner."""
    largest = max(map(abs, values))
    return largest <= _LARGEST_FRACTION or (
        len(values) == 8 and max(abs(sum(values[::2])), abs(sum(values[1::2]))) <= 4 * 1.5
    )


def to_text(objects: Objects, size: tuple[int, int]) -> str:
    """A row of corners for each object. Detections end in their score."""
    quads = objects.outlines / size
    if objects.scores is None:
        quads = _within_bounds(quads)
    values = quads.reshape(-1, 8)
    if objects.scores is not None:
        values = np.column_stack([values, objects.scores])
    return "".join(
        f"{label} {' '.join(f'{value:.8f}' for value in row)}\n"
        for label, row in zip(objects.labels, values.tolist(), strict=True)
    )


def _within_bounds(quads: Float[np.ndarray, "n 4 2"]) -> Float[np.ndarray, "n 4 2"]:
    """Ultralytics drops a whole image if one hull is larger than the image or centred outside it.

    Such a box is shrunk or moved just enough, and keeps its angle.
    """
    hulls = boxes.hbox_to_box(boxes.quad_to_hbox(quads))[:, None]
    centres, excess = hulls[..., :2], hulls[..., 2:4].max(axis=-1, keepdims=True) / (1 + _SLACK)
    return centres.clip(-_SLACK, 1 + _SLACK) + (quads - centres) / np.maximum(excess, 1)


def _name(index: float, names: Sequence[str]) -> str:
    if not (index.is_integer() and 0 <= index < limits.CLASSES):
        raise ValueError(f"the class must be a whole number under {limits.CLASSES}, not {index:g}")
    if names and index >= len(names):
        raise ValueError(f"class {index:g} has no name: the names run from 0 to {len(names) - 1}")
    return names[int(index)] if names else str(int(index))
