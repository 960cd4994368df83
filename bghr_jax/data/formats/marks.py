"""What is noted of each box that we write, so that it can later be told from a person's.

A mark is 13 numbers: the confidence, the horizontal label, and the corners as they were written,
in pixels of the upright image. It goes in two attributes where a format has them, and always in a
file at the top of the output.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.data.formats import shapes
from bghr_jax.data.records import Sample

FILE = "bghr-refined.jsonl"
UNMOVED = 0.51  # pixels, since some tools round to whole ones
CONFIDENCE, BOXES = "bghr_confidence", "bghr_boxes"


class Edit(NamedTuple):
    """A label's new shape, in its file's own frame."""

    box: list[float]  # turned by at most 45 degrees
    corners: list[float]
    mark: str

    @property
    def points(self) -> list[list[float]]:
        return [self.corners[start : start + 2] for start in range(0, 8, 2)]

    @property
    def attributes(self) -> dict[str, Any]:
        confidence, _, boxes = self.mark.partition(" ")
        return {CONFIDENCE: float(confidence), BOXES: boxes}


# The images of one label file by their keys there, each with its edits by row.
type Changes = Mapping[str, tuple[Sample, Mapping[int, Edit]]]


def key(labels: Path | str, image: str) -> str:
    """An image's key in `FILE`, from its label file's path below that, and its key there."""
    return f"{Path(labels).as_posix()}#{image}"


def coincide(
    a: Float[np.ndarray, "*#n 4 2"], b: Float[np.ndarray, "*#n 4 2"], within: float = UNMOVED
) -> Bool[np.ndarray, " *n"]:
    """Whether each corner of `b` is one of `a`'s, in whatever order."""
    gaps = abs(b[..., None, :] - a[..., None, :, :]).max(axis=-1)
    return (gaps.min(axis=-1) <= within).all(axis=-1)


def from_text(text: str) -> list[float]:
    values = shapes.numbers(text.split())
    if len(values) != shapes.MARK_LENGTH or not 0 <= values[0] <= 1:
        raise ValueError(
            f"`{CONFIDENCE}` must be from 0 to 1, and `{BOXES}` as it was written or else empty"
        )
    return values


def from_listed(texts: object) -> Float[np.ndarray, "n 13"]:
    """An image's marks in `FILE`, where an object with none has an empty text."""
    if not isinstance(texts := texts or [], list):
        raise ValueError("each line must give a list")
    rows = [from_text(str(text)) if text else [np.nan] * shapes.MARK_LENGTH for text in texts]
    return np.reshape(rows, (-1, shapes.MARK_LENGTH))


def updated(texts: Sequence[str], edits: Mapping[int, Edit]) -> list[str]:
    """An image's marks in `FILE`, after some edits."""
    by_row = dict(enumerate(texts)) | {row: edit.mark for row, edit in edits.items()}
    return [by_row.get(row, "") for row in range(max(by_row, default=-1) + 1)]


def from_attributes(attributes: object) -> list[float] | None:
    """A box that was drawn later has neither attribute, or has their defaults."""
    if not isinstance(attributes, dict) or not str(attributes.get(BOXES) or "").strip():
        return None
    return from_text(f"{attributes.get(CONFIDENCE, '')} {attributes[BOXES]}")


def attach(record: dict[str, Any], key: str, edit: Edit) -> None:
    """Adds the attributes to those under `key`, unless something else is kept there."""
    if isinstance(present := record.get(key) or {}, dict):
        record[key] = present | edit.attributes
