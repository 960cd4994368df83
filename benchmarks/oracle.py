"""The adaptive PSO paper's experiment. It is an oracle experiment: the fitness sees the true box.

python -m benchmarks.oracle COCO.json [--plot FILE.png]              the paper's tables and plot
python -m benchmarks.oracle COCO.json --speed [--peer-python PEERS/bin/python]    against pyswarms

The plot needs matplotlib, and the peer's environment needs pyswarms and jaxtyping.
"""

import functools
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import timing
from bghr_jax.geometry.boxes import hbox_to_box, namespace, wrap_angle
from bghr_jax.geometry.overlap import Frame, corners_in, iou_from, signed_shared_area

SIDE, PARTICLES, ITERATIONS, MOST_BOXES = 640, 32, 40, 4000
INERTIAS = {f"Standard PSO, inertia {w}": (w, w) for w in (0.4, 0.7, 0.9)} | {
    "Adaptive PSO": (0.9, 0.4)
}
PAPER = {  # mean IoU and centre error; it names neither its CNN nor its standard inertia
    "Unturned start": "0.78, 12.4 px (its CNN)",
    "Standard PSO, inertia 0.7": "0.82, 10.7 px (inertia unstated)",
    "Adaptive PSO": "0.89, 6.3 px",
}
# A particle moves the start along and across itself, scales its sides (as logs) and turns it.
REACH = np.array([0.5, 0.5, 0.7, 0.7, math.pi / 2], np.float32)


def problems(path: Path, side: int = SIDE) -> np.ndarray:
    """The file's boxes on images scaled to a square, each turned by up to 45 degrees."""
    from bghr_jax.data.reading import distinct_samples, read_dataset

    samples = distinct_samples(read_dataset(path, need_images=False).splits.values())
    scaled = [s.objects.hboxes * side / np.tile(s.size, 2) for s in samples if all(s.size)]
    truth, rng = hbox_to_box(np.concatenate(scaled)), np.random.default_rng(0)
    truth = rng.permutation(truth[truth[:, 2:4].min(axis=1) > 0])[:MOST_BOXES]
    truth[:, 4] = rng.uniform(-math.pi / 4, math.pi / 4, len(truth))
    return truth.astype(np.float32)


def box_of(particles: Any, truth: Any) -> Any:
    """Particles are offsets from the unturned box."""
    xp, sides = namespace(particles, truth), truth[..., 2:4]
    centres = truth[..., :2] + particles[..., :2] * sides
    return xp.concat([centres, sides * xp.exp(particles[..., 2:4]), particles[..., 4:]], axis=-1)


def iou(boxes: Any, truth: Any) -> Any:
    """The product's exact IoU, on NumPy arrays too, so that the peer has the very same fitness."""
    a, b = Frame.of(boxes), Frame.of(truth)
    return iou_from(signed_shared_area(corners_in(a, b), a.half_w, a.half_h), a.area, b.area)


def fitness(particles: Any, truth: Any, aspect: float = 0.2, orientation: float = 0.2) -> Any:
    xp, boxes = namespace(particles, truth), box_of(particles, truth)
    too_long = xp.clip(abs(xp.log(boxes[..., 2] / boxes[..., 3])) - math.log(3), 0, 1)
    turned = abs(wrap_angle(boxes[..., 4] - truth[..., 4])) / (math.pi / 2)
    return 0.6 * iou(boxes, truth) - aspect * too_long - orientation * turned


def solver(
    inertia: tuple[float, float], particles: int = PARTICLES, **penalties: float
) -> Callable:
    """From true boxes to each one's best particle and history, with one swarm to a box."""
    import jax

    from bghr_jax.swarm import pso

    bounds = pso.Bounds(-REACH, REACH, periodic=np.arange(5) == 4)

    def solve(truth: Any) -> tuple:
        keys = jax.random.split(jax.random.key(0))  # the same draws for every box
        start = bounds.uniform(keys[0], particles).at[0].set(0)
        score = functools.partial(fitness, truth=truth, **penalties)
        result = pso.maximise(keys[1], score, bounds, start, iterations=ITERATIONS, inertia=inertia)
        return result.best, result.history

    compiled = jax.jit(jax.vmap(solve))
    return lambda truth: jax.device_get(compiled(truth))


def timed(solve: Callable, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Also the milliseconds for each box, once compiled."""
    solve(truth)
    start = time.perf_counter()
    best, history = solve(truth)
    return best, history, (time.perf_counter() - start) * 1e3 / len(truth)


def table(*header: str) -> Callable[..., None]:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    return lambda *cells: print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(truth: np.ndarray) -> dict[str, np.ndarray]:
    """Prints the main table and the t-tests, and returns each method's mean history."""
    from scipy.stats import ttest_rel

    row = table("Oracle", "Mean IoU", "Centre error (px)", "Iterations", "ms a box", "The paper")
    name = "Unturned start"
    ious, histories = {name: iou(box_of(0 * truth, truth), truth)}, {}
    row(name, f"{ious[name].mean():.3f}", 0, "", "", PAPER[name])
    for name, inertia in INERTIAS.items():
        best, history, ms = timed(solver(inertia), truth)
        boxes = box_of(best, truth)
        ious[name], histories[name] = iou(boxes, truth), history.mean(axis=0)
        error = np.linalg.norm(boxes[:, :2] - truth[:, :2], axis=1).mean()
        converged = (history < history[:, -1:] - 0.005).sum(axis=1).mean()
        cells = f"{ious[name].mean():.3f}", f"{error:.2f}", f"{converged:.1f}", f"{ms:.3f}"
        row(name, *cells, PAPER.get(name, ""))

    row, ours = table("Oracle: adaptive against", "Gain in IoU", "t", "p"), ious.pop("Adaptive PSO")
    for name, other in ious.items():
        t, p = ttest_rel(ours.astype(float), other)
        row(name, f"{(ours - other).mean():+.4f}", f"{t:.1f}", f"{p:.1g}" if p else "< 1e-300")
    return histories


def ablate(truth: np.ndarray) -> None:
    row = table("Oracle: aspect penalty", "Orientation penalty", "Mean IoU", "Best fitness")
    for aspect, orientation in ((0.2, 0.2), (0.2, 0), (0, 0.2), (0, 0)):
        solve = solver(INERTIAS["Adaptive PSO"], aspect=aspect, orientation=orientation)
        best, history = solve(truth)
        mean_iou = iou(box_of(best, truth), truth).mean()
        row(aspect, orientation, f"{mean_iou:.3f}", f"{history[:, -1].mean():.3f}")


def scale_up(path: Path) -> None:
    row = table("Oracle: particles", "Image side", "Mean IoU", "Best fitness", "ms a box")
    for particles in (1000, 5000, 10000):
        solve = solver(INERTIAS["Adaptive PSO"], particles)
        for side in (1280, 1920):
            truth = problems(path, side)[:8]
            best, history, ms = timed(solve, truth)
            mean_iou = iou(box_of(best, truth), truth).mean()
            row(
                f"{particles:,}",
                side,
                f"{mean_iou:.4f}",
                f"{history[:, -1].mean():.4f}",
                f"{ms:.1f}",
            )


def plot(histories: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, history in histories.items():
        axes.plot(history, label=name)
    axes.set(title="Oracle experiment", xlabel="iteration", ylabel="mean best fitness")
    axes.legend()
    figure.savefig(path, dpi=110)


def ours(truth: np.ndarray) -> timing.Job:
    solve = solver(INERTIAS["Adaptive PSO"])
    return timing.Job(lambda: solve(truth)[0], lambda best: iou(box_of(best, truth), truth))


def peer(truth: np.ndarray, iterations: int) -> timing.Job:
    """pyswarms with the constriction constants, and the boundary rule that suits it best."""
    os.chdir(tempfile.mkdtemp())  # it leaves a log in the working folder
    from pyswarms.single import GlobalBestPSO

    np.random.seed(0)
    options, reach = {"w": 0.729, "c1": 1.494, "c2": 1.494}, REACH.astype(float)
    limit = (-0.4 * reach, 0.4 * reach)
    swarm = GlobalBestPSO(
        PARTICLES, 5, options, (-reach, reach), bh_strategy="nearest", velocity_clamp=limit
    )

    def solve(box: np.ndarray) -> np.ndarray:
        swarm.reset()
        swarm.swarm.position[0] = 0
        return swarm.optimize(
            lambda particles: -fitness(particles, box), iterations, verbose=False
        )[1]

    return timing.Job(
        lambda: np.array([solve(box) for box in truth]),
        lambda best: iou(box_of(best, truth), truth),
    )


def speed(truth: np.ndarray, peer_python: str | None) -> None:
    """The peer gets the fewest iterations, in tens, that bring it within 0.002 of our mean IoU."""
    print(timing.hardware())
    mine = timing.measure(ours, {"truth": truth}, environment={"JAX_PLATFORMS": "cpu"})
    few, rate = truth[:100], len(truth) / mine.median
    goal = mine.answer[: len(few)].mean()
    print(f"bghr-jax: {rate:,.0f} boxes a second; IoU {goal:.4f}; first call {mine.first:.1f} s")
    for iterations in range(30, 101, 10) if peer_python else ():
        inputs = {"truth": few, "iterations": iterations}
        theirs = timing.measure(peer, inputs, python=str(peer_python), repeats=2)
        their_rate = len(few) / theirs.median
        print(
            f"pyswarms, {iterations} iterations: {their_rate:,.0f} boxes a second; "
            f"IoU {theirs.answer.mean():.4f}; ratio {rate / their_rate:.0f}x"
        )
        if theirs.answer.mean() >= goal - 0.002:
            break


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--speed", action="store_true")
    args = parser.parse_args()
    truth = problems(args.coco)
    print(f"Oracle experiment on {len(truth):,} boxes: the fitness is given each true box.")
    if args.speed:
        return speed(truth, args.peer_python)
    histories = compare(truth)
    ablate(truth)
    scale_up(args.coco)
    return plot(histories, args.plot) if args.plot else None


if __name__ == "__main__":
    main()
