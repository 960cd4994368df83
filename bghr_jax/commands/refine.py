"""`bghr refine`: one rotated box for each horizontal label."""

import argparse
import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bghr_jax.commands.options import (
    add_bands_option,
    add_data_options,
    add_horizontal_option,
    dataset_from,
)
from bghr_jax.commands.process import resumable
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.data.records import Dataset, Sample
    from bghr_jax.inference.detector import Detector
    from bghr_jax.refining import Refined
    from bghr_jax.refining.class_model import Steering
    from bghr_jax.refining.truth import Truth
    from bghr_jax.refining.whole_set import Upgraded

_NO_OBJECTS = "no label file has an object"
SEGMENTER = "facebook/sam2.1-hiera-tiny"
_OWN = True  # `--truth` with no path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_options(parser, required=True)
    add_horizontal_option(parser)
    add_bands_option(parser)
    add("--out", type=Path, metavar="DIR", help="where to write; not needed with --truth")
    formats = "same", "dota", "yolo-obb", "coco"
    add(
        "--format", choices=formats, default="same", help="default: the input's own, and its layout"
    )
    add("--draw", action="store_true", help="draw images before and after, least confident first")
    add("--workdir", type=Path, metavar="DIR", help="a trained run, whose detector then helps")
    add(
        "--segmenter",
        nargs="?",
        const=SEGMENTER,
        metavar="NAME|DIR",
        help=f"a promptable model whose masks help with the boxes in doubt; default: {SEGMENTER}",
    )
    for option, help in (
        ("--keep-horizontal", "classes whose boxes stay as they are"),
        ("--turn", "classes to turn, even if they seem round or unclear"),
    ):
        add(option, nargs="+", action="extend", default=[], metavar="CLASS", help=help)
    add(
        "--truth",
        type=Path,
        nargs="?",
        const=_OWN,
        metavar="PATH",
        help="score by class against rotated labels of some of the images; default: the set's own",
    )


@resumable()
def run(args: argparse.Namespace) -> int:
    from bghr_jax import refining
    from bghr_jax.commands import process
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.data.images import fit_scaling
    from bghr_jax.data.reading import distinct_samples
    from bghr_jax.data.records import without_angles
    from bghr_jax.refining import sheets, whole_set
    from bghr_jax.refining.hints import detector_hints
    from bghr_jax.refining.segmenter import load_segmenter

    _check_options(args)
    process.prepare()
    terminal, dataset = Terminal(), dataset_from(args)
    classes, steering = dataset.classes, _steering(args, dataset.classes)
    samples = list(map(whole_set.hold_degenerate, distinct_samples(dataset.splits.values())))
    truth = args.truth and _read_truth(args, samples, classes)
    if args.horizontal or args.truth is _OWN:
        samples = without_angles(samples)
    _check_work(args, samples)
    inputs = [args.data, args.labels, args.images, None if args.truth is _OWN else args.truth]
    destination = args.out and whole_set.checked_output(dataset, args.out, args.format, inputs)
    detector = args.workdir and _detector(args, samples, classes, terminal)
    segmenter = args.segmenter and load_segmenter(args.segmenter)
    scaling = detector.scaling if detector else fit_scaling((s.image for s in samples), args.bands)

    hints, drawn = None, False
    with destination or contextlib.nullcontext():
        if detector:
            with terminal.bar("Detecting", len(samples)) as advance:
                hints = detector_hints(detector, samples, classes, advance, destination)
        if segmenter:
            with terminal.bar("Finding the boxes in doubt", len(samples)) as advance:
                chosen = sheets.in_doubt(samples, scaling, hints, steering, advance)
            count, kept = sum(map(sum, chosen)), destination.progress if destination else None
            with terminal.bar("Segmenting", count) as advance:
                samples = sheets.with_masks(samples, chosen, scaling, segmenter, kept, advance)
            print(f"Segmented {count:,} boxes in doubt")
        with terminal.bar("Refining", len(samples)) as advance:
            if destination:
                done = whole_set.upgrade(
                    dataset, samples, scaling, hints, destination, args.format, advance, steering
                )
            else:
                models = refining.learn_classes(samples, scaling, hints, steering)
                results = refining.refine_samples(samples, scaling, hints, advance, models=models)
                done = whole_set.Upgraded(results, models, decisions=0, strays=0)
        # Earlier pictures are drawn again, or they would be outdated.
        if destination and (drawn := args.draw or whole_set.has_pictures(destination)):
            whole_set.write_pictures(samples, done.results, classes, scaling, destination)

    _print_summary(done, classes, terminal)
    if truth:
        _print_scores(samples, done.results, truth, classes, terminal)
    if destination:
        _print_files(args, dataset, drawn)
    return 0


def _check_options(args: argparse.Namespace) -> None:
    if not args.out and (args.draw or not args.truth):
        raise InputError("say where to write with --out")
    if args.out and args.truth is _OWN and not args.horizontal:
        raise InputError(
            "the set's rotated labels would be written as they are, leaving nothing to score; "
            "drop --out to score only, or add --horizontal to replace them"
        )


def _check_work(args: argparse.Namespace, samples: Sequence["Sample"]) -> None:
    from bghr_jax import refining

    if not refining.has_work(samples):
        count = sum(len(sample.objects) for sample in samples)
        cause = "every label is to be ignored, or has no area in its image"
        raise InputError(f"{args.data}: nothing to refine: {cause if count else _NO_OBJECTS}")


def _steering(args: argparse.Namespace, classes: Sequence[str]) -> "Steering":
    from bghr_jax.data.findings import abridge
    from bghr_jax.data.formats.shapes import class_numbers
    from bghr_jax.refining.class_model import Steering

    def numbers(option: str, names: list[str]) -> set[int]:
        found = class_numbers(names, classes).tolist()
        if -1 in found:
            known = abridge(list(classes), 30)
            raise InputError(f"{option}: no class {names[found.index(-1)]!r}; the set has {known}")
        return set(found)

    kept, turned = numbers("--keep-horizontal", args.keep_horizontal), numbers("--turn", args.turn)
    if both := kept & turned:
        raise InputError(f"{classes[min(both)]} is given to both --keep-horizontal and --turn")
    return Steering(kept, turned)


def _read_truth(
    args: argparse.Namespace, samples: Sequence["Sample"], classes: Sequence[str]
) -> "Truth":
    import numpy as np

    from bghr_jax.data.reading import read_dataset
    from bghr_jax.refining.truth import own_truth, paired_truth

    if args.truth is _OWN:
        truth = own_truth(samples)
        lack = f"{args.data}: has no rotated labels to score against; give some as --truth PATH"
    elif not args.truth.exists():
        raise InputError(f"{args.truth}: no such file or folder (given as --truth)")
    else:
        rotated = read_dataset(args.data, labels=args.truth, images=args.images, for_scoring=True)
        truth = paired_truth(samples, classes, rotated)
        lack = (
            f"{args.truth}: has no rotated label with the image, class and place of one to refine"
        )
    if all(np.isnan(quads).all() for quads in truth):
        raise InputError(lack)
    return truth


def _detector(
    args: argparse.Namespace,
    samples: Sequence["Sample"],
    classes: Sequence[str],
    terminal: "Terminal",
) -> "Detector":
    import bghr_jax
    from bghr_jax.data.findings import abridge
    from bghr_jax.refining.whole_set import unknown_classes

    detector = bghr_jax.load(args.workdir)
    if unknown := unknown_classes(samples, classes, detector.classes):
        terminal.warn(f"{args.workdir} was not trained on {abridge(unknown, 5)}: no hints")
    return detector.with_settings({"data.bands": tuple(args.bands)} if args.bands else {})


def _print_summary(done: "Upgraded", classes: Sequence[str], terminal: "Terminal") -> None:
    import numpy as np

    from bghr_jax.refining.class_model import Verdict

    results, models, decisions, strays = done
    confidence = np.concatenate([result.confidence for result in results])
    refined = confidence[(confidence > 0) & (confidence < 1)]
    print(f"Refined {len(refined):,} boxes in {len(results):,} images", end="")
    print(f"; median confidence {np.median(refined):.2f}" if len(refined) else "")
    if (kept := np.sum(confidence == 1) - decisions) > 0:
        print(f"Kept as drawn: {kept:,} (already rotated; --horizontal refines them too)")
    if decisions:
        print(f"Kept from the review: {decisions:,}")
    if strays:
        terminal.warn(f"{strays:,} decisions are for labels that have moved or left the set")
    if passed := np.sum(confidence == 0):
        print(f"Passed through unchanged: {passed:,} (ignored, or with no area in their image)")
    for verdict in Verdict:
        names = [classes[label] for label in sorted(models) if models[label].verdict == verdict]
        if names and not verdict.turned:
            advice = "" if verdict == Verdict.TOLD_TO_STAY else "; --turn overrides this"
            print(f"Left horizontal: {', '.join(names)} ({verdict.reason}{advice})")


def _print_scores(
    samples: Sequence["Sample"],
    results: Sequence["Refined"],
    truth: "Truth",
    classes: Sequence[str],
    terminal: "Terminal",
) -> None:
    from bghr_jax.refining.truth import score

    rows = [
        (
            "all" if label is None else classes[label],
            f"{one.boxes:,}",
            *(f"{mean:.3f}" for mean in (one.before, one.after, one.confidence)),
            f"{one.worse:.0%}",
        )
        for label, one in score(samples, results, truth).items()
    ]
    if rows:
        terminal.table(("class", "boxes", "IoU before", "IoU after", "confidence", "worse"), rows)
    else:
        terminal.warn("nothing to score: the labels with a truth were kept; add --horizontal")


def _print_files(args: argparse.Namespace, dataset: "Dataset", drawn: bool) -> None:
    from bghr_jax.data.output.placing import SAME, YAML, Places
    from bghr_jax.refining import whole_set

    format = f"as the input's {dataset.format}" if args.format == SAME else args.format
    print(f"Labels:     {args.out} ({format})")
    print(f"Confidence: {args.out / whole_set.CONFIDENCES}")
    print(f"Review:     bghr review {shlex.quote(str(args.out))}")
    if drawn:
        print(f"Pictures:   {args.out / whole_set.PICTURES}")
    if (spare := Places(dataset, args.format).held_out()) is not None:
        val = f"holds out {len(spare):,} of them as `val`" if spare else "has no `val`"
        print(f"No images were set aside for validation, so {args.out / YAML} {val}")
