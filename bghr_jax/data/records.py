"""The records that every label format is read into and written from."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from bghr_jax.geometry.boxes import hbox_to_quad, quad_to_hbox

_UNSET: Any = None


@dataclasses.dataclass(frozen=True)
class Objects:
    """One image's labels in file order, in pixels of the upright image."""

    labels: Int[np.ndarray, " n"]  # indices into `Dataset.classes`
    hboxes: Float[np.ndarray, "n 4"]  # xmin, ymin, xmax, ymax: as given, or else the hull
    quads: Float[np.ndarray, "n 4 2"]  # the rotated shape; NaN where there is none
    difficult: Bool[np.ndarray, " n"]
    ignore: Bool[np.ndarray, " n"]  # a crowd or a region that is neither object nor background
    scores: Float[np.ndarray, " n"] | None = None  # set on detections only
    # Of a rotated shape that `refine` made and no one has confirmed; else NaN.
    confidence: Float[np.ndarray, " n"] = _UNSET
    # An upright shape that is taken for a horizontal label. Only scoring uses it as it is.
    unturned: Bool[np.ndarray, " n"] = _UNSET
    # The convex outline [k, 2] of a mask, or of a polygon that has not four corners; else None.
    polygons: Shaped[np.ndarray, " n"] = _UNSET

    def __post_init__(self) -> None:
        for name, default in (("confidence", np.nan), ("unturned", False), ("polygons", None)):
            if getattr(self, name) is _UNSET:
                object.__setattr__(self, name, np.full(len(self), default))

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
    def exact(self) -> Bool[np.ndarray, " n"]:
        """Where the rotated shape is a box that a person drew or confirmed."""
        is_box = np.array([polygon is None for polygon in self.polygons], bool)
        return self.rotated & np.isnan(self.confidence) & ~self.unturned & is_box

    @property
    def outlines(self) -> Float[np.ndarray, "n 4 2"]:
        """Each object's rotated shape, or else the corners of its horizontal box."""
        upright = hbox_to_quad(self.hboxes)
        return np.where(self.rotated[:, None, None], self.quads, upright).astype(float)


class Source(NamedTuple):
    """Where an image's labels were read, so that they can be edited there."""

    file: Path
    format: str  # two joined by `+` if the rotated shapes came from another file
    key: str = ""  # which image, in a file for many
    orientation: int = 1  # the EXIF orientation by which the labels were turned
    scored: bool = False  # whether its rows end in a detector's columns


@dataclasses.dataclass(frozen=True)
class Sample:
    """An image and its labels."""

    name: str  # unique in its split: the image's stem, behind folders only where stems clash
    image: Path
    size: tuple[int, int]  # width and height of the upright image
    objects: Objects
    source: Source | None = None  # None for an image with no label file


class Tree(NamedTuple):
    """What a copy of a data set needs besides its images and labels."""

    roots: tuple[Path, ...] = ()  # its folder, then any others that hold its files
    side_files: tuple[Path, ...] = ()  # lists of classes and of images, notes and the like
    names: tuple[str, ...] | None = None  # the classes by number, if it calls for a data.yaml
    yaml: Path | None = None  # its own
    portable: bool = False  # whether that would be true of a copy in another place


@dataclasses.dataclass(frozen=True)
class Dataset:
    """All that `--data` points at."""

    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]  # `train`, `val`, `test` or others; `all` if there are none
    warnings: tuple[str, ...] = ()
    folders: tuple[Path, ...] = ()  # those searched for it, where a new file would join it
    tree: Tree = Tree()  # noqa: RUF009 (it is immutable)


def without_angles(samples: Iterable[Sample]) -> list[Sample]:
    """The samples with only their horizontal boxes, so that nothing later can see an angle."""

    def strip(objects: Objects) -> Objects:
        quads = np.full(objects.quads.shape, np.nan)
        return Objects(objects.labels, objects.hboxes, quads, objects.difficult, objects.ignore)

    return [dataclasses.replace(sample, objects=strip(sample.objects)) for sample in samples]


class Detections(NamedTuple):
    """What a detector found in one image, best first."""

    boxes: Float[np.ndarray, "n 5"]
    scores: Float[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(*(column[rows] for column in self))
