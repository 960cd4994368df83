"""`refine --segmenter` against `refine` alone, and against the model's own rectangles.

python -m benchmarks.segmenter DATA                           40 images of each held-out split
python -m benchmarks.segmenter DATA --rows hit_uav --images 16 --model NAME|DIR

It needs the `segmenter` extra. DATA is as for `benchmarks.refine`. The model's own rectangles are
the smallest round its masks, when it is given each whole image with its labels as prompts. Times
are CPU seconds, with the model loaded and the search compiled.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import refine, timing
from bghr_jax import geometry
from bghr_jax.commands import process
from bghr_jax.commands.refine import SEGMENTER
from bghr_jax.data.images import PixelScaling, read_image
from bghr_jax.geometry.boxes import hbox_to_quad
from bghr_jax.refining import sheets
from bghr_jax.refining.masks import extreme_points
from bghr_jax.refining.segmenter import Segmenter, load_segmenter

ROWS = ("dota_tiles_tight", "hit_uav", "ssdd_tight", "dota_tiles", "hrsc", "hrsc_moved")


def some_images(row: refine.Row, count: int) -> refine.Row:
    chosen = np.sort(np.random.default_rng(0).permutation(len(row.samples))[:count])
    owners = np.arange(len(row.samples)).repeat([len(sample.objects) for sample in row.samples])
    samples = [row.samples[index] for index in chosen]
    return row._replace(samples=samples, quads=row.quads[np.isin(owners, chosen)])


def alone(row: refine.Row, segmenter: Segmenter) -> np.ndarray:
    return refine.refine(row)[0]


def helped(row: refine.Row, segmenter: Segmenter) -> np.ndarray:
    chosen = sheets.in_doubt(row.samples, PixelScaling())
    masked = sheets.with_masks(row.samples, chosen, PixelScaling(), segmenter)
    return refine.refine(row._replace(samples=masked))[0]


def own_rectangles(row: refine.Row, segmenter: Segmenter) -> np.ndarray:
    outlines = []
    for sample in (sample for sample in row.samples if len(sample.objects)):
        hboxes = sample.objects.hboxes
        whole = np.tile([0.0, 0, 1, 1], (len(hboxes), 1))
        found = segmenter.segment(read_image(sample.image, PixelScaling()), hboxes, whole)
        for label, (logits, _) in zip(hbox_to_quad(hboxes), found, strict=True):
            points = sheets.outline(logits, sample.size)
            outlines.append(extreme_points(label if points is None else points))
    return geometry.quad_to_box(np.array(outlines))


def measure(method: Callable, row: refine.Row, segmenter: Segmenter) -> str:
    start = time.process_time()
    boxes, seconds = method(row, segmenter), time.process_time() - start
    return f"{row.iou(boxes)[row.counted(row.scored)].mean():.3f} in {seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--images", type=int, default=40)
    parser.add_argument("--model", default=SEGMENTER)
    parser.add_argument("--train", action="store_true", help="the splits used in tuning")
    parser.add_argument("--ours", action="store_true", help="leave out the slow last column")
    args = parser.parse_args()
    process.prepare()
    segmenter = load_segmenter(args.model)
    methods = {"Default": alone, "`--segmenter`": helped}
    methods |= {} if args.ours else {"The model's own rectangles": own_rectangles}
    print(timing.hardware())
    print("| Labels | Boxes | " + " | ".join(methods) + " |\n" + "|---" * (2 + len(methods)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        table = refine.rows(args.data, args.train, Path(scratch))
        for row in (some_images(table[name](), args.images) for name in args.rows):
            alone(some_images(row, 1), segmenter)  # compiles
            cells = " | ".join(measure(method, row, segmenter) for method in methods.values())
            print(f"| {row.name} | {row.counted(row.scored).sum():,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
