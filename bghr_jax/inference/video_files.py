"""Detections for video files: a table of each one's boxes by frame, and a drawn copy."""

import collections
import contextlib
import csv
import itertools
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from bghr_jax.data.output import ledger
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.progress import Progress, recipe
from bghr_jax.data.records import Detections
from bghr_jax.data.videos import Frame, open_video, video_writer
from bghr_jax.errors import InputError
from bghr_jax.geometry import box_to_quad
from bghr_jax.inference.crops import CropWriter
from bghr_jax.inference.detector import Detector
from bghr_jax.report import draw

TABLE = "videos/{}.csv"

_COLUMNS = "frame seconds class score cx cy w h angle x1 y1 x2 y2 x3 y3 x4 y4"
_CUT_SHORT = 0.9  # of the frames that a file declares, which may be an estimate


class Counts(NamedTuple):
    frames: int
    boxes: int
    cut_short: bool


def predict_video(
    detector: Detector,
    name: str,
    path: Path,
    out: Path,
    min_score: float | None,
    pictures: bool,
    crops: bool,
    bar: Callable[[int], contextlib.AbstractContextManager[Callable[[float], object]]],
) -> Counts:
    """`bar` takes the number of frames. Earlier pictures and crops are made again in any case."""
    min_score = detector.config.detect.confident if min_score is None else min_score
    destination, origin = Destination(out, ledger.DETECTIONS, [path]), {name: path}
    settings = recipe(detector.identity(), min_score)
    table, picture = TABLE.format(name), f"{ledger.PICTURES}{name}.mp4"
    pictures = pictures or destination.ledger.current(picture) is not None
    outputs = [table, picture] if pictures else [table]
    destination.check(outputs)
    with open_video(path) as video, destination, tempfile.TemporaryDirectory() as scratch:
        made = {output: Path(scratch, "new" + Path(output).suffix) for output in (table, picture)}
        cutter, frames, boxes = CropWriter(destination, detector, settings, crops), 0, 0
        key = recipe(settings, destination.origins[path].digest)
        stream = _detect(detector, name, video.frames, min_score, destination.progress, key)
        with (
            contextlib.closing(stream),
            made[table].open("w", encoding="utf-8", newline="") as file,
            video_writer(made[picture], video.rate) as add_frame,
            bar(max(video.count, 1)) as advance,
        ):
            rows = csv.writer(file)
            rows.writerow(_COLUMNS.split())
            for seconds, frame, found in stream:
                rows.writerows([frames, f"{seconds:.3f}", *row] for row in _rows(detector, found))
                cutter.write(_frame_name(name, frames), frame, found, origin)
                if pictures:
                    marks = found.boxes, found.labels, detector.classes, found.scores
                    add_frame(draw.draw_boxes(frame, *marks))
                frames, boxes = frames + 1, boxes + len(found.scores)
                advance(1)
        if not frames:
            raise InputError(f"{path}: no frame can be decoded; convert the video to H.264")
        for output in outputs:
            destination.write(output, made[output], origin, settings)
    return Counts(frames, boxes, frames < _CUT_SHORT * video.count)


def _detect(
    detector: Detector,
    name: str,
    frames: Iterator[tuple[float, Frame]],
    min_score: float,
    progress: Progress,
    key: str,
) -> Generator[tuple[float, Frame, Detections]]:
    """Each frame with its detections: those that `progress` has kept, and then new ones."""
    waiting: collections.deque[tuple[float, Frame]] = collections.deque()

    def pixels(rest: Iterator[tuple[float, Frame]]) -> Iterator[Frame]:
        for timed in rest:
            waiting.append(timed)
            yield timed[1]

    for start, timed in enumerate(frames):
        if kept := progress.get(_frame_name(name, start), key):
            yield *timed, Detections(*kept)
            continue
        stream = detector.stream(pixels(itertools.chain([timed], frames)), min_score)
        with contextlib.closing(stream):
            for index, found in stream:  # images of one size come in order
                progress.put(_frame_name(name, start + index), key, found)
                yield *waiting.popleft(), found


def _frame_name(video: str, frame: int) -> str:
    return f"{video}/{frame:06}"


def _rows(detector: Detector, found: Detections) -> Iterator[list[str]]:
    for box, quad, score, label in zip(
        found.boxes, box_to_quad(found.boxes), found.scores, found.labels, strict=True
    ):
        sizes, corners = map("{:.2f}".format, box[:4]), map("{:.2f}".format, quad.ravel())
        yield [detector.classes[label], f"{score:.4f}", *sizes, f"{box[4]:.5f}", *corners]
