"""`bghr predict`."""

import argparse
import contextlib
import sys
from pathlib import Path

from bghr_jax.commands.options import (
    add_bands_option,
    add_refine_option,
    add_workdir,
    detector_from,
)
from bghr_jax.commands.process import resumable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    add_workdir(parser)
    add("--out", type=Path, metavar="DIR", required=True, help="where to write")
    formats = ("dota", "yolo-obb", "coco", "geojson", "task1")
    add("--format", choices=formats, default="dota", help="default: dota")
    add("--min-score", type=_score, metavar="S", help="default: confident boxes; all for task1")
    add("--draw", action="store_true", help="also draw the boxes on each image")
    add_bands_option(parser)
    add_refine_option(parser)


@resumable()
def run(args: argparse.Namespace) -> int:
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.data.findings import abridge
    from bghr_jax.data.images import page_warnings
    from bghr_jax.inference import image_files

    images, terminal = image_files.find_inputs(args.inputs, args.out), Terminal()
    for warning in page_warnings(images.values()):
        terminal.warn(warning)
    detector = detector_from(args)
    detector = detector.with_settings({"data.bands": tuple(args.bands)} if args.bands else {})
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
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 2 if problems else 0


def _score(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"a score is a number from 0 to 1, not {text}")
