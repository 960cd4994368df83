"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in percent of the image.

A rectangle turns about its top left corner, in degrees clockwise.
"""

import math
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from bghr_jax.data import files
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import marks, shapes
from bghr_jax.data.formats.marks import Changes, Edit
from bghr_jax.data.formats.shapes import Collection, Shape
from bghr_jax.geometry import boxes

type Record = dict[str, Any]

_RECTANGLE = ("x", "y", "width", "height")
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")


def is_label_studio(document: Any) -> TypeGuard[list[Any]]:
    first = document[0] if isinstance(document, list) and document else None
    if not isinstance(first, dict):
        return False
    return isinstance(first.get("data"), dict) or "annotation_id" in first or "annotator" in first


def read(
    file: Path,
    tasks: list[Any],
    upright_size: Callable[[str], tuple[int, int] | None],
    findings: Findings,
) -> Collection:
    """`upright_size` gives the size of the image with a name, if that can be read."""
    images = []
    for index, task in enumerate(tasks):
        with findings.at(shapes.locate(file, f"[{index}]")):
            name = _image_name(task)
            regions, scored = _regions(task, lambda kind, n=name: findings.warn(kind, n))
            shown = {shapes.quote(on) for region in regions if (on := region[0].get("to_name"))}
            if len(shown) > 1:
                raise ValueError(
                    f"its regions are on several images (`to_name` is {', '.join(sorted(shown))}); "
                    "export one image a task"
                )
            size, found = upright_size(name) or _declared_size(regions), []
            for number, region in enumerate(regions):
                where = f"[{index}], region {region[0].get('id', number)}"
                with findings.at(shapes.locate(file, where)):
                    found.append(_to_shape(region, where, size)._replace(scored=scored))
            images.append((name, shapes.annotation(file, "label-studio", found, size, name)))
    return Collection([], images, set(), {})


def rewrite(file: Path, changes: Changes) -> bytes:
    tasks = files.read_json(file)
    by_name = {_image_name(task): task for task in tasks}
    for name, (sample, edits) in changes.items():
        regions, _ = _regions(by_name[name], lambda kind: None)
        for row, edit in edits.items():
            for result in regions[row]:
                _edit(result, edit, sample.size)
    return files.json_like(file, tasks)


def _image_name(task: Any) -> str:
    """From an upload's path, a local file's `?d=`, or any other address, which is never opened."""
    data = task.get("data", task) if isinstance(task, dict) else None
    for value in data.values() if isinstance(data, dict) else ():
        if isinstance(value, str):
            address = urllib.parse.urlsplit(value)
            local = dict(pair.partition("=")[::2] for pair in address.query.split("&")).get("d")
            for name in (urllib.parse.unquote(local or address.path), value):
                if files.is_image(Path(name)):
                    return name
    raise ValueError("the task's `data` names no image")


def _regions(task: Record, warn: Callable[[str], object]) -> tuple[list[list[Record]], bool]:
    """The results that make up each region, and whether they are only a model's predictions.

    A region has a result for its shape, and repeats that in one for each of its other fields.
    """
    drawn = [one for one in _records(task.get("annotations")) if not one.get("was_cancelled")]
    candidates = drawn or _records(task.get("predictions"))
    if "data" not in task:  # JSON-MIN, whose results are bare values under any name
        lists = (value for value in task.values() if isinstance(value, list))
        results = [one for listed in lists for one in listed if isinstance(one, dict)]
    elif candidates:
        if len(drawn) > 1:
            warn("tasks with several annotations, of which the ground truth or newest is used")
        chosen = max(
            reversed(candidates),
            key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at") or "")),
        )
        results = _records(chosen.get("result"))
    else:
        warn("tasks with no annotation, taken as background")
        results = []
    regions: dict[object, list[Record]] = {}
    for index, result in enumerate(results):
        value = _value(result)
        if value.keys() & {"height", "points", "radiusX"}:
            regions.setdefault(str(result.get("id") or "") or index, []).append(result)
        elif value.keys() & {"x", "rle", "vertices"}:
            warn("keypoints, brush strokes and vectors, which are not read")
    return list(regions.values()), bool(candidates and not drawn)


def _records(listed: Any) -> list[Record]:
    if not isinstance(listed or [], list) or not all(isinstance(o, dict) for o in listed or []):
        raise ValueError("`annotations`, `predictions` and `result` must be lists of objects")
    return listed or []


def _value(result: Record) -> Record:
    return value if isinstance(value := result.get("value"), dict) else result


def _declared_size(regions: list[list[Record]]) -> tuple[int, int]:
    sides = [regions[0][0].get(f"original_{s}") or 0 for s in ("width", "height") if regions]
    width, height = shapes.numbers(sides or [0, 0])
    return round(width), round(height)


def _to_shape(region: list[Record], where: str, size: tuple[int, int]) -> Shape:
    value, percent = _value(region[0]), np.divide(size, 100)
    labels = (_value(result).get(key) for result in region for key in _LABEL_KEYS)
    name = next((listed[0] for listed in labels if listed and isinstance(listed, list)), None)
    if name is None and "from_name" not in region[0]:
        raise ValueError("the region has no label; export as JSON, not JSON-MIN")
    mark = marks.from_attributes(region[0].get("meta"))
    label = shapes.class_name(str(region[0]["from_name"] if name is None else name))
    shape = Shape(label, where, mark=mark, fixed="radiusX" in value)
    if "points" in value:
        return shape._replace(
            outline=(np.reshape(_points(value), (-1, 2)) * percent).ravel().tolist()
        )
    keys = ("x", "y", "radiusX", "radiusY") if shape.fixed else _RECTANGLE
    if missing := [key for key in keys if key not in value]:
        raise ValueError(f"the region has no `{missing[0]}`")
    *numbers, degrees = shapes.numbers([*map(value.get, keys), value.get("rotation") or 0])
    (place, sides), angle = np.reshape(numbers, (2, 2)) * percent, math.radians(degrees)
    box = [*place, *2 * sides] if shape.fixed else [*place + boxes.rotate(sides / 2, angle), *sides]
    cx, cy, w, h = map(float, box)
    return shape._replace(outline=shapes.rotated_box(cx, cy, w, h, angle))


def _points(value: Record) -> list[float]:
    points = value["points"]
    pairs = isinstance(points, list) and all(isinstance(p, list) and len(p) == 2 for p in points)
    if not pairs or len(points) < 3:
        raise ValueError("a polygon's `points` must be three or more pairs")
    return shapes.numbers([number for point in points for number in point])


def _edit(result: Record, edit: Edit, size: tuple[int, int]) -> None:
    value, percent = _value(result), np.divide(size, 100)
    if "height" in value:
        numbers = np.divide([edit.points[0], edit.box[2:4]], percent).ravel().tolist()
        value.update(zip(_RECTANGLE, shapes.rounded(numbers, 8), strict=True))
        value["rotation"] = shapes.before_turning(edit.box)[1]
    elif "points" in value and not shapes.is_mask(_points(value)):
        value["points"] = np.divide(edit.points, percent).round(8).tolist()
    marks.attach(result, "meta", edit)
