"""Scoring a detector on labelled images, and the page that shows the result."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool

from bghr_jax import metrics, runs
from bghr_jax.data.findings import abridge
from bghr_jax.data.images import open_image
from bghr_jax.data.images.copies import are_copies, thumbnails_of
from bghr_jax.data.images.decoding import read_header
from bghr_jax.data.output.detections import Maker
from bghr_jax.data.output.ledger import digest
from bghr_jax.data.records import Detections, Sample
from bghr_jax.data.sources import read_training_split
from bghr_jax.data.tiles import tiles_of
from bghr_jax.errors import InputError
from bghr_jax.geometry import rotate, wrap_angle
from bghr_jax.inference.detector import Detector, load
from bghr_jax.inference.image_files import draw_detections
from bghr_jax.metrics.scoring import ELONGATED
from bghr_jax.report import draw, pages

_TURN = np.radians(30)
_IMAGES_TURNED = 24
_IMAGES_PICTURED, _PICTURE_SIDE = 12, 384


class Evaluation(NamedTuple):
    samples: Sequence[Sample]
    detections: Sequence[Detections]
    scores: metrics.Scores | None  # None if the images have no labels


def evaluate(
    detector: Detector,
    samples: Sequence[Sample],
    protocol: str = "devkit",
    interpolation: str = "11-point",
    on_progress: Callable[[float], object] = lambda images: None,
) -> Evaluation:
    detections = detector.predict_many([sample.image for sample in samples], 0, on_progress)
    return scored(samples, detections, detector.classes, protocol, interpolation)


def scored(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: str,
    interpolation: str,
) -> Evaluation:
    if not any(map(_has_objects, samples)):
        return Evaluation(samples, detections, None)
    truth = [sample.objects for sample in samples]
    scores = metrics.score(truth, detections, classes, protocol, interpolation)
    return Evaluation(samples, detections, scores)


def trained_on(
    workdir: Path, detector: Detector, samples: Sequence[Sample], warn: Callable[[str], object]
) -> Bool[np.ndarray, " images"]:
    """Which images are the run's training images, or copies of them."""
    try:
        seen = runs.read_thumbnails(workdir) or thumbnails_of(
            read_training_split(detector.config.data), detector.scaling
        )
    except (InputError, OSError):
        warn(f"copies were not looked for: {workdir} has no thumbnails, and its data is gone")
        return np.zeros(len(samples), bool)
    return are_copies(thumbnails_of(samples, detector.scaling), seen)


def maker_trained_on(
    maker: Maker, samples: Sequence[Sample], warn: Callable[[str], object]
) -> Bool[np.ndarray, " images"]:
    """`trained_on` for the run behind some results, and labels read without their images."""
    workdir = Path(maker.workdir)
    with contextlib.suppress(InputError, OSError):
        if digest(workdir / runs.WEIGHTS) == maker.weights:
            sized = [dataclasses.replace(s, size=read_header(s.image).size) for s in samples]
            return trained_on(workdir, load(workdir), sized, warn)
    warn(f"copies were not looked for: that needs the images, and the run that was in {workdir}")
    return np.zeros(len(samples), bool)


def held_out(
    samples: Sequence[Sample], seen: Bool[np.ndarray, " images"]
) -> tuple[list[int], str | None]:
    """Which of the images to score, and a warning of whatever the scores do not show."""
    kept, caveat = _unseen(samples, seen)
    if ours := sum(int(np.isfinite(samples[index].objects.confidence).sum()) for index in kept):
        fact = f"{ours:,} of the labels to score against are `refine`'s and unconfirmed"
        caveat = f"{fact}, so the scores show agreement with it.{f' Also, {caveat}' * bool(caveat)}"
    return kept, caveat


def _unseen(
    samples: Sequence[Sample], seen: Bool[np.ndarray, " images"]
) -> tuple[list[int], str | None]:
    everything, unseen = list(range(len(samples))), np.flatnonzero(~seen).tolist()
    if not seen.any():
        return everything, None
    names = abridge([samples[index].name for index in np.flatnonzero(seen).tolist()], 3)
    fact = f"the run is trained on {seen.sum():,} of the images to score, or on copies ({names})"
    if any(_has_objects(samples[index]) for index in unseen):
        return unseen, f"{fact}. The scores are without them, on the other {len(unseen):,}."
    return everything, f"{fact}. That leaves nothing else to score, so the scores flatter it."


def _has_objects(sample: Sample) -> bool:
    return not (sample.objects.ignore | sample.objects.difficult).all()


def turn_error(detector: Detector, samples: Sequence[Sample]) -> float | None:
    """The median error, in degrees, with which long boxes follow an image turned by 30 degrees.

    It needs no rotated label. A detector that has learnt no angles is about 30 degrees out.
    """
    with_objects = [sample for sample in samples if len(sample.objects)]
    chosen = with_objects[:: len(with_objects) // _IMAGES_TURNED + 1]
    tiles = [_tile_with_an_object(detector, sample) for sample in chosen]
    unscaled = detector.with_settings({"tiling.fit": None, "tiling.scales": (1,)})
    found = unscaled.predict_many([*tiles, *map(_turned, tiles)])
    errors = []
    for tile, (before, *_), (after, *_) in zip(tiles, found, found[len(tiles) :], strict=False):
        before = before[before[:, 2] > ELONGATED * before[:, 3]]
        if len(before) and len(after):
            middle = np.divide(tile.shape[1::-1], 2)
            moved = rotate(before[:, :2] - middle, _TURN) + middle
            gaps = np.linalg.norm(moved[:, None] - after[:, :2], axis=-1)
            error = wrap_angle(after[gaps.argmin(1), 4] - before[:, 4] - _TURN)
            errors += abs(error[gaps.min(1) < before[:, 2] / 4]).tolist()
    return float(np.degrees(np.median(errors))) if errors else None


def turn_facts(error: float | None) -> dict[str, str]:
    """`turn_error` in words, for a report."""
    if error is None:
        return {}
    return {
        "Following a turn": f"Long boxes follow an image turned by 30° with a median error of "
        f"{error:.1f}°. A detector that has learnt no angles is about 30° out."
    }


def _tile_with_an_object(detector: Detector, sample: Sample) -> draw.Image:
    tiles, hbox = tiles_of(sample.size, detector.config.tiling), sample.objects.hboxes[0]
    nearest = min(tiles, key=lambda tile: np.linalg.norm(tile.window - hbox))
    with open_image(sample.image, detector.scaling) as raster:
        return raster.read(*nearest)


def _turned(image: draw.Image) -> draw.Image:
    size = image.shape[1::-1]
    matrix = cv2.getRotationMatrix2D([(side - 1) / 2 for side in size], -np.degrees(_TURN), 1)
    return cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT)


def write_report(
    path: Path, workdir: Path, detector: Detector, result: Evaluation, facts: Mapping[str, str]
) -> None:
    pages.write_report(
        path,
        title=workdir.resolve().name,
        classes=detector.classes,
        scaling=detector.scaling,
        history=runs.read_history(workdir),
        samples=result.samples,
        detections=result.detections,
        scores=result.scores,
        facts={"Method": detector.config.method.name, **facts},
    )


def write_picture(path: Path, detector: Detector, result: Evaluation) -> None:
    """A contact sheet of confident detections."""
    pictures = []
    for index in range(0, len(result.samples), -(-len(result.samples) // _IMAGES_PICTURED)):
        sample, found = result.samples[index], result.detections[index]
        found = found.take(found.scores >= detector.config.detect.confident)
        pictures.append(draw_detections(detector, sample, found, _PICTURE_SIDE / max(sample.size)))
    draw.save_picture(path, draw.contact_sheet(pictures))


def logged(scores: metrics.Scores) -> dict[str, float]:
    """The scores as a row of the run's log."""
    return {"val/ap50": scores.ap50, "val/ap75": scores.ap75, "val/ap": scores.ap}
