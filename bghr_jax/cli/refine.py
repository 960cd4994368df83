"""`bghr refine`: one rotated box for each horizontal label."""

import argparse
from pathlib import Path

from bghr_jax.cli.options import add_data_options, dataset_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser, required=True)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="where to write")
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("--workdir", type=Path, metavar="DIR", help="a trained run, whose detector then helps")
    one_of("--bands", type=int, nargs="+", default=(), metavar="N", help="one or three, from 1")
    parser.add_argument(
        "--format", choices=("dota", "yolo-obb", "coco"), default="dota", help="default: dota"
    )
    parser.add_argument(
        "--draw",
        action="store_true",
        help="draw each image before and after, least confident first",
    )


def run(args: argparse.Namespace) -> int:
    import numpy as np

    import bghr_jax
    from bghr_jax import refining, runtime, upgrading
    from bghr_jax.cli.terminal import Terminal
    from bghr_jax.data.findings import abridge
    from bghr_jax.data.images import fit_scaling
    from bghr_jax.data.reading import distinct_samples

    runtime.prepare()
    terminal, dataset = Terminal(), dataset_from(args)
    upgrading.check_output(dataset, args.out, args.format, [args.data, args.labels, args.images])
    samples = list(map(upgrading.hold_degenerate, distinct_samples(dataset.splits.values())))
    if args.workdir:
        detector = bghr_jax.load(args.workdir)
        if unknown := upgrading.unknown_classes(samples, dataset.classes, detector.classes):
            terminal.warn(f"{args.workdir} was not trained on {abridge(unknown, 5)}: no hints")
        with terminal.bar("Detecting", len(samples)) as advance:
            scaling, hints = detector.scaling, detector.hints(samples, dataset.classes, advance)
    else:
        scaling, hints = fit_scaling((s.image for s in samples), tuple(args.bands)), None

    with terminal.bar("Refining", len(samples)) as advance:
        results = refining.refine_samples(samples, scaling, hints, advance)
    upgrading.write_upgrade(dataset, samples, results, scaling, args.out, args.format)

    confidence = np.concatenate([np.zeros(0), *(result.confidence for result in results)])
    refined = confidence[confidence > 0]
    print(f"Refined {len(refined):,} boxes in {len(samples):,} images", end="")
    print(f"; median confidence {np.median(refined):.2f}" if len(refined) else "")
    if passed := len(confidence) - len(refined):
        print(f"Passed through unchanged: {passed:,} (ignored, or with no area in their image)")
    print(f"Labels:     {args.out} ({args.format})")
    print(f"Confidence: {args.out / upgrading.CONFIDENCES}")
    print(f"Review:     {args.out / upgrading.REVIEW}")
    if args.draw:
        upgrading.write_pictures(samples, results, dataset.classes, scaling, args.out)
        print(f"Pictures:   {args.out / upgrading.PICTURES}")
    return 0
