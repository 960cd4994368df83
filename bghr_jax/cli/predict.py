"""`bghr predict`."""

import argparse
import sys
from pathlib import Path

from bghr_jax.cli.settings import add_workdir, detector_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    add_workdir(parser)
    add("--out", type=Path, metavar="DIR", required=True, help="where to write")
    formats = ("dota", "yolo-obb", "coco", "geojson", "task1")
    add("--format", choices=formats, default="dota", help="default: dota")
    add("--min-score", type=float, metavar="S", help="default: 0.3; 0 gives all that eval scores")
    add("--draw", action="store_true", help="also draw the boxes on each image")


def run(args: argparse.Namespace) -> int:
    from bghr_jax import predicting
    from bghr_jax.cli.terminal import Terminal
    from bghr_jax.data.images import find_images
    from bghr_jax.inference.detector import CONFIDENT

    images, terminal = find_images(args.inputs), Terminal()
    detector = detector_from(args)
    min_score = CONFIDENT if args.min_score is None else args.min_score
    with terminal.bar("Detecting", len(images)) as advance:
        samples, problems = predicting.predict_files(
            detector, images, args.out, args.format, min_score, args.draw, advance
        )
    boxes = sum(len(sample.objects) for sample in samples)
    terminal.say(f"Wrote {boxes:,} boxes in {len(samples):,} images to {args.out} ({args.format})")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return 2 if problems else 0
