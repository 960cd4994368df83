"""What some rotated labels are worth among horizontal ones, on `ssdd_tight`.

python -m benchmarks.mixed DATA [--shares 0 0.1 1] [train's options]

A random share of the training labels is given as SSDD's rotated boxes. Scores are on SSDD's test.
DATA is as for `benchmarks.refine`.
"""

import argparse
import dataclasses
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import refine
from benchmarks.review import bghr, write_set
from bghr_jax import runs


def partly_rotated(row: refine.Row, share: float) -> refine.Row:
    chosen = (np.random.default_rng(0).random(len(row.quads)) < share) & row.counted(())
    quads = np.where(chosen[:, None, None], row.quads, np.nan)
    ends = np.cumsum([len(sample.objects) for sample in row.samples])
    samples = [
        dataclasses.replace(sample, objects=dataclasses.replace(sample.objects, quads=own))
        for sample, own in zip(row.samples, np.split(quads, ends[:-1]), strict=True)
    ]
    return row._replace(samples=samples)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--shares", nargs="+", type=float, default=(0, 0.1, 1))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the labels and the runs")
    args, training = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = args.keep or Path(scratch)
        row = refine.rows(args.data, True, work)["ssdd_tight"]()
        print("| Rotated labels | AP50 | AP75 | AP |\n" + "|---" * 4 + "|")
        for share in args.shares:
            labels, run = work / f"{share:g}", work / f"{share:g}-run"
            write_set(partly_rotated(row, share), labels)
            scoring = "--val-data", args.data / "ssdd"
            bghr("train", "--data", labels, *scoring, "--workdir", run, *training)
            scores = json.loads((run / runs.SCORES).read_bytes())
            cells = " | ".join(f"{scores[name]:.3f}" for name in ("ap50", "ap75", "ap"))
            print(f"| {share:.0%} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
