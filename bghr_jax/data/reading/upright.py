"""Tells an upright box that a person meant as a rotated label from one that no one has turned."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from bghr_jax.data.formats.shapes import Annotation

_TOLERANCE = 1e-3  # pixels
_TURNED_SHARE = 0.8


def mark_unturned(split: Sequence[Annotation]) -> None:
    """An upright box is a horizontal label, unless nearly all its class in the split is turned.

    The doubt goes that way because an upright object loses little by being upgraded, whereas a
    horizontal label taken as exact teaches a wrong angle.
    """
    if not split:
        return
    labels, quads, confidence = (
        np.concatenate([getattr(annotation.objects, column) for annotation in split])
        for column in ("labels", "quads", "confidence")
    )
    by_person = turned(quads) & np.isnan(confidence)
    finished = np.bincount(labels, by_person) >= _TURNED_SHARE * np.bincount(labels)
    unturned = ~np.isnan(quads[:, 0, 0]) & ~by_person & np.isnan(confidence) & ~finished[labels]
    ends = np.cumsum([len(annotation.objects) for annotation in split])
    for annotation, flags in zip(split, np.split(unturned, ends[:-1]), strict=True):
        annotation.objects.unturned[:] = flags


def turned(quads: Float[np.ndarray, "n 4 2"]) -> Bool[np.ndarray, " n"]:
    long = np.abs(quads - quads[:, [1, 2, 3, 0]]) > _TOLERANCE
    return (long[..., 0] & long[..., 1]).any(axis=1)
