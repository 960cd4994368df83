"""Rotated IoU and NMS against powerboxes, on the CPU."""

import argparse
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import CalledProcessError

import numpy as np

from benchmarks import timing
from benchmarks.timing import Job, Row

ROWS = ("iou", "nms")
NMS_THRESHOLD = 0.1


def parked(rng: np.random.Generator, count: int) -> np.ndarray:
    """Vehicles of about 23 x 9 px, side by side in slanted rows: 2,000 fill a 1024 px tile."""
    row, place = np.divmod(np.arange(count), math.ceil(math.sqrt(count * 2.5)))
    angle = math.pi / 2 + rng.uniform(-0.5, 0.5, row.max() + 1)[row]
    return jittered(rng, np.stack(np.broadcast_arrays(place * 14.4, row * 36, 23, 9, angle), 1))


def mixed(rng: np.random.Generator, count: int) -> np.ndarray:
    """Scattered objects from 8 to 800 px long, most of them small."""
    length = np.minimum(8 * (1 + rng.pareto(1.5, count)), 800)
    x, y = rng.uniform(0, 60 * math.sqrt(count), (2, count))
    return np.stack([x, y, length, length / rng.uniform(1, 6, count), rng.uniform(-2, 2, count)], 1)


def pile(rng: np.random.Generator, count: int) -> np.ndarray:
    """Boxes that nearly all overlap."""
    return rng.uniform([480, 480, 60, 20, -1.57], [520, 520, 160, 60, 1.57], (count, 5))


def jittered(rng: np.random.Generator, boxes: np.ndarray) -> np.ndarray:
    spread = np.column_stack([boxes[:, [3, 3, 2, 3]] * [0.1, 0.1, 0.05, 0.05], [0.05] * len(boxes)])
    return (boxes + rng.normal(size=boxes.shape) * spread).astype(np.float32)


def candidates(scene: Callable, rng: np.random.Generator, count: int) -> np.ndarray:
    """What a detector proposes: ten jittered boxes for each object, in random order."""
    return jittered(rng, rng.permutation(scene(rng, count // 10).repeat(10, axis=0)))


def our_iou(a: np.ndarray, b: np.ndarray) -> Job:
    from bghr_jax.geometry import rotated_iou

    return Job(lambda: rotated_iou(a[:, None], b).block_until_ready())


def peer_iou(a: np.ndarray, b: np.ndarray, parallel: bool = False) -> Job:
    import powerboxes

    a, b = _in_degrees(a), _in_degrees(b)
    distance = getattr(powerboxes, "parallel_" * parallel + "rotated_iou_distance")
    return Job(lambda: distance(a, b), lambda d: 1 - d)


def parallel_peer_iou(a: np.ndarray, b: np.ndarray) -> Job:
    return peer_iou(a, b, parallel=True)


def our_nms(boxes: np.ndarray, scores: np.ndarray) -> Job:
    from bghr_jax.geometry import rotated_nms

    return Job(lambda: rotated_nms(boxes, scores, NMS_THRESHOLD))


def peer_nms(boxes: np.ndarray, scores: np.ndarray) -> Job:
    import powerboxes

    boxes = _in_degrees(boxes)
    return Job(
        lambda: powerboxes.rtree_rotated_nms(boxes, scores, NMS_THRESHOLD, 0.0),
        lambda kept: np.isin(np.arange(len(scores)), kept),
    )


def _in_degrees(boxes: np.ndarray) -> np.ndarray:
    return boxes * [1, 1, 1, 1, 180 / math.pi]


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    python = timing.python_with("powerboxes", args.peer_python)
    environment = timing.ON_CPU | timing.TUNED_ALLOCATOR

    def compare(work: str, ours: Callable, peers: list, limit: float, **inputs: object) -> None:
        """The peer is given the faster of its ways."""
        measure = functools.partial(timing.measure, inputs=inputs, environment=environment)
        mine, theirs = measure(ours), [measure(peer, python=python) for peer in peers if python]
        best = min(theirs, key=lambda result: result.median, default=None)
        timing.report(work, mine, best, "powerboxes", limit)

    def iou(work: str, a: np.ndarray, b: np.ndarray) -> Row:
        return lambda: compare(work, our_iou, [peer_iou, parallel_peer_iou], 1e-4, a=a, b=b)

    def nms(scene: Callable, count: int) -> None:
        work = f"NMS, {count:,} boxes, ten to an object, {scene.__name__}"
        for seed in range(5):  # powerboxes 0.3.1 panics on about half of the largest scenes
            rng = np.random.default_rng(seed)
            boxes, scores = candidates(scene, rng, count), rng.uniform(0.05, 1, count)
            try:
                return compare(work, our_nms, [peer_nms], 0, boxes=boxes, scores=scores)
            except CalledProcessError as error:
                if peer_nms.__name__ not in error.cmd[-1]:
                    raise
                print(f"\n{work}: powerboxes failed with seed {seed}")
        return None

    if "iou" in args.rows:
        rng = np.random.default_rng(0)
        for scene, count in ((mixed, 50), (mixed, 500), (mixed, 2000), (parked, 2000)):
            a = rng.permutation(scene(rng, count)).astype(np.float32)
            yield iou(f"IoU, {count:,} x {count:,}, {scene.__name__}", a, jittered(rng, a))
        a, b = (pile(rng, 2000).astype(np.float32) for _ in range(2))
        yield iou("IoU, a pile of 2,000 x 2,000", a, b)
    if "nms" in args.rows:
        yield from (functools.partial(nms, parked, count) for count in (2_000, 20_000, 200_000))
        yield from (functools.partial(nms, scene, 200_000) for scene in (mixed, pile))
