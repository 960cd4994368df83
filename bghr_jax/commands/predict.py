"""`bghr predict`."""

import argparse
import contextlib
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from bghr_jax.commands.options import (
    add_bands_option,
    add_refine_option,
    add_runtime_option,
    add_workdir,
    detector_from,
)
from bghr_jax.commands.process import resumable
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.inference.detector import Detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="IMAGE_VIDEO_OR_FOLDER")
    add_workdir(parser)
    add("--out", type=Path, metavar="DIR", required=True, help="where to write")
    formats = ("dota", "yolo-obb", "coco", "geojson", "task1")
    add("--format", choices=formats, default="dota", help="for images; default: dota")
    add("--min-score", type=_score, metavar="S", help="default: confident boxes; all for task1")
    add("--draw", action="store_true", help="also draw the boxes on each image or video")
    add("--crops", action="store_true", help="also save each object, cut out and straightened")
    add_bands_option(parser)
    add_refine_option(parser)
    add_runtime_option(parser)


@resumable()
def run(args: argparse.Namespace) -> int:
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.data.findings import abridge
    from bghr_jax.data.images import page_warnings
    from bghr_jax.inference import image_files

    inputs, terminal = image_files.find_inputs(args.inputs, args.out), Terminal()
    for warning in page_warnings(inputs.images.values()):
        terminal.warn(warning)
    if inputs.passed_over:
        names = abridge(list(map(str, inputs.passed_over)), 3)
        terminal.warn(f"videos among images are read only if they are named: {names}")
    detector = detector_from(args)
    detector = detector.with_settings({"data.bands": tuple(args.bands)} if args.bands else {})
    problems = _predict_images(args, detector, inputs.images, terminal) if inputs.images else []
    for name, path in inputs.videos.items():
        try:
            _predict_video(args, detector, name, path, terminal)
        except InputError as error:
            problems.append(str(error))
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 2 if problems else 0


def _predict_images(
    args: argparse.Namespace, detector: "Detector", images: dict[str, Path], terminal: "Terminal"
) -> list[str]:
    """Gives a message for each image that was not done."""
    from bghr_jax.data.findings import abridge
    from bghr_jax.inference import image_files

    with terminal.bar("Detecting", len(images)) as advance:
        samples, problems = image_files.predict_files(
            detector,
            images,
            args.out,
            args.format,
            args.min_score,
            args.draw,
            advance,
            args.workdir,
            args.crops,
        )
    boxes = sum(len(sample.objects) for sample in samples)
    terminal.say(f"Wrote {boxes:,} boxes in {len(samples):,} images to {args.out} ({args.format})")
    tiling = detector.config.tiling
    if scenes := [sample.name for sample in samples if tiling.is_scene(sample.size)]:
        fit = "" if tiling.fit else f" --config.tiling.fit={tiling.image_sides[0]}"
        terminal.warn(
            f"far larger than any training image, so tiled as scenes: {abridge(scenes, 3)}. If "
            f"they are sharper pictures of a like view, add{fit} --config.tiling.image_sides="
        )
    return problems


def _predict_video(
    args: argparse.Namespace, detector: "Detector", name: str, path: Path, terminal: "Terminal"
) -> None:
    from bghr_jax.inference.video_files import TABLE, predict_video

    bar = functools.partial(terminal.bar, "Detecting in frames")
    done = predict_video(detector, name, path, args.out, args.min_score, args.draw, args.crops, bar)
    table = args.out / TABLE.format(name)
    terminal.say(f"Wrote {done.boxes:,} boxes in {done.frames:,} frames to {table}")
    if done.cut_short:
        terminal.warn(f"{path}: has fewer frames than it declares; it may be damaged or cut short")


def _score(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"a score is a number from 0 to 1, not {text}")
