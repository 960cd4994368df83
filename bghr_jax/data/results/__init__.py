"""A folder of detections: writing it in the usual formats, and reading it back to be scored."""

from pathlib import Path
from typing import NamedTuple

from bghr_jax.data import files
from bghr_jax.data.writing import ROWS

FORMATS = ("dota", "yolo-obb", "coco", "geojson", "task1")
PER_IMAGE, COCO = ROWS | {"geojson": "{}.geojson"}, "detections.json"


class Maker(NamedTuple):
    """The detector behind a folder's results in one format."""

    classes: list[str]  # all that it knew, whether or not it found any
    workdir: str = ""
    weights: str = ""  # their file's digest, since the folder may since hold another run


def maker_file(format: str) -> str:
    return f".bghr-run-{format}"


def read_maker(folder: Path, format: str) -> Maker | None:
    path = folder / maker_file(format)
    return Maker(*files.read_json(path)) if path.is_file() else None
