"""Detections for image files, written as they come in a format that other tools read."""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bghr_jax import runs
from bghr_jax.data import files
from bghr_jax.data.formats import geojson
from bghr_jax.data.images import find_images, open_image
from bghr_jax.data.images.decoding import read_header
from bghr_jax.data.output import ledger
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.detections import Maker, ResultWriter, detections_to_objects
from bghr_jax.data.output.progress import recipe
from bghr_jax.data.records import Detections, Sample
from bghr_jax.data.videos import is_video
from bghr_jax.errors import InputError
from bghr_jax.inference.crops import CropWriter
from bghr_jax.inference.detector import Detector
from bghr_jax.report import draw

_LARGEST_PICTURE = 4096


class Inputs(NamedTuple):
    """By their names in the output."""

    images: dict[str, Path]
    videos: dict[str, Path]
    passed_over: list[Path]  # videos in folders of images


def find_inputs(paths: Sequence[Path], out: Path) -> Inputs:
    """A folder stands for its images, or else its videos, but for any that an earlier call drew."""
    drawn = set(map(files.absolute, ledger.products(out / ledger.DETECTIONS)))
    held = {path: list(files.walk(path)) if path.is_dir() else [path] for path in paths}
    has_images = {path: any(map(files.is_image, inside)) for path, inside in held.items()}
    videos = {
        path: [p for p in inside if is_video(p) and p.exists()] for path, inside in held.items()
    }
    named = [v for path in held if not has_images[path] for v in map(files.absolute, videos[path])]
    named = [video for video in dict.fromkeys(named) if video not in drawn]
    others = [path for path in held if has_images[path] or not videos[path]]
    # A shell's `*` matches the output folder too, once it is there.
    wanted = [p for p in others if p.resolve() != out.resolve() or has_images[p]]
    images = find_images(wanted if wanted or named else others, skip=drawn)
    if not (images or named):
        raise InputError(f"{paths[0]}: is only what an earlier call drew; give the original images")
    passed_over = [v for path in others for v in videos[path] if files.absolute(v) not in named]
    return Inputs(images, dict(zip(files.unique_names(named), named, strict=True)), passed_over)


def predict_files(
    detector: Detector,
    images: Mapping[str, Path],
    out: Path,
    format: str,
    min_score: float | None,
    pictures: bool,
    on_progress: Callable[[float], object],
    workdir: Path | None = None,
    crops: bool = False,
) -> tuple[list[Sample], list[str]]:
    """The images that were done, and a message for each that was not.

    Earlier pictures and crops are made again, with or without `pictures` and `crops`. `workdir` is
    the detector's, and is noted for scoring.
    """
    if min_score is None:  # Task 1 files are for scoring, where every box counts
        min_score = 0 if format == "task1" else detector.config.detect.confident
    settings = recipe(detector.identity(), min_score)
    destination = Destination(out, ledger.DETECTIONS, images.values())
    run = (str(workdir.resolve()), ledger.digest(workdir / runs.WEIGHTS)) if workdir else ()
    writer = ResultWriter(
        destination, images, Maker(list(detector.classes), *run), format, settings
    )
    drawn = {name for name in images if pictures or _has_picture(destination, name)}
    destination.check(sorted(map(_picture_name, drawn)))
    problems = _off_the_map(images) if format == "geojson" else {}
    wanted = {name: path for name, path in images.items() if name not in problems}
    done: dict[str, Sample] = {}
    stream = detect(detector, wanted, min_score, destination, on_progress, problems.__setitem__)
    with destination, contextlib.closing(stream):
        writer.start()
        cutter = CropWriter(destination, detector, settings, crops)
        for name, found in stream:
            image, picture = {name: images[name]}, _picture_name(name)
            size = read_header(images[name]).size
            sample = Sample(name, images[name], size, detections_to_objects(found))
            try:
                writer.add(sample)
                if name in drawn and not destination.holds(picture, image, settings):
                    destination.write(picture, _picture(detector, sample, found), image, settings)
                done[name] = sample
                cutter.write(name, images[name], found, image)
            except InputError as error:  # such as boxes that cannot be placed on the globe
                problems[name] = error
        samples = [done[name] for name in images if name in done]
        writer.finish(samples)
    return samples, [str(problems[name]) for name in images if name in problems]


def detect(
    detector: Detector,
    images: Mapping[str, Path],
    min_score: float,
    destination: Destination,
    on_progress: Callable[[float], object],
    on_error: Callable[[str, Exception], object] | None = None,
) -> Generator[tuple[str, Detections]]:
    """Each image's detections: first those that the destination has kept, then the others."""
    settings, origins = recipe(detector.identity(), min_score), destination.origins
    recipes = {name: recipe(settings, origins[image].digest) for name, image in images.items()}
    new = []
    for name in images:
        if kept := destination.progress.get(name, recipes[name]):
            yield name, Detections(*kept)
            on_progress(1)
        else:
            new.append(name)
    report = (lambda index, error: on_error(new[index], error)) if on_error else None
    stream = detector.stream([images[name] for name in new], min_score, on_progress, report)
    with contextlib.closing(stream):
        for index, found in stream:
            destination.progress.put(new[index], recipes[new[index]], found)
            yield new[index], found


def _off_the_map(images: Mapping[str, Path]) -> dict[str, Exception]:
    """Why each image that has no place on a map has none."""
    reasons: dict[str, Exception] = {}
    for name, path in images.items():
        try:
            geojson.pixels_to_degrees(path)
        except InputError as error:
            reasons[name] = error
    return reasons


def _picture_name(name: str) -> str:
    return f"{ledger.PICTURES}{name}.jpg"


def _has_picture(destination: Destination, name: str) -> bool:
    return destination.ledger.current(_picture_name(name)) is not None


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
