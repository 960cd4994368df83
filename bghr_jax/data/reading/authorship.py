"""Whose each rotated shape is: a person's, ours and unconfirmed, or only a horizontal label."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.data.atomic import Journal
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import marks, shapes
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.geometry import boxes

type Marks = Float[np.ndarray, "n 13"]

_UPRIGHT = 0.11  # pixels by which rounding may leave a side askew
_SAME_OBJECT = 0.3  # the IoU of a moved box's hull with its horizontal label
_TURNED_SHARE = 0.8
_ALL_DRAWN = ("dior-r", "hrsc", "ssdd")  # formats that have no horizontal stand-ins


def restore_marked(annotations: Iterable[Annotation], findings: Findings) -> None:
    """Gives the boxes that we wrote their horizontal labels back, and if unmoved their confidence.

    A box that has been moved, or marked with confidence 1, is a person's.
    """

    @functools.cache
    def journals(folder: Path) -> list[Journal]:
        here = [Journal(folder / marks.FILE).intact()] if (folder / marks.FILE).is_file() else []
        return here + (journals(folder.parent) if folder != folder.parent else [])

    for annotation in annotations:
        for journal in journals(annotation.file.parent):
            key = marks.key(annotation.file.relative_to(journal.path.parent), annotation.key)
            with findings.at(journal.path):
                _add_listed(annotation, marks.from_listed(journal.items.get(key)))
        if annotation.marks is not None:
            _restore(annotation, annotation.marks)


def mark_unturned(split: Sequence[Annotation]) -> None:
    """An upright box is a horizontal label, unless nearly all its class in the split is turned.

    The doubt goes that way because an upright object loses little by being upgraded, whereas a
    horizontal label taken as exact teaches a wrong angle.
    """
    if not split:
        return
    labels, quads, confidence, unturned = (
        np.concatenate([getattr(annotation.objects, column) for annotation in split])
        for column in ("labels", "quads", "confidence", "unturned")
    )
    is_turned = turned(quads, _UPRIGHT)
    by_person = np.bincount(labels, is_turned & np.isnan(confidence))
    unfinished = (by_person < _TURNED_SHARE * np.bincount(labels))[labels]
    doubtful = ~np.isnan(quads[:, 0, 0]) & ~is_turned & (unturned | unfinished)
    ends = np.cumsum([len(annotation.objects) for annotation in split])
    for annotation, flags in zip(split, np.split(doubtful, ends[:-1]), strict=True):
        unmarked = True if annotation.marks is None else np.isnan(annotation.marks[:, 0])
        annotation.objects.unturned[:] = flags & unmarked & (not is_all_drawn(annotation))


def is_all_drawn(annotation: Annotation) -> bool:
    return annotation.format.endswith(_ALL_DRAWN)


def turned(quads: Float[np.ndarray, "n 4 2"], by: float) -> Bool[np.ndarray, " n"]:
    long = np.abs(quads - quads[:, [1, 2, 3, 0]]) > by
    return (long[..., 0] & long[..., 1]).any(axis=1)


def _add_listed(annotation: Annotation, listed: Marks) -> None:
    """Finds the objects that have no mark of their own among the listed, in whatever order."""
    count = len(annotation.objects)
    if not (len(listed) and count):
        return
    in_order = np.full((count, shapes.MARK_LENGTH), np.nan)
    in_order[: len(listed)] = listed[:count]
    own = np.full_like(in_order, np.nan) if annotation.marks is None else annotation.marks
    outlines, unmarked = annotation.objects.outlines, np.isnan(own[:, 0])
    lost = unmarked & ~_unmoved(outlines, in_order)
    if lost.any():
        middles = listed[:, 5::2].mean(axis=1)
        order = np.argsort(middles)
        reach = outlines[lost, :, 0].mean(axis=1)[:, None] + [-marks.UNMOVED, marks.UNMOVED]
        bounds, claimed = np.searchsorted(middles[order], reach), []
        for row, (start, stop) in zip(np.flatnonzero(lost), bounds, strict=True):
            near = order[start:stop]
            for match in near[_unmoved(outlines[row], listed[near])][:1]:
                own[row], unmarked[row] = listed[match], False
                claimed.append(match)
        in_order[[row for row in claimed if row < count and lost[row]]] = np.nan
    annotation.marks = np.where(unmarked[:, None], in_order, own)


def _restore(annotation: Annotation, noted: Marks) -> None:
    objects = annotation.objects
    confidence, hboxes, quads = noted[:, 0], noted[:, 1:5], noted[:, 5:].reshape(-1, 4, 2)
    # What is never rewritten, such as a mask, has its box only in the mark.
    fixed = np.logical_or(annotation.fixed, [one is not None for one in objects.polygons])
    implied = fixed & (abs(objects.hboxes - hboxes) <= marks.UNMOVED).all(axis=1)
    objects.quads[implied] = quads[implied]
    outlines = objects.outlines
    unmoved = _unmoved(outlines, noted)
    # A box that is far from its mark is a copy, which brought the attributes along.
    moved = ~fixed & (boxes.hbox_iou(boxes.quad_to_hbox(outlines), hboxes) >= _SAME_OBJECT)
    known, ours = unmoved | moved, unmoved & (confidence < 1)
    objects.hboxes[known], objects.quads[known] = hboxes[known], outlines[known]
    objects.confidence[ours], objects.polygons[known & ~ours] = confidence[ours], None
    noted[~known] = np.nan


def _unmoved(outlines: Float[np.ndarray, "*#n 4 2"], noted: Marks) -> Bool[np.ndarray, " n"]:
    return marks.coincide(outlines, noted[:, 5:].reshape(-1, 4, 2))
