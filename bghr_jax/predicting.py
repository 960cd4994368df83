"""Detections for image files, written in a format that other tools read."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bghr_jax.data import files, writing
from bghr_jax.data.decoding import read_header
from bghr_jax.data.destination import Destination
from bghr_jax.data.formats import geojson
from bghr_jax.data.images import find_images, open_image
from bghr_jax.data.records import Detections, Sample
from bghr_jax.errors import InputError
from bghr_jax.inference.detector import Detector
from bghr_jax.report import draw

_LARGEST_PICTURE = 4096


def find_inputs(paths: Sequence[Path], out: Path) -> dict[str, Path]:
    """The images by name, without any that an earlier call drew into `out`."""
    drawn = {files.absolute(out / name) for name in Destination(out, "detections").written}
    return find_images(paths, skip=drawn)


def predict_files(
    detector: Detector,
    images: Mapping[str, Path],
    out: Path,
    format: str,
    min_score: float | None,
    pictures: bool,
    on_progress: Callable[[float], object],
) -> tuple[list[Sample], list[str]]:
    """The images that were done, and a message for each that was not."""
    writing.check_detections_output(images, detector.classes, out, format)
    Destination(out, "detections").check(map(_picture_name, images if pictures else ()))
    off_the_map = _off_the_map(images) if format == "geojson" else {}
    images = {name: path for name, path in images.items() if name not in off_the_map}
    failed: dict[int, Exception] = {}
    found = detector.predict_many(list(images.values()), min_score, on_progress, failed.__setitem__)
    done = [
        (Sample(name, path, read_header(path)[0], writing.detections_to_objects(one)), one)
        for index, ((name, path), one) in enumerate(zip(images.items(), found, strict=True))
        if index not in failed
    ]
    samples, problems = [sample for sample, _ in done], [*map(str, failed.values())]
    problems += off_the_map.values()
    try:
        writing.write_detections(samples, detector.classes, out, format)
    except InputError as error:  # boxes that cannot be placed on the globe; the rest are written
        problems.append(str(error))
    if pictures:
        with Destination(out, "detections") as destination:
            for sample, one in done:
                destination.write(_picture_name(sample.name), _picture(detector, sample, one))
    return samples, problems


def _off_the_map(images: Mapping[str, Path]) -> dict[str, str]:
    """Why each image that has no place on a map has none."""
    reasons = {}
    for name, path in images.items():
        try:
            geojson.pixels_to_degrees(path)
        except InputError as error:
            reasons[name] = str(error)
    return reasons


def _picture_name(name: str) -> str:
    return f"pictures/{name}.jpg"


def _picture(detector: Detector, sample: Sample, found: Detections) -> bytes:
    zoom = min(_LARGEST_PICTURE / max(sample.size), 1)
    return draw.encode(draw_detections(detector, sample, found, zoom), ".jpg")


def draw_detections(
    detector: Detector, sample: Sample, found: Detections, zoom: float
) -> draw.Image:
    size = max(round(sample.size[0] * zoom), 1), max(round(sample.size[1] * zoom), 1)
    with open_image(sample.image, detector.scaling) as raster:
        image = raster.read(size=size)
    boxes = found.boxes * [zoom, zoom, zoom, zoom, 1]
    return draw.draw_boxes(image, boxes, found.labels, detector.classes, found.scores)
