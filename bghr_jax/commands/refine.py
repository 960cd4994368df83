"""`bghr refine`: one rotated box for each horizontal label."""

import argparse
import shlex
from pathlib import Path

from bghr_jax.commands.options import add_bands_option, add_data_options, dataset_from
from bghr_jax.commands.process import resumable
from bghr_jax.errors import InputError

_NO_OBJECTS = "no label file has an object"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser, required=True)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="where to write")
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="a trained run, whose detector then helps"
    )
    add_bands_option(parser)
    parser.add_argument(
        "--format", choices=("dota", "yolo-obb", "coco"), default="dota", help="default: dota"
    )
    parser.add_argument(
        "--draw",
        action="store_true",
        help="draw each image before and after, least confident first",
    )


@resumable()
def run(args: argparse.Namespace) -> int:
    import numpy as np

    import bghr_jax
    from bghr_jax import refining
    from bghr_jax.commands import process
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.data.findings import abridge
    from bghr_jax.data.images import fit_scaling
    from bghr_jax.data.output.labels import YAML, held_out
    from bghr_jax.data.reading import distinct_samples
    from bghr_jax.refining import whole_set
    from bghr_jax.refining.hints import detector_hints

    process.prepare()
    terminal, dataset = Terminal(), dataset_from(args)
    samples = list(map(whole_set.hold_degenerate, distinct_samples(dataset.splits.values())))
    if not refining.has_work(samples):
        count = sum(len(sample.objects) for sample in samples)
        cause = "every label is to be ignored, or has no area in its image"
        raise InputError(f"{args.data}: nothing to refine: {cause if count else _NO_OBJECTS}")
    inputs = [args.data, args.labels, args.images]
    destination = whole_set.checked_output(dataset, args.out, args.format, inputs)
    if detector := args.workdir and bghr_jax.load(args.workdir):
        detector = detector.with_settings({"data.bands": tuple(args.bands)} if args.bands else {})
        if unknown := whole_set.unknown_classes(samples, dataset.classes, detector.classes):
            terminal.warn(f"{args.workdir} was not trained on {abridge(unknown, 5)}: no hints")
    scaling = detector.scaling if detector else fit_scaling((s.image for s in samples), args.bands)

    classes, hints = dataset.classes, None
    with destination:
        if detector:
            with terminal.bar("Detecting", len(samples)) as advance:
                hints = detector_hints(detector, samples, classes, advance, destination)
        with terminal.bar("Refining", len(samples)) as advance:
            results, _, decisions, strays = whole_set.upgrade(
                dataset, samples, scaling, hints, destination, args.format, advance
            )
        if drawn := args.draw or whole_set.has_pictures(destination):  # or they would be outdated
            whole_set.write_pictures(samples, results, classes, scaling, destination)

    confidence = np.concatenate([np.zeros(0), *(result.confidence for result in results)])
    refined = confidence[confidence > 0]
    print(f"Refined {len(refined):,} boxes in {len(samples):,} images", end="")
    print(f"; median confidence {np.median(refined):.2f}" if len(refined) else "")
    if passed := len(confidence) - len(refined):
        print(f"Passed through unchanged: {passed:,} (ignored, or with no area in their image)")
    if decisions:
        print(f"Kept from the review: {decisions:,}")
    if strays:
        terminal.warn(f"{strays:,} decisions are for labels that have moved or left the set")
    print(f"Labels:     {args.out} ({args.format})")
    print(f"Confidence: {args.out / whole_set.CONFIDENCES}")
    print(f"Review:     bghr review {shlex.quote(str(args.out))}")
    if drawn:
        print(f"Pictures:   {args.out / whole_set.PICTURES}")
    if (spare := held_out(dataset)) is not None:
        val = f"holds out {len(spare):,} of them as `val`" if spare else "has no `val`"
        print(f"No images were set aside for validation, so {args.out / YAML} {val}")
    return 0
