"""Video files, as RGB frames."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from jaxtyping import UInt8

from bghr_jax.errors import InputError

Frame = UInt8[np.ndarray, "h w 3"]

_SUFFIXES = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ts .webm .wmv"
_USUAL_RATE, _HIGHEST_RATE = 25, 600  # frames a second; MPEG-4 cannot state much more


class Video(NamedTuple):
    frames: Iterator[tuple[float, Frame]]  # upright, each after its time in seconds
    count: int  # as the file declares it, which may be an estimate, or 0
    rate: float


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES.split()


@contextlib.contextmanager
def open_video(path: Path) -> Generator[Video]:
    def frames() -> Iterator[tuple[float, Frame]]:
        while (frame := capture.read()[1]) is not None:
            yield capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    with path.open("rb") as file:  # given a name, FFmpeg would look in it for a URL or a pattern
        capture = cv2.VideoCapture(cast(Any, file), cv2.CAP_FFMPEG, [])
        try:
            if not capture.isOpened():
                raise InputError(f"{path}: cannot read the video: it is damaged, or not a video")
            count, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
            yield Video(frames(), max(int(count), 0), rate if rate > 0 else _USUAL_RATE)
        finally:
            capture.release()


@contextlib.contextmanager
def video_writer(path: Path, rate: float) -> Generator[Callable[[Frame], None]]:
    """Gives the function that adds a frame to an MP4 file."""
    writer = cv2.VideoWriter()

    def add(frame: Frame) -> None:
        if not writer.isOpened():
            codec, shown = cv2.VideoWriter.fourcc(*"mp4v"), round(min(rate, _HIGHEST_RATE), 2)
            writer.open(str(path), cv2.CAP_FFMPEG, codec, shown, frame.shape[1::-1])
        if not writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)):
            raise InputError(f"{path}: cannot write the video; is the disk full?")

    try:
        yield add
    finally:
        writer.release()
