"""`bghr eval`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.commands.options import (
    add_data_options,
    add_refine_option,
    add_runtime_option,
    add_workdir,
    dataset_from,
    detector_from,
    write_json,
)
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.metrics import Scores

_DEFAULT_SPLITS = ("val", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_workdir(parser)
    add("--results", type=Path, metavar="DIR", help="score Task 1 files, or what predict wrote")
    add_data_options(parser)
    add("--split", metavar="NAME", help="default: val, else test")
    add("--json", type=Path, metavar="FILE", help="write the scores here too")
    add("--protocol", choices=("devkit", "mmrotate"), default="devkit", help="default: devkit")
    add("--ap", choices=("11-point", "area"), default="11-point", help="default: 11-point")
    add_refine_option(parser)
    add_runtime_option(parser)


def run(args: argparse.Namespace) -> int:
    from bghr_jax.commands.terminal import Terminal

    terminal = Terminal()
    scores, more = (_score_results if args.results else _score_run)(args, terminal)
    terminal.scores(scores)
    if flattered := more.get("with_copies"):
        figures = ", ".join(f"{key.upper()} {flattered[key]:.4f}" for key in ("ap50", "ap75", "ap"))
        terminal.say(f"With the copies of training images as well: {figures}")
    if (turn := more.get("turn_error")) is not None:
        terminal.say(f"Median error in following a turn of 30 degrees: {turn:.1f} degrees")
    if args.json:
        # The first key tells our file from the run's own scores, which must not be replaced.
        write_json(args.json, {"turn_error": turn} | scores.to_json() | more)
    return 0


def _score_results(
    args: argparse.Namespace, terminal: "Terminal"
) -> tuple["Scores", dict[str, Any]]:
    """What `predict` wrote is scored as its run would be: on its classes, and without copies."""
    from bghr_jax import metrics
    from bghr_jax.data.reading import select_split, with_classes
    from bghr_jax.data.reading.detections import maker_of, read_results

    dataset = given = dataset_from(args, need_images=False, for_scoring=True)
    if maker := maker_of(args.results):
        dataset = with_classes(given, maker.classes)
    for warning in dataset.warnings[len(given.warnings) :]:
        terminal.warn(warning)
    split, samples = select_split(dataset, args.split, _DEFAULT_SPLITS)
    found = read_results(args.results, dataset, samples, terminal.warn)
    terminal.say(f"Scoring {args.results} on the {len(samples):,} images of the split {split}")

    def score(rows: Sequence[int]) -> "Scores":
        truth, detections = [samples[i].objects for i in rows], [found[i] for i in rows]
        return metrics.score(truth, detections, dataset.classes, args.protocol, args.ap)

    whole = score(range(len(samples)))
    if not whole.per_class:
        raise _nothing_to_score(split)
    if not maker:
        return whole, {}
    from bghr_jax.inference import evaluation

    seen = evaluation.maker_trained_on(maker, samples, terminal.warn)
    kept, caveat = evaluation.held_out(samples, seen)
    if caveat:
        terminal.warn(caveat)
    copies = {"copies": [s.name for s, copy in zip(samples, seen, strict=True) if copy]}
    if len(kept) == len(samples):
        return whole, copies
    return score(kept), copies | {"with_copies": whole.to_json()}


def _score_run(args: argparse.Namespace, terminal: "Terminal") -> tuple["Scores", dict[str, Any]]:
    """The scores, and the figures that only a run has."""
    from bghr_jax.data import files, sources
    from bghr_jax.data.reading import select_split, with_classes
    from bghr_jax.inference import evaluation

    detector = detector_from(args)
    stored = detector.config.data
    dataset = sources.read_validation_data(stored, args.data, args.labels, args.images)
    dataset = with_classes(dataset, detector.classes)
    for warning in dataset.warnings:
        terminal.warn(warning)
    split, samples = select_split(dataset, args.split, sources.scored_splits(dataset, stored))
    terminal.say(f"Scoring {args.workdir} on the {len(samples):,} images of the split {split}")
    seen = evaluation.trained_on(args.workdir, detector, samples, terminal.warn)
    kept, caveat = evaluation.held_out(samples, seen)
    with terminal.bar("Detecting", len(samples)) as advance:
        result = whole = evaluation.evaluate(detector, samples, args.protocol, args.ap, advance)
    more: dict[str, Any] = {
        "copies": [s.name for s, copy in zip(samples, seen, strict=True) if copy]
    }
    if whole.scores and len(kept) < len(samples):
        more["with_copies"] = whole.scores.to_json()
        samples, found = [samples[i] for i in kept], [whole.detections[i] for i in kept]
        result = evaluation.scored(samples, found, detector.classes, args.protocol, args.ap)
    if result.scores is None:
        raise _nothing_to_score(split)
    page = args.workdir / f"report-{files.safe_name(split)}.html"
    turn = evaluation.turn_error(detector, samples)
    facts = {"Split": split, **evaluation.turn_facts(turn)}
    if caveat:
        facts["Copies"] = caveat
        terminal.warn(caveat)
    try:
        evaluation.write_report(page, args.workdir, detector, result, facts)
        terminal.say(f"Report: {page}")
    except OSError as error:  # a run folder may be someone else's
        terminal.warn(f"no report was written: {error}")
    return result.scores, more | {"turn_error": turn}


def _nothing_to_score(split: str) -> InputError:
    return InputError(
        f"the split {split} has no labelled object to score. For a submission, "
        "use `bghr predict --format task1 --min-score 0`."
    )
