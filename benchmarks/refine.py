"""How near refined boxes come to the true rotated labels, and how fast.

python -m benchmarks.refine DATA              held-out splits; `--train` for those used in tuning
python -m benchmarks.refine DATA --grids      the swarm against grids of equal cost
python -m benchmarks.refine DATA --speed      boxes a second and peak memory of `bghr refine`

DATA holds hrsc, ssdd, ssdd_tight, hit_uav, dota_scenes and formats, as for the tests.
"""

import argparse
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import timing

LEAST_CLASS = 30  # boxes, for a class to be reported


class Row(NamedTuple):
    name: str
    samples: list  # with horizontal labels only
    truth: np.ndarray  # a box for each label; of no area where there is none
    classes: np.ndarray  # a name for each label
    scored: tuple[str, ...] = ()  # the classes in the mean; by default all


def load(
    name: str,
    split: str,
    horizontal: dict[str, Any],
    rotated: dict[str, Any] | None = None,
    noise: float = 0.0,
    scored: tuple[str, ...] = (),
) -> Row:
    """With a separate `rotated` set, a label's truth is the one whose hull overlaps it most."""
    from bghr_jax import geometry
    from bghr_jax.data.reading import read_dataset, select_split

    dataset, rng = read_dataset(**horizontal), np.random.default_rng(0)
    samples = select_split(dataset, None, (split,))[1]
    others = select_split(read_dataset(**rotated), None, (split,))[1] if rotated else samples
    quads_of = {sample.name: sample.objects.quads for sample in others}
    blind, truth = [], []
    for sample in samples:
        objects, quads = sample.objects, np.nan_to_num(quads_of[sample.name])
        if rotated:
            quads = np.concatenate([np.zeros((1, 4, 2)), quads])  # for a label that overlaps none
            overlaps = geometry.hbox_iou(objects.hboxes[:, None], geometry.quad_to_hbox(quads))
            quads = quads[overlaps.argmax(axis=1)]
        sound = (geometry.polygon_area(quads) > 0) & ~objects.ignore
        truth.append(geometry.quad_to_box(quads) * sound[:, None])
        sides = np.tile(objects.hboxes[:, 2:] - objects.hboxes[:, :2], 2)
        hboxes = objects.hboxes + noise * sides * rng.normal(size=sides.shape)
        objects = dataclasses.replace(objects, hboxes=hboxes, quads=objects.quads * np.nan)
        blind.append(dataclasses.replace(sample, objects=objects))
    labels = np.concatenate([sample.objects.labels for sample in samples])
    return Row(name, blind, np.concatenate(truth), np.array(dataset.classes)[labels], scored)


def rows(data: Path, train: bool) -> Iterator[Row]:
    val, test = ("train", "train") if train else ("val", "test")
    hrsc, ssdd, uav = ({"path": data / name} for name in ("hrsc", "ssdd", "hit_uav"))
    tight = {"path": data / f"ssdd_tight/{test}.json", "images": data / "ssdd/JPEGImages"}
    drawn, turned = (uav | {"labels": data / f"hit_uav/Annotations{s}"} for s in ("", "_rotated"))
    yield load(f"hrsc {val}, hulls", val, hrsc)
    yield load(f"hrsc {val}, edges moved by 3%", val, hrsc, noise=0.03)
    if not train:
        yield load("dota_scenes, hulls", "all", {"path": data / "dota_scenes"})
    yield load(f"ssdd {test}, hulls", test, ssdd)
    yield load(f"ssdd_tight {test}", test, tight, ssdd)
    yield load(f"hit_uav {val}, Car and Bicycle", val, drawn, turned, scored=("Car", "Bicycle"))
    if train:
        yield load("yolo_obb train, hulls", "train", {"path": data / "formats/yolo_obb"})
        yield load("coco, against its polygons", "train", {"path": data / "formats/coco"})


def refine(row: Row, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each label's box and confidence."""
    from bghr_jax.data.images import PixelScaling
    from bghr_jax.refining import refine_samples

    boxes, confidences = zip(*refine_samples(row.samples, PixelScaling(), **options), strict=True)
    return np.concatenate(boxes), np.concatenate(confidences)


def counted(row: Row, classes: Sequence[str]) -> np.ndarray:
    return (row.truth[:, 3] > 0) & (np.isin(row.classes, classes) if classes else True)


def accuracy(data: Path, train: bool) -> None:
    from bghr_jax import geometry

    print("| Labels | Boxes | As given | Refined | Under 0.5 | Median angle error ", end="")
    print("| Mean confidence | Confident half | Other half |\n" + "|---" * 9 + "|")
    by_class = ["", "| Labels | Class | Boxes | As given | Refined |", "|---" * 5 + "|"]
    for row in rows(data, train):
        given = geometry.hbox_to_box(np.concatenate([s.objects.hboxes for s in row.samples]))
        boxes, confidence = refine(row)
        before, after = np.asarray(geometry.rotated_iou(np.stack([given, boxes]), row.truth))
        kept = counted(row, row.scored)
        low, high = np.array_split(after[kept][np.argsort(confidence[kept])], 2)
        long = kept & (row.truth[:, 2] > 1.5 * row.truth[:, 3])
        error = np.degrees(np.median(abs(geometry.wrap_angle(boxes[long, 4] - row.truth[long, 4]))))
        print(
            f"| {row.name} | {kept.sum():,} | {before[kept].mean():.3f} | {after[kept].mean():.3f} "
            f"| {(after[kept] < 0.5).mean():.1%} | {error:.1f}° | {confidence[kept].mean():.3f} "
            f"| {high.mean():.3f} | {low.mean():.3f} |",
            flush=True,
        )
        names = np.unique(row.classes)
        for name in names if len(names) > 1 else ():
            if (own := counted(row, [name])).sum() >= LEAST_CLASS:
                means = f"{before[own].mean():.3f} | {after[own].mean():.3f}"
                by_class.append(f"| {row.name.split(',')[0]} | {name} | {own.sum()} | {means} |")
    print("\n".join(by_class))


def grid_searches() -> dict[str, Callable]:
    """Searches that score as many boxes as the product's, by the same fitness, with no swarm."""
    import jax.numpy as jnp
    from scipy.stats import norm, qmc

    from bghr_jax.swarm import cues
    from bghr_jax.swarm import refine as swarm

    def search(extra: np.ndarray, patch: Any, model: Any) -> Any:
        problem = swarm.Problem(patch, model, cues.feature_maps(patch))
        points = jnp.vstack([swarm.GRID, extra])
        fitness = problem.fitness(points).at[len(swarm.GRID) // 2].add(swarm.UPRIGHT_BONUS)
        draws = swarm.draw(points, fitness, 24)
        return swarm.least_risk(problem, draws, fitness[: len(swarm.GRID)], fitness.max())

    count = swarm.PARTICLES * (swarm.ITERATIONS + 1)
    line = np.pad(np.linspace(-1, 1, count)[:, None], ((0, 0), (0, 4)))
    even = qmc.Halton(5, seed=0).random(count)
    space = np.column_stack([2 * even[:, 0] - 1, norm.ppf(even[:, 1:]).clip(-3, 3)])
    return {
        "Finer grid of turns": functools.partial(search, line),
        "Grid in all five dimensions": functools.partial(search, space),
        "Swarm": swarm.refine_patch,
    }


def against_grids(data: Path, train: bool) -> None:
    from bghr_jax import geometry

    searches = grid_searches()
    print("| Labels | " + " | ".join(searches) + " |\n" + "|---" * 4 + "|")
    for row in rows(data, train):
        boxes = np.stack([refine(row, search=search)[0] for search in searches.values()])
        ious = np.asarray(geometry.rotated_iou(boxes, row.truth))[:, counted(row, row.scored)]
        print(f"| {row.name} | " + " | ".join(f"{m:.3f}" for m in ious.mean(1)) + " |", flush=True)


def command(data: str, out: str) -> timing.Job:
    """Everything but starting Python: imports, reading, compiling, refining and writing."""
    import json

    from bghr_jax.cli import main

    def boxes(status: int) -> int:
        lines = Path(out, "confidence.jsonl").read_text().splitlines()
        return sum(len(json.loads(line)["confidence"]) for line in lines)

    return timing.Job(lambda: main(["refine", "--data", data, "--out", out]), boxes)


def speed(data: Path) -> None:
    from bghr_jax.data import scenes

    print(timing.hardware())
    with tempfile.TemporaryDirectory() as folder:
        sets = {name: data / name for name in ("hrsc", "ssdd", "dota_scenes")}
        for count in (150, 600):
            sets[f"{count} generated scenes"] = path = Path(folder, str(count))
            scenes.write_dataset(path, {"train": count}, 512)
        for name, path in sets.items():
            inputs = {"data": str(path.resolve()), "out": f"{folder}/out-{path.name}"}
            result = timing.measure(command, inputs, repeats=0)
            print(
                f"{name}: {result.answer:,} boxes in {result.first:.1f} s, "
                f"{result.answer / result.first:,.0f} a second; peak {result.peak_mib:,.0f} MiB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    for flag in ("--train", "--grids", "--speed"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    if args.speed:
        speed(args.data)
    else:
        (against_grids if args.grids else accuracy)(args.data, args.train)


if __name__ == "__main__":
    main()
