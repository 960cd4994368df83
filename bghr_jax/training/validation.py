"""Scoring a run on images that it has not seen, and the report that a finished run leaves."""

import json
from pathlib import Path

import jax
import numpy as np

from bghr_jax import runs
from bghr_jax.data.atomic import write_whole
from bghr_jax.data.fingerprint import scoring_fingerprint
from bghr_jax.data.images.copies import Thumbnails, are_copies, thumbnails_of
from bghr_jax.data.sources import Sources
from bghr_jax.inference import evaluation
from bghr_jax.inference.detector import Detector
from bghr_jax.metrics import Scores
from bghr_jax.training import collapse, hosts
from bghr_jax.training.display import Display

_TRAINING_IMAGES_SHOWN = 12


def without_copies(workdir: Path, run: runs.Run, sources: Sources, display: Display) -> Sources:
    """Leaves the copies of training images out of the validation split, and says so."""

    def find() -> np.ndarray:
        seen = runs.read_thumbnails(workdir, run) or _note_seen(workdir, run, sources, display)
        with display.bar("Looking for copies", len(sources.val)) as advance:
            return are_copies(thumbnails_of(sources.val, run.scaling, advance), seen)

    kept, caveat = evaluation.held_out(sources.val, hosts.from_leader(find))
    if caveat:
        display.warn(caveat)
    return sources._replace(val=[sources.val[index] for index in kept], caveat=caveat)


def _note_seen(workdir: Path, run: runs.Run, sources: Sources, display: Display) -> Thumbnails:
    """Stores the training images' thumbnails, after those of any run that this one starts from."""
    with display.bar("Reading images", len(sources.train)) as advance:
        seen = thumbnails_of(sources.train, run.scaling, advance)
    start = run.config.train.start_from
    if start and (earlier := runs.read_thumbnails(Path(start))):
        seen = Thumbnails._make(map(np.concatenate, zip(earlier, seen, strict=True)))
    runs.write_thumbnails(workdir, run, seen)
    return seen


def final_scores(
    workdir: Path, detector: Detector, sources: Sources, display: Display
) -> Scores | None:
    """Writes the scores, the report and the picture, unless they are of this validation split."""
    if not hosts.from_leader(lambda: _is_closed(workdir, sources)):
        result = _evaluate(detector, sources, display)
        if hosts.leads():
            _write(workdir, detector, result, sources, display)
    scores = hosts.from_leader(lambda: json.loads((workdir / runs.SCORES).read_bytes()))
    return Scores(**scores, curves={}) if scores else None


def _is_closed(workdir: Path, sources: Sources) -> bool:
    names = (runs.REPORT, runs.PICTURE, runs.SCORED_ON, runs.SCORES)  # the last is written last
    written = all((workdir / name).exists() for name in names)
    return written and (workdir / runs.SCORED_ON).read_bytes() == _scored_on(sources)


def _scored_on(sources: Sources) -> bytes:
    return ascii((scoring_fingerprint(sources.classes, sources.val), sources.caveat)).encode()


def _evaluate(detector: Detector, sources: Sources, display: Display) -> evaluation.Evaluation:
    samples = sources.val or sources.train[:: len(sources.train) // _TRAINING_IMAGES_SHOWN + 1]
    shared = hosts.SharedDetector(**vars(detector))
    with display.bar("Scoring", len(samples) / jax.process_count()) as advance:
        result = evaluation.evaluate(shared, samples, on_progress=advance)
    return result if sources.val else result._replace(scores=None)


def _write(
    workdir: Path,
    detector: Detector,
    result: evaluation.Evaluation,
    sources: Sources,
    display: Display,
) -> None:
    from bghr_jax.training.logs import Log  # slow to load, and a closed run does not need it

    (workdir / runs.SCORES).unlink(missing_ok=True)
    history = runs.read_history(workdir)
    if result.scores and history:
        last = {"step": history[-1]["step"], **evaluation.logged(result.scores)}
        kept = [row for row in history if "loss" in row or row["step"] < last["step"]]
        Log(workdir, [*kept, last]).close()
    facts = {"Training images": f"{len(sources.train):,}"}
    facts |= {"Copies": sources.caveat} if sources.caveat else {}
    if collapse.has_happened(collapse.squares_in(history)):
        facts["Warning"] = collapse.warning(detector.config.method, "has collapsed")
        display.warn(facts["Warning"])
    facts |= evaluation.turn_facts(evaluation.turn_error(detector, result.samples))
    evaluation.write_report(workdir / runs.REPORT, workdir, detector, result, facts)
    evaluation.write_picture(workdir / runs.PICTURE, detector, result)
    write_whole(workdir / runs.SCORED_ON, _scored_on(sources))
    scores = result.scores.to_json() if result.scores else None
    write_whole(workdir / runs.SCORES, json.dumps(scores, indent=1).encode())
