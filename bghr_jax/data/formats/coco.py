"""COCO JSON. `bbox` is the horizontal label; a polygon, mask or `rotation` is the rotated one."""

import collections
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import msgspec
import numpy as np

from bghr_jax.data import files
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import marks, rle, shapes
from bghr_jax.data.formats.marks import Changes, Edit
from bghr_jax.data.formats.shapes import Collection, Shape
from bghr_jax.data.records import Sample, Source
from bghr_jax.errors import InputError
from bghr_jax.geometry import boxes

_SECTIONS = {"images", "annotations", "categories"}

type Record = dict[str, Any]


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


def is_coco(document: Any) -> TypeGuard[Record]:
    return isinstance(document, dict) and len(document.keys() & _SECTIONS) >= 2


def read(
    file: Path,
    document: dict[str, Any],
    upright_size: Callable[[str], tuple[int, int] | None],
    findings: Findings,
) -> Collection:
    """`upright_size` gives the size of the image with a `file_name`, if that can be read."""
    earlier, parents = len(findings.problems), set()
    from_label_studio, on_their_side = _is_label_studios(document), set()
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
            (image.file_name, shapes.annotation(file, "coco", found, size, str(image.id)))
            for image, size, found in images.values()
        ],
        {parent for _, parent in parents} - {name for name, parent in parents if name == parent},
        {},
    )


def rewrite(file: Path, changes: Changes) -> bytes:
    """CVAT's boxes get a `rotation`, and others a polygon. A mask stays as it is."""
    document = files.read_json(file)
    images, entries = _by_image(document)
    for key, (sample, edits) in changes.items():
        declared = shapes.numbers([images[key].get(side) or 0 for side in ("width", "height")])
        squeezed = _is_label_studios(document) and tuple(map(round, declared)) == sample.size[::-1]
        for row, edit in edits.items():
            _edit(entries[key][row], edit, np.divide(declared, sample.size) if squeezed else 1)
    return files.json_like(file, document)


def to_text(
    samples: Sequence[Sample],
    file_names: Sequence[str],
    classes: Sequence[str],
    edits: Sequence[Mapping[int, Edit]] = (),
) -> str:
    """One file for the samples, with each rotated shape as a polygon of four corners.

    If they were all read from one COCO file, whatever else that said of them is kept.
    """
    document = _build(samples, file_names, classes)
    _, entries = _by_image(document)
    for number, by_row in enumerate(edits, 1):
        for row, edit in by_row.items():
            marks.attach(entries[str(number)][row], "attributes", edit)
    if sources := _common_source(samples):
        document = _overlay(files.read_json(sources[0].file), image_keys(samples), document)
    return json.dumps(document)


def image_keys(samples: Sequence[Sample]) -> list[str]:
    """The ids that `to_text` gives the images."""
    return [one.key for one in _common_source(samples)] or [str(n + 1) for n in range(len(samples))]


def _common_source(samples: Sequence[Sample]) -> list[Source]:
    sources = [s.source for s in samples if s.source and s.source.format == "coco"]
    return sources if len(sources) == len(samples) and len({s.file for s in sources}) == 1 else []


def _build(samples: Sequence[Sample], file_names: Sequence[str], classes: Sequence[str]) -> Record:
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
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def _overlay(source: Record, keys: Sequence[str], built: Record) -> Record:
    """The source's images with those keys, with the file names and geometry that were built."""
    (images, entries), (_, new_entries), kept = _by_image(source), _by_image(built), set()
    for key, image in zip(keys, built["images"], strict=True):
        images[key] |= image | {"id": images[key]["id"]}
        for entry, new in zip(entries[key], new_entries[str(image["id"])], strict=True):
            kept.add(id(entry))
            mask, attributes = entry.get("segmentation"), entry.get("attributes") or {}
            if not (mask and new["iscrowd"]):
                if _is_mask(mask):
                    entry["original_segmentation"] = mask
                entry |= {name: new[name] for name in ("bbox", "segmentation", "area")}
                entry["iscrowd"] = new["iscrowd"] if mask else entry.get("iscrowd", new["iscrowd"])
            if isinstance(attributes, dict) and (attributes or "attributes" in new):
                turned = {"rotation": 0.0} if attributes.get("rotation") else {}
                entry["attributes"] = attributes | turned | new.get("attributes", {})
            entry.setdefault("id", new["id"])
    wanted = set(keys)
    return (
        {"info": {}}
        | source
        | {
            "images": [image for key, image in images.items() if key in wanted],
            "annotations": [
                entry for entry in source.get("annotations") or [] if id(entry) in kept
            ],
        }
    )


def _by_image(document: Record) -> tuple[dict[str, Record], dict[str, list[Record]]]:
    """The images and their annotations, by the keys that `read` gives them."""

    def key(id: Any) -> str:
        return str(msgspec.convert(id, int | str, strict=False))

    entries = collections.defaultdict(list)
    for entry in document.get("annotations") or []:
        entries[key(entry["image_id"])].append(entry)
    return {key(image["id"]): image for image in document.get("images") or []}, entries


def _edit(entry: Record, edit: Edit, squeeze: np.ndarray | int) -> None:
    segmentation, attributes = entry.get("segmentation"), entry.get("attributes")
    is_cvats = isinstance(attributes, dict) and attributes.keys() & {"occluded", "rotation"}
    marks.attach(entry, "attributes", edit)
    if _is_mask(segmentation):
        return
    if is_cvats and not _polygon(segmentation):
        (x, y, _, _), entry["attributes"]["rotation"] = shapes.before_turning(edit.box)
        entry["bbox"] = [x, y, *shapes.rounded(edit.box[2:4])]
    else:
        entry["segmentation"] = [np.multiply(edit.points, squeeze).round(4).ravel().tolist()]
    if "area" in entry:
        entry["area"] = round(float(boxes.polygon_area(np.array(edit.points))), 4)


def _is_mask(segmentation: Any) -> bool:
    if isinstance(segmentation, dict):
        return bool(segmentation.get("counts"))
    outline = _polygon(segmentation)
    return outline is not None and shapes.is_mask(outline)


def _is_label_studios(document: Record) -> bool:
    """It declares the stored size, though its boxes are drawn on the upright image."""
    info = document.get("info")
    return isinstance(info, dict) and info.get("contributor") == "Label Studio"


def _records[Kind](
    file: Path, document: Record, key: str, kind: type[Kind], findings: Findings
) -> Iterator[tuple[str, Kind]]:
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
            hbox, outline = shapes.turned_hbox(hbox, *shapes.numbers([attributes["rotation"]]))
    elif outline is None:
        raise ValueError("the annotation has neither a `bbox` nor a polygon")
    difficult = bool(entry.difficult or attributes.get("difficult") is True)
    ignore, mark = crowd or bool(entry.ignore), marks.from_attributes(attributes)
    return Shape(name, where, hbox, outline, difficult, ignore, mark=mark)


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
