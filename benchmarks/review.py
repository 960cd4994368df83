"""What one round of review is worth. The reviewer is played by taking the true box.

python -m benchmarks.review DATA --set dota_tiles [--choose doubtful random none] [train's options]

A round is `refine`, a review of 5% of the boxes, `train` on the result, and `refine --workdir`,
all on the set's training split, and scored on all its classes.
DATA is as for `benchmarks.refine`.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import refine
from bghr_jax import geometry
from bghr_jax.data.formats import dota
from bghr_jax.data.output.decisions import Decision
from bghr_jax.data.output.proposals import Proposals
from bghr_jax.data.reading import read_dataset
from bghr_jax.geometry.overlap import host_iou
from bghr_jax.reviewing import messages
from bghr_jax.reviewing.label_files import reviewing
from bghr_jax.reviewing.outlook import BAD_IOU
from bghr_jax.reviewing.session import Change, Filter, Session


def bghr(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "bghr_jax", *map(str, words)], check=True, stdout=2)


def write_set(row: refine.Row, folder: Path) -> None:
    """The row's samples, without its truth. The images sort in the row's order."""
    for part in ("images", "labelTxt"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(row.samples):
        shutil.copyfile(sample.image, folder / f"images/{index:07}{sample.image.suffix}")
        (folder / f"labelTxt/{index:07}.txt").write_text(dota.to_text(sample.objects, row.classes))


def play_reviewer(folder: Path, truth: np.ndarray, view: str, share: float) -> None:
    """A box that has no truth is looked at and skipped."""
    with reviewing(folder) as (session, _):
        shown = session.sheet(Filter(view), round(share * session.count(Filter()))).boxes
        session.decide(
            Change(box, None, Decision("corrected", tuple(truth[box].tolist())))
            for box in shown
            if truth[box, 3] > 0
        )


def report(row: refine.Row, stage: str, folder: Path) -> None:
    """Scores the label files, as a user would get them."""
    [samples] = read_dataset(folder).splits.values()
    boxes = geometry.quad_to_box(np.concatenate([s.objects.outlines for s in samples]))
    ious = host_iou(boxes, row.truth)[row.counted(())]
    progress = messages.progress(Session(folder))
    low, high = progress["range"]
    print(
        f"| {row.name} | {stage} | {len(ious):,} | {(ious < BAD_IOU).sum():,} "
        f"| {sum(progress['classes']['bad']):,.0f} ({low:,} to {high:,}) "
        f"| {(ious < 0.75).sum():,} | {ious.mean():.3f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add, choices = parser.add_argument, ("doubtful", "random", "none")
    add("data", type=Path)
    add("--set", required=True, choices=list(refine.rows(Path(), True, Path())))
    add("--choose", nargs="+", choices=choices, default=choices[:2])
    add("--share", type=float, default=0.05, help="of the boxes, to review")
    add("--keep", type=Path, metavar="DIR", help="keep the labels and the runs in this new folder")
    args, training = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = args.keep or Path(scratch)
        row = refine.rows(args.data, True, work / "scenes")[args.set]()._replace(name=args.set)
        write_set(row, given := work / "given")
        bghr("refine", "--data", given, "--out", plain := work / "plain")
        assert np.allclose(Proposals.read(plain).hboxes, row.column("hboxes"), atol=1e-3)
        print("| Labels | After | Boxes | Under IoU 0.5 | As estimated | Under 0.75 | Mean IoU |")
        print("|---" * 7 + "|")
        report(row, "refine", plain)
        for choice in args.choose:
            folder, run = shutil.copytree(plain, work / choice), work / f"{choice}-run"
            if choice != "none":
                play_reviewer(folder, row.truth, choice, args.share)
                report(row, f"review: {choice}", folder)
            bghr("train", "--data", folder, "--workdir", run, *training)
            bghr("refine", "--data", given, "--out", folder, "--workdir", run)
            report(row, f"review: {choice}, train, refine", folder)


if __name__ == "__main__":
    main()
