"""COCO JSON. `bbox` is the horizontal label; a polygon, mask or `rotation` is the rotated one."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import rle, shapes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry import boxes

_SECTIONS = {"images", "annotations", "categories"}


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: Any = None


class _Mask(msgspec.Struct):
    counts: str | list[int]
    size: tuple[int, int]  # height, width


class _Object(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | dict[str, Any] | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    difficult: bool | float | None = None
    attributes: Any = None


class Collection(NamedTuple):
    """What one file holds."""

    classes: list[str]
    images: list[tuple[str, Annotation]]  # by `file_name`
    headings: set[str]  # the classes that other classes name as their `supercategory`


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and len(document.keys() & _SECTIONS) >= 2


def read(
    file: Path,
    document: dict[str, Any],
    upright_size: Callable[[str], tuple[int, int] | None],
    findings: Findings,
) -> Collection:
    """`upright_size` gives the size of the image with a `file_name`, if that can be read."""
    earlier, parents = len(findings.problems), set()
    info = document.get("info")
    # It declares the stored size, though its boxes are drawn on the upright image.
    from_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    on_their_side = set()
    names: dict[str, str] = {}
    images: dict[str, tuple[_Image, tuple[int, int], list[Shape]]] = {}
    for where, category in _records(file, document, "categories", _Category, findings):
        with findings.at(shapes.locate(file, where)):
            name = shapes.class_name(str(category.name))
            if names.setdefault(str(category.id), name) != name:
                raise ValueError(f"two categories have the id {category.id}")
            parents.add((name, " ".join(str(category.supercategory or "").split())))
    for where, image in _records(file, document, "images", _Image, findings):
        with findings.at(shapes.locate(file, where)):
            if str(image.id) in images:
                raise ValueError(f"two images have the id {image.id}")
            width, height = shapes.numbers([image.width or 0, image.height or 0])
            size = round(width), round(height)
            oblong = 0 < min(size) < max(size)
            if from_label_studio and oblong and upright_size(image.file_name) == size[::-1]:
                size = size[::-1]
                on_their_side.add(str(image.id))
            images[str(image.id)] = image, size, []
    sound = len(findings.problems) == earlier  # or each use of a bad record would be a problem too
    for where, entry in _records(file, document, "annotations", _Object, findings):
        if not (sound or (str(entry.image_id) in images and str(entry.category_id) in names)):
            continue
        try:
            if str(entry.image_id) not in images:
                raise ValueError(f"no image has the id {entry.image_id}")
            if str(entry.category_id) not in names:
                raise ValueError(f"no category has the id {entry.category_id}")
            _, size, found = images[str(entry.image_id)]
            shape = _to_shape(entry, names[str(entry.category_id)], where, size)
            if entry.iscrowd and not shape.ignore:
                kind = "CVAT's masks, read as objects though it marks them `iscrowd`"
                findings.warn(kind, shapes.locate(file, where))
            found.append(
                _unsqueezed(shape, size) if str(entry.image_id) in on_their_side else shape
            )
        except ValueError as error:
            findings.problem(shapes.locate(file, where), error)
    by_id = sorted(names, key=lambda id: (len(id), id))
    return Collection(
        list(dict.fromkeys(names[id] for id in by_id)),
        [
            (image.file_name, shapes.annotation(file, "coco", found, size))
            for image, size, found in images.values()
        ],
        {parent for _, parent in parents} - {name for name, parent in parents if name == parent},
    )


def to_text(samples: Sequence[Sample], file_names: Sequence[str], classes: Sequence[str]) -> str:
    """One file for the samples, with each rotated shape as a polygon of four corners."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (sample, file_name) in enumerate(zip(samples, file_names, strict=True), 1):
        (width, height), objects = map(int, sample.size), sample.objects
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        quads = objects.outlines
        areas = boxes.polygon_area(quads).tolist()
        for row, (x0, y0, x1, y1) in enumerate(objects.hboxes.tolist()):
            entry: dict[str, Any] = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": int(objects.labels[row]) + 1,
                "bbox": [round(value, 4) for value in (x0, y0, x1 - x0, y1 - y0)],
                "segmentation": [quads[row].round(4).ravel().tolist()],
                "area": round(areas[row], 4),
                "iscrowd": int(objects.ignore[row]),
            }
            if objects.scores is None:
                entry["difficult"] = int(objects.difficult[row])
            else:
                entry["score"] = float(objects.scores[row])
            annotations.append(entry)
    categories = [{"id": id, "name": name} for id, name in enumerate(classes, 1)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    return json.dumps(document)


def _records[Record](
    file: Path, document: dict[str, Any], key: str, kind: type[Record], findings: Findings
) -> Iterator[tuple[str, Record]]:
    entries = document.get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"{file}: `{key}` must be a list")
    for index, entry in enumerate(entries):
        try:
            yield f"{key}[{index}]", msgspec.convert(entry, kind, strict=False)
        except ValueError as error:
            findings.problem(f"{file}: {key}[{index}]", error)


def _to_shape(entry: _Object, name: str, where: str, size: tuple[int, int]) -> Shape:
    hbox, outline, crowd = None, _polygon(entry.segmentation), bool(entry.iscrowd)
    attributes = entry.attributes if isinstance(entry.attributes, dict) else {}
    if isinstance(entry.segmentation, dict) and entry.segmentation.get("counts"):
        crowd &= "occluded" not in attributes  # CVAT marks every brush mask as a crowd
        if not (crowd and entry.bbox):
            outline = _mask_border(entry.segmentation, size)
    if entry.bbox:
        if len(entry.bbox) != 4:
            hint = "; give an angle as `attributes.rotation`, in degrees clockwise"
            raise ValueError(
                f"`bbox` must be x, y, width and height, but has {len(entry.bbox)} values"
                + (hint if len(entry.bbox) == 5 else "")
            )
        x, y, w, h = shapes.numbers(entry.bbox)
        if w < 0 or h < 0:
            raise ValueError(f"the box has a negative side: {w:g} x {h:g}")
        hbox = x, y, x + w, y + h
        if outline is None and attributes.get("rotation") is not None:
            turn = math.radians(*shapes.numbers([attributes["rotation"]]))
            outline = shapes.rotated_box(x + w / 2, y + h / 2, w, h, turn)
            hbox = None if turn else hbox  # CVAT's `bbox` is the box before turning
    elif outline is None:
        raise ValueError("the annotation has neither a `bbox` nor a polygon")
    difficult = bool(entry.difficult or attributes.get("difficult") is True)
    return Shape(name, where, hbox, outline, difficult, crowd or bool(entry.ignore))


def _unsqueezed(shape: Shape, size: tuple[int, int]) -> Shape:
    """Label Studio scales a polygon, unlike a box, by the sides that it declares."""
    if not shape.outline:
        return shape
    points = np.reshape(shape.outline, (-1, 2)) * size / size[::-1]
    return shape._replace(hbox=None, outline=points.ravel().tolist())


def _mask_border(segmentation: dict[str, Any], size: tuple[int, int]) -> list[float] | None:
    mask = msgspec.convert(segmentation, _Mask, strict=False)
    height, width = map(int, shapes.numbers(mask.size))
    points = rle.border_points(mask.counts, height, width)
    scale = np.divide(size, (width, height)) if min(size) > 0 else 1  # a model's may be coarser
    return (points * scale).ravel().tolist() or None


def _polygon(segmentation: Any) -> list[float] | None:
    """The points of all an object's parts. Run-length masks give none."""
    if not segmentation or isinstance(segmentation, dict):
        return None
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if any(not isinstance(part, list) or len(part) % 2 for part in parts):
        raise ValueError("each polygon in `segmentation` must be a list of x, y pairs")
    values = shapes.numbers([value for part in parts for value in part])
    return values if len(values) >= 6 else None
