"""A folder of detections: writing it in the usual formats, and reading it back to be scored."""

import json
from pathlib import Path

from bghr_jax.data.writing import ROWS

FORMATS = ("dota", "yolo-obb", "coco", "geojson", "task1")
PER_IMAGE, COCO = ROWS | {"geojson": "{}.geojson"}, "detections.json"


def classes_file(format: str) -> str:
    """A hidden list of the classes that the detector knew, whether or not it found any."""
    return f".bghr-classes-{format}"


def known_classes(folder: Path, format: str) -> list[str] | None:
    path = folder / classes_file(format)
    return json.loads(path.read_bytes()) if path.is_file() else None
