"""What a finished run leaves to look at."""

from pathlib import Path

import numpy as np

from bghr_jax import evaluation, runs
from bghr_jax.data.sources import Sources
from bghr_jax.inference.detector import Detector
from bghr_jax.metrics import Scores
from bghr_jax.training.logs import Log
from bghr_jax.training.loop import Display

_TRAINING_IMAGES_SHOWN = 12
_COLLAPSED_SHARE = 0.6  # of long labels that are answered with squares


def close_run(
    workdir: Path, detector: Detector, sources: Sources, display: Display
) -> Scores | None:
    """Scores the validation split if there is one, and writes the report and the picture."""
    samples = sources.val or sources.train[:: len(sources.train) // _TRAINING_IMAGES_SHOWN + 1]
    with display.bar("Scoring", len(samples)) as advance:
        result = evaluation.evaluate(detector, samples, on_progress=advance)
    history = evaluation.read_history(workdir)
    if not sources.val:
        result = result._replace(scores=None)
    elif result.scores and history and "val/ap" not in history[-1]:
        log = Log(workdir, history[-1]["step"])
        log.write(history[-1]["step"], evaluation.logged(result.scores))
        log.close()
    facts = {"Training images": f"{len(sources.train):,}"}
    squares = [row["watch/squares"] for row in history if "watch/squares" in row]
    if squares and np.mean(squares[-len(squares) // 10 :]) > _COLLAPSED_SHARE:
        remedy = (
            "more --steps" if detector.config.method.name == "bghr-swarm" else "--method bghr-swarm"
        )
        facts["Warning"] = (
            "this run has collapsed to squares: it answers most long labels with a square, which "
            f"has no angle to learn. Use {remedy}."
        )
        display.warn(facts["Warning"])
    evaluation.write_report(workdir / runs.REPORT, workdir, detector, result, facts)
    evaluation.write_picture(workdir / runs.PICTURE, detector, result)
    return result.scores
