"""Scoring DOTA Task 1 results, parsing included, against dotadevkit.

It is asked for AP50 alone, as people do ask it. We work out ten thresholds in any case.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.timing import Job, Row

ROWS = ("scoring",)


def ours(folder: str, results: str, classes: np.ndarray) -> Job:
    from bghr_jax import metrics
    from bghr_jax.data.reading import read_dataset
    from bghr_jax.data.reading.detections import read_results

    def run() -> metrics.Scores:
        dataset = read_dataset(Path(folder, "labelTxt"), need_images=False)
        (samples,) = dataset.splits.values()
        found = read_results(Path(results), dataset, samples)
        return metrics.score([sample.objects for sample in samples], found, dataset.classes)

    return Job(run, lambda scores: [scores.per_class[name]["ap50"] for name in classes])


def devkit(folder: str, results: str, classes: np.ndarray) -> Job:
    from dotadevkit.evaluate.task1 import voc_eval

    files = f"{results}/Task1_{{}}.txt", f"{folder}/labelTxt/{{}}.txt", f"{results}/images.txt"
    return Job(lambda: [voc_eval(*files, name, 0.5, True)[2] for name in classes])


def keep_what_is_labelled(folder: Path, out: Path) -> list[str]:
    """Copy the results for labelled images and classes, since the devkit fails on others."""
    labels = {file.stem: file.read_text() for file in folder.glob("labelTxt/*.txt")}
    rows = (line.split() for text in labels.values() for line in text.splitlines())
    classes = sorted({row[8] for row in rows if len(row) > 8})
    (out / "images.txt").write_text("\n".join(labels))
    for file in (f"Task1_{name}.txt" for name in classes):
        lines = (folder / "results" / file).read_text().splitlines(keepends=True)
        (out / file).write_text("".join(line for line in lines if line.split()[0] in labels))
    return classes


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    def row() -> None:
        classes = keep_what_is_labelled(args.results, scratch)
        inputs = {
            "folder": str(args.results.resolve()),
            "results": str(scratch),
            "classes": classes,
        }
        mine, peer = timing.measure(ours, inputs, environment=timing.ON_CPU), None
        if python := timing.python_with("dotadevkit", args.peer_python):
            peer = timing.measure(devkit, inputs, python=python, repeats=0)  # nothing to warm up
        timing.report("AP50 of each class", mine, peer, "dotadevkit", 1e-4)

    yield row
