"""Whether labels fit their image's size and orientation, and turning those that need it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.images.orientation import swaps_axes, turn_size, upright_points
from bghr_jax.geometry import boxes

if TYPE_CHECKING:
    from bghr_jax.data.images.decoding import Header

UNCONFIRMED = (
    "images turned by their EXIF orientation, whose labels are taken to fit the upright image; "
    "look at them with `bghr check`"
)
_ROUNDING = 2  # pixels by which a declared side may be out


def fit_labels(labelled: Sequence[tuple[Path, Annotation, "Header"]], findings: Findings) -> None:
    """Labels drawn on an image of another size or orientation would land in the wrong place."""
    disputed = []
    for image, annotation, header in labelled:
        declared, size = annotation.size, header.size
        stored = turn_size(size, header.orientation)
        if declared and _gap(declared, stored) < min(_gap(declared, size), _ROUNDING + 1):
            disputed.append((image, annotation, header))
            continue
        if declared and _gap(declared, size) > _ROUNDING:
            findings.problem(
                annotation.file,
                f"declares {_text(declared)}, but {image} is {_text(size)}: "
                "the image was resized, or these are another image's labels",
            )
        elif declared and declared != size:
            example = f"{_text(declared)} for {image}, which is {_text(size)}"
            findings.warn("declared sizes that are a pixel or two out", example)
        if header.orientation != 1 and len(annotation.objects):
            oblong = swaps_axes(header.orientation) and stored != size
            if not (oblong and (declared or _only_upright(annotation, size))):
                findings.warn(UNCONFIRMED, f"{image} (orientation {header.orientation})")
    _settle(disputed, findings)


def _settle(disputed: Sequence[tuple[Path, Annotation, "Header"]], findings: Findings) -> None:
    """Labels that declare the size of the stored pixels, of images that are stored on their side.

    Some tools show those pixels, and some only measure them. Boxes that fit one way tell which.
    """
    upright = any(_leaves(annotation, header.size[::-1]) for _, annotation, header in disputed)
    stored = any(_leaves(annotation, header.size) for _, annotation, header in disputed)
    for image, annotation, header in disputed:
        if upright == stored:
            findings.problem(
                annotation.file,
                f"declares {_text(annotation.size or ())}, but EXIF orientation "
                f"{header.orientation} makes {image} {_text(header.size)}, and the boxes do not "
                "show which they were drawn on. If your tool showed the image upright, as Label "
                "Studio does, swap the declared width and height. Only if it showed the image on "
                "its side, reset the image's orientation to 1",
            )
            continue
        annotation.size = header.size
        if stored:
            _turn_upright(annotation, header)
        frame = "stored pixels, and were turned with them" if stored else "upright image"
        findings.warn(
            f"labels that ignore EXIF orientation in their size, but fit the {frame}", image
        )


def _turn_upright(annotation: Annotation, header: "Header") -> None:
    objects, annotation.orientation = annotation.objects, header.orientation
    corners, quads = (
        upright_points(points, header.orientation, header.size)
        for points in (boxes.hbox_to_quad(objects.hboxes), objects.quads)
    )
    for row, polygon in enumerate(objects.polygons):
        if polygon is not None:
            objects.polygons[row] = upright_points(polygon, header.orientation, header.size)
    annotation.objects = dataclasses.replace(
        objects, hboxes=boxes.quad_to_hbox(corners), quads=quads
    )


def _only_upright(annotation: Annotation, size: tuple[int, int]) -> bool:
    """YOLO's fractions fit any frame."""
    fractions = annotation.format.startswith("yolo")
    return not fractions and _leaves(annotation, size[::-1]) and not _leaves(annotation, size)


def _leaves(annotation: Annotation, size: tuple[int, int]) -> bool:
    """Whether a box is centred beyond an image of that size. An edge may well overhang."""
    return bool((boxes.hbox_to_box(annotation.objects.hboxes)[:, :2] > size).any())


def _gap(a: tuple[int, int], b: tuple[int, int]) -> int:
    return max(abs(a[0] - b[0]), abs(a[1] - b[1]))


def _text(size: Sequence[int]) -> str:
    return " x ".join(map(str, size))
