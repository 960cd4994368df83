"""How near refined boxes come to the true rotated labels, and how fast.

python -m benchmarks.refine DATA                  the held-out splits
python -m benchmarks.refine DATA --train          the splits used in tuning
python -m benchmarks.refine DATA --rows hrsc --workdir RUN      with a trained detector's hints
python -m benchmarks.refine DATA --grids          the swarm against grids of equal cost
python -m benchmarks.refine DATA --speed          boxes a second and peak memory of `bghr refine`

DATA holds the sets that `rows` names, as for the tests.
"""

import argparse
import dataclasses
import functools
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks import timing

LEAST_CLASS = 30  # boxes, for a class to be reported
BAD_IOU = 0.5
BLUR = 0.1  # a Gaussian's deviation, as a share of the median label's longer side


class Row(NamedTuple):
    name: str
    samples: list  # with horizontal labels only
    quads: np.ndarray  # each label's truth, as it was drawn; of no area where there is none
    classes: tuple[str, ...]
    scored: tuple[str, ...] = ()  # the classes in the mean; by default all

    @property
    def truth(self) -> np.ndarray:
        """The smallest box round each quadrilateral."""
        from bghr_jax import geometry

        return geometry.quad_to_box(self.quads)

    def iou(self, boxes: np.ndarray) -> np.ndarray:
        from bghr_jax import geometry
        from bghr_jax.geometry.overlap import polygon_intersection

        found, true = geometry.box_to_quad(boxes.astype(float)), self.quads.astype(float)
        shared = polygon_intersection(found, true)
        return shared / (geometry.polygon_area(found) + geometry.polygon_area(true) - shared + 1e-9)

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([getattr(sample.objects, name) for sample in self.samples])

    def counted(self, classes: Sequence[str]) -> np.ndarray:
        wanted = np.isin(self.classes, classes or self.classes)
        return (self.truth[:, 3] > 0) & wanted[self.column("labels")]


def load(
    name: str,
    split: str,
    horizontal: dict[str, Any],
    rotated: dict[str, Any] | None = None,
    noise: float = 0.0,
    scored: tuple[str, ...] = (),
    tiles: bool = False,
) -> Row:
    """With a separate `rotated` set, a label's truth is the one whose hull overlaps it most.

    In `tiles` the two sets agree row for row, and only objects wholly inside their tile count.
    """
    from bghr_jax import geometry
    from bghr_jax.data.reading import read_dataset, select_split
    from bghr_jax.data.records import without_angles

    dataset, rng = read_dataset(**horizontal), np.random.default_rng(0)
    samples = select_split(dataset, None, (split,))[1]
    others = select_split(read_dataset(**rotated), None, (split,))[1] if rotated else samples
    quads_of = {sample.name: sample.objects.quads for sample in others}
    blind, truth = [], []
    for sample in samples:
        objects, quads = sample.objects, np.nan_to_num(quads_of[sample.name])
        if rotated and not tiles:
            quads = np.concatenate([np.zeros((1, 4, 2)), quads])  # for a label that overlaps none
            overlaps = geometry.hbox_iou(objects.hboxes[:, None], geometry.quad_to_hbox(quads))
            quads = quads[overlaps.argmax(axis=1)]
        sound = (geometry.polygon_area(quads) > 0) & ~objects.ignore
        sound &= ((quads >= 0) & (quads <= sample.size)).all(axis=(1, 2)) | (not tiles)
        truth.append(quads * sound[:, None, None])
        sides = np.tile(objects.hboxes[:, 2:] - objects.hboxes[:, :2], 2)
        hboxes = objects.hboxes + noise * sides * rng.normal(size=sides.shape)
        objects = dataclasses.replace(objects, hboxes=hboxes)
        blind.append(dataclasses.replace(sample, objects=objects))
    return Row(name, without_angles(blind), np.concatenate(truth), dataset.classes, scored)


def blurred(row: Row) -> Row:
    import cv2

    from bghr_jax.data.images import PixelScaling, read_image

    hboxes = row.column("hboxes")
    deviation = BLUR * np.median((hboxes[:, 2:] - hboxes[:, :2]).max(axis=1))

    def blur(sample: Any) -> Any:
        pixels = cv2.GaussianBlur(read_image(sample.image, PixelScaling()), (0, 0), deviation)
        return dataclasses.replace(sample, image=pixels)

    return row._replace(name=f"{row.name}, blurred", samples=list(map(blur, row.samples)))


def generated(split: str, folder: Path) -> Row:
    from bghr_jax.data import scenes

    scenes.write_dataset(folder, {split: 40}, 256)
    return load("generated scenes, hulls", split, {"path": folder})


def rows(data: Path, train: bool, scratch: Path) -> dict[str, Callable[[], Row]]:
    val, test = ("train", "train") if train else ("val", "test")
    names = "hrsc ssdd hit_uav dota_scenes dota_tiles formats/yolo_obb formats/coco"
    hrsc, ssdd, uav, dota, tiles, yolo, coco = ({"path": data / name} for name in names.split())
    hugging = {"path": data / "dota_tiles_tight", "images": data / "dota_tiles"}
    tight = {"path": data / f"ssdd_tight/{test}.json", "images": data / "ssdd/JPEGImages"}
    drawn, turned = (uav | {"labels": data / f"hit_uav/Annotations{s}"} for s in ("", "_rotated"))
    vehicles = ("Car", "Bicycle")
    table: dict[str, Callable[[], Row]] = {
        "hrsc": lambda: load(f"hrsc {val}, hulls", val, hrsc),
        "hrsc_moved": lambda: load(f"hrsc {val}, edges moved by 3%", val, hrsc, noise=0.03),
        "dota_scenes": lambda: load("dota_scenes, hulls", "all", dota),
        "dota_tiles": lambda: load(f"dota_tiles {val}, hulls", val, tiles, tiles=True),
        "dota_tiles_tight": lambda: load(
            f"dota_tiles_tight {val}", val, hugging, tiles, tiles=True
        ),
        "ssdd": lambda: load(f"ssdd {test}, hulls", test, ssdd),
        "ssdd_tight": lambda: load(f"ssdd_tight {test}", test, tight, ssdd),
        "hit_uav": lambda: load(f"hit_uav {val}, vehicles", val, drawn, turned, scored=vehicles),
        "yolo_obb": lambda: load("formats/yolo_obb train, hulls", "train", yolo),
        "coco": lambda: load("formats/coco, against its polygons", "train", coco),
        "scenes": lambda: generated(val, scratch),
        "hrsc_blurred": lambda: blurred(table["hrsc"]()),
        "hit_uav_blurred": lambda: blurred(table["hit_uav"]()),
    }
    return {name: row for name, row in table.items() if not (train and name == "dota_scenes")}


def refine(row: Row, workdir: Path | None = None, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each label's box and confidence."""
    import bghr_jax
    from bghr_jax.data.images import PixelScaling
    from bghr_jax.refining import refine_samples
    from bghr_jax.refining.hints import detector_hints

    hints = detector_hints(bghr_jax.load(workdir), row.samples, row.classes) if workdir else None
    results = refine_samples(row.samples, PixelScaling(), hints, **options)
    boxes, confidences = zip(*results, strict=True)
    return np.concatenate(boxes), np.concatenate(confidences)


def accuracy(chosen: Iterable[Row], workdir: Path | None) -> None:
    from bghr_jax import geometry

    print("| Labels | Boxes | As given | Refined | Mean of classes | Mean confidence ", end="")
    print("| Under IoU 0.5 | Of those, in the least confident tenth |\n" + "|---" * 8 + "|")
    by_class = ["", "| Labels | Class | Boxes | As given | Refined |", "|---" * 5 + "|"]
    for row in chosen:
        boxes, confidence = refine(row, workdir)
        before, after = row.iou(geometry.hbox_to_box(row.column("hboxes"))), row.iou(boxes)
        kept = row.counted(row.scored)
        bad = after[kept][np.argsort(confidence[kept])] < BAD_IOU
        classes = {name: own for name in row.classes if (own := row.counted([name])).any()}
        mean = np.mean([after[own].mean() for own in classes.values() if (own & kept).any()])
        print(
            f"| {row.name} | {kept.sum():,} | {before[kept].mean():.3f} | {after[kept].mean():.3f} "
            f"| {mean:.3f} | {confidence[kept].mean():.3f} "
            f"| {bad.sum()} | {bad[: len(bad) // 10].sum()} |",
            flush=True,
        )
        for name, own in classes.items() if len(classes) > 1 else ():
            if own.sum() >= LEAST_CLASS:
                means = f"{before[own].mean():.3f} | {after[own].mean():.3f}"
                by_class.append(f"| {row.name} | {name} | {own.sum()} | {means} |")
    print("\n".join(by_class))


def grid_searches() -> dict[str, Callable]:
    """Searches that score as many boxes as the product's, by the same fitness, with no swarm."""
    import jax.numpy as jnp
    from scipy.stats import norm, qmc

    from bghr_jax.refining import search as swarm

    def on_grid(points: np.ndarray) -> Callable:
        def explore(problem: Any, *_: Any) -> tuple:
            return jnp.asarray(points), problem.fitness(jnp.asarray(points))

        return functools.partial(swarm.refine_patch, explore=explore)

    count = swarm.PARTICLES * (swarm.ITERATIONS + 1)
    line = np.pad(np.linspace(-1, 1, count)[:, None], ((0, 0), (0, 4)))
    even = qmc.Halton(5, seed=0).random(count)
    space = np.column_stack([2 * even[:, 0] - 1, norm.ppf(even[:, 1:]).clip(-3, 3)])
    return {
        "Finer grid of turns": on_grid(line),
        "Grid in all five dimensions": on_grid(space),
        "Swarm": swarm.refine_patch,
    }


def against_grids(chosen: Iterable[Row]) -> None:
    searches = grid_searches()
    print("| Labels | " + " | ".join(searches) + " |\n" + "|---" * 4 + "|")
    for row in chosen:
        ious = np.stack([row.iou(refine(row, search=search)[0]) for search in searches.values()])
        ious = ious[:, row.counted(row.scored)]
        print(f"| {row.name} | " + " | ".join(f"{m:.3f}" for m in ious.mean(1)) + " |", flush=True)


def command(data: str, out: str) -> timing.Job:
    """The whole command, imports included. It answers with the number of boxes, and the seconds
    during which some compiled program was running."""
    spans: list[tuple[float, float]] = []

    def run() -> int:
        import jax

        from bghr_jax.commands import main
        from bghr_jax.refining import batching

        def clocked(function: Callable, compiled: Callable = batching.compiled) -> Callable:
            def call(*batch: Any) -> Any:
                running = compiled(function)(*batch)  # returns at once, after any compiling
                start, result = time.perf_counter(), jax.block_until_ready(running)
                spans.append((start, time.perf_counter()))
                return result

            return call

        with mock.patch.object(batching, "compiled", clocked):
            return main(["refine", "--data", data, "--out", out, "--horizontal"])

    def answer(status: int) -> np.ndarray:
        starts, ends = np.sort(spans, axis=0).T
        busy = (ends - np.maximum(starts, np.r_[0, ends[:-1]])).sum()
        lines = Path(out, "confidence.jsonl").read_text().splitlines()
        boxes = sum(len(json.loads(line)["confidence"]) for line in lines)
        return np.array([boxes, busy])

    return timing.Job(run, answer)


def speed(data: Path, scratch: Path) -> None:
    """The first run fills the compile cache."""
    print(timing.hardware())
    for name in ("formats/yolo_obb", "formats/coco", "dota_scenes", "hrsc", "dota_tiles"):
        path = data / name
        inputs = {"data": str(path.resolve()), "out": str(scratch / f"out-{path.name}")}
        result = timing.measure(command, inputs, repeats=0)
        (boxes, busy), seconds = result.answer, result.first
        print(
            f"{name}: {boxes:,.0f} boxes in {seconds:.1f} s, {boxes / seconds:,.0f} a second; "
            f"{1 - busy / seconds:.0%} outside compiled work; peak {result.peak_mib:,.0f} MiB",
            flush=True,
        )


def main() -> None:
    from bghr_jax.commands import process

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", nargs="+", choices=list(rows(Path(), False, Path())))
    parser.add_argument("--workdir", type=Path, metavar="RUN")
    for flag in ("--train", "--grids", "--speed"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    process.prepare()
    with tempfile.TemporaryDirectory() as scratch:
        table = rows(args.data, args.train, Path(scratch))
        chosen = (row() for name, row in table.items() if name in (args.rows or table))
        if args.speed:
            speed(args.data, Path(scratch))
        elif args.grids:
            against_grids(chosen)
        else:
            accuracy(chosen, args.workdir)


if __name__ == "__main__":
    main()
