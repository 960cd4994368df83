"""Puts new boxes into the label files that they came from, and leaves all else as it was."""

import math

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.data import files, limits
from bghr_jax.data.formats import coco, cvat, dota, hrsc, label_studio, labelme, marks, voc, yolo
from bghr_jax.data.formats.marks import Changes, Edit
from bghr_jax.data.images.orientation import stored_points
from bghr_jax.data.records import Sample, Source
from bghr_jax.geometry import boxes

# A box and a confidence for each label: 0 to leave it as it is, and 1 if the box is a person's.
type Result = tuple[Float[np.ndarray, "n 5"], Float[np.ndarray, " n"]]

_MODULES = {
    "coco": coco,
    "cvat": cvat,
    "dota": dota,
    "hrsc": hrsc,
    "label-studio": label_studio,
    "labelme": labelme,
    **dict.fromkeys(["voc", "dior-r", "rolabelimg", "ssdd"], voc),
    **dict.fromkeys(["yolo", "yolo-obb"], yolo),
}


def rewrite(source: Source, changes: Changes) -> bytes:
    module = _MODULES[source.format.partition("+")[0]]
    if module is yolo or any(edits for _, edits in changes.values()):
        return module.rewrite(source.file, changes)
    return files.read_bytes(source.file, limits.COLLECTION_BYTES)


def as_drawn(sample: Sample, result: Result) -> Bool[np.ndarray, " n"]:
    """The rows in which a result only repeats the person's own label."""
    (found, confidence), objects = result, sample.objects
    rows = objects.exact & (confidence == 1)
    if rows.any():
        own = boxes.box_to_quad(boxes.quad_to_box(objects.quads[rows]))
        rows[rows] = marks.coincide(own, boxes.box_to_quad(found[rows]), 0.05)
    return rows


def edits_of(
    sample: Sample, result: Result, format: str, drawn: Bool[np.ndarray, " n"] | None = None
) -> dict[int, Edit]:
    """An edit for each row with a confidence. Those that are `drawn` keep their corners."""
    rows = np.flatnonzero(result[1])
    found, confidence = _least_turned(result[0][rows].astype(float)), result[1][rows].astype(float)
    corners = boxes.box_to_quad(found)
    if drawn is not None:
        corners[drawn[rows]] = sample.objects.quads[drawn]
    if format.startswith("yolo"):
        corners = yolo.within_bounds(corners, sample.size)
    confidence = np.where(confidence < 1, confidence.round(3).clip(0.001, 0.999), 1)
    noted = np.column_stack([confidence, sample.objects.hboxes[rows], corners.reshape(-1, 8)])
    if sample.source and sample.source.orientation != 1 and len(rows):
        stored = stored_points(corners, sample.source.orientation, sample.size)
        found = _least_turned(boxes.quad_to_box(stored))
        corners = boxes.box_to_quad(found)
    texts = (" ".join(map(str, mark)) for mark in (noted.round(4) + 0.0).tolist())
    edits = map(Edit, found.tolist(), (corners.reshape(-1, 8).round(4) + 0.0).tolist(), texts)
    return dict(zip(rows.tolist(), edits, strict=True))


def _least_turned(found: Float[np.ndarray, "n 5"]) -> Float[np.ndarray, "n 5"]:
    """The same boxes, turned by at most 45 degrees, so that one left horizontal has no rotation."""
    quarters = np.round(found[:, 4:] / (math.pi / 2))
    sides = np.where(quarters % 2, found[:, [3, 2]], found[:, 2:4])
    return np.hstack([found[:, :2], sides, (found[:, 4:] - quarters * math.pi / 2).round(6) + 0.0])
