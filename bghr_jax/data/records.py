"""The records that every label format is read into and written from."""

import dataclasses
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.geometry.boxes import hbox_to_quad, quad_to_hbox


@dataclasses.dataclass(frozen=True)
class Objects:
    """One image's labels in file order, in pixels of the upright image."""

    labels: Int[np.ndarray, " n"]  # indices into `Dataset.classes`
    hboxes: Float[np.ndarray, "n 4"]  # xmin, ymin, xmax, ymax: as given, or else the hull
    quads: Float[np.ndarray, "n 4 2"]  # the rotated shape; NaN where there is none
    difficult: Bool[np.ndarray, " n"]
    ignore: Bool[np.ndarray, " n"]  # a crowd or a region that is neither object nor background
    scores: Float[np.ndarray, " n"] | None = None  # set on detections only

    @classmethod
    def detected(
        cls,
        quads: Float[np.ndarray, "n 4 2"],
        scores: Float[np.ndarray, " n"],
        labels: Int[np.ndarray, " n"],
    ) -> Self:
        unflagged = np.zeros(len(quads), bool)
        return cls(labels, quad_to_hbox(quads), quads, unflagged, unflagged, scores)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: c[rows] for name, c in vars(self).items() if c is not None})

    @property
    def rotated(self) -> Bool[np.ndarray, " n"]:
        return ~np.isnan(self.quads[:, 0, 0])

    @property
    def outlines(self) -> Float[np.ndarray, "n 4 2"]:
        """Each object's rotated shape, or else the corners of its horizontal box."""
        upright = hbox_to_quad(self.hboxes)
        return np.where(self.rotated[:, None, None], self.quads, upright).astype(float)


@dataclasses.dataclass(frozen=True)
class Sample:
    """An image and its labels."""

    name: str  # unique in its split: the image's stem, behind folders only where stems clash
    image: Path
    size: tuple[int, int]  # width and height of the upright image
    objects: Objects


@dataclasses.dataclass(frozen=True)
class Dataset:
    """All that `--data` points at."""

    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]  # `train`, `val`, `test` or others; `all` if there are none
    warnings: tuple[str, ...] = ()
    folders: tuple[Path, ...] = ()  # those searched for it, where a new file would join it


class Detections(NamedTuple):
    """What a detector found in one image, best first."""

    boxes: Float[np.ndarray, "n 5"]
    scores: Float[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(*(column[rows] for column in self))
