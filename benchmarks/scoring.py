"""Scoring DOTA Task 1 results at ten IoU thresholds, parsing included, against dotadevkit.

Run `python -m benchmarks.scoring FOLDER --peer-python PEERS/bin/python`, with dotadevkit in PEERS.
FOLDER holds DOTA's label files in `labelTxt/` and a detector's `Task1_<class>.txt` in `results/`.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import timing
from benchmarks.timing import Job


def ours(folder: str, results: str, classes: np.ndarray) -> Job:
    from bghr_jax import metrics
    from bghr_jax.data.formats.task1 import read_results
    from bghr_jax.data.reading import read_dataset

    def run() -> metrics.Scores:
        dataset = read_dataset(Path(folder, "labelTxt"), need_images=False)
        (samples,) = dataset.splits.values()
        found = read_results(results, [sample.name for sample in samples], dataset.classes)
        return metrics.score([sample.objects for sample in samples], found, dataset.classes)

    return Job(run, lambda scores: [list(scores.per_class[name].values()) for name in classes])


def devkit(folder: str, results: str, classes: np.ndarray) -> Job:
    from dotadevkit.evaluate.task1 import voc_eval

    files = f"{results}/Task1_{{}}.txt", f"{folder}/labelTxt/{{}}.txt", f"{results}/images.txt"
    thresholds = np.arange(50, 100, 5) / 100
    return Job(
        lambda: [[voc_eval(*files, name, t, True)[2] for t in thresholds] for name in classes],
        lambda table: [[row[0], row[5], np.mean(row)] for row in table],
    )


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


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    print(timing.hardware())
    with tempfile.TemporaryDirectory() as results:
        classes = keep_what_is_labelled(args.folder, Path(results))
        inputs = {"folder": str(args.folder.resolve()), "results": results, "classes": classes}
        ours_took, peer_took = timing.measure(ours, inputs), None
        if args.peer_python:  # it has nothing to warm up, and one run takes most of a minute
            peer_took = timing.measure(devkit, inputs, python=args.peer_python, repeats=0)
    timing.report("AP50, AP75 and AP of each class", ours_took, peer_took, "dotadevkit", 1e-4)


if __name__ == "__main__":
    main()
