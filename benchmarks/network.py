"""Training and inference with the paper's network, against mmrotate and plain PyTorch.

It uses the GPU if JAX has one. All sides load the same random weights.
"""

import argparse
import contextlib
import functools
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contenders, timing

ROWS = ("training", "inference", "precision", "mining", "answers")
BATCH, FEW, MANY = 2, 50, 2000
_START = time.monotonic()
_LONGEST_WAIT = 160  # seconds, after which a slow compiler no longer holds up the others
_ASK = """
import jax
from bghr_jax.models import NetworkConfig
from bghr_jax.training.auto_settings import fastest_precision
print(fastest_precision(NetworkConfig()), jax.devices()[0].device_kind, sep="\\n")
"""
_MOST_DRIFT = 0.05  # of the bfloat16 loss from the float32 one, on average


Result = Callable[[], timing.Timing]


class Race:
    """Measurements that are entered first, and made when they are asked for.

    Side by side, all start at once to share the wait for compilers, and are then timed in turn.
    """

    def __init__(self, weights: str, side_by_side: bool) -> None:
        self.weights, self.side_by_side = weights, side_by_side
        self.warm: list[threading.Event] = []
        self.device, self.pool = threading.Lock(), ThreadPoolExecutor(32)

    def enter(self, contender: Callable, inputs: dict[str, Any], **options: Any) -> Result:
        inputs = inputs | {"weights": self.weights}
        entry = functools.partial(timing.measure, contender, inputs, **options)
        if not self.side_by_side:
            return functools.cache(entry)
        self.warm.append(warm := threading.Event())
        return self.pool.submit(entry, turn=self._turn(contender.__name__, warm)).result

    @contextlib.contextmanager
    def _turn(self, name: str, warm: threading.Event) -> Iterator[None]:
        print(f"{name} waits for its turn after {time.monotonic() - _START:.0f} s", flush=True)
        warm.set()
        for other in self.warm:
            other.wait(_START + _LONGEST_WAIT - time.monotonic())
        with self.device:
            yield


def save_weights(path: Path) -> None:
    """Fresh weights, with biases that give boxes a size and some hundred of them a score."""
    import jax
    from flax import traverse_util

    from bghr_jax.config import Config
    from bghr_jax.supervision import build_method

    jax.config.update("jax_platforms", "cpu")
    config = Config()
    network = build_method(config.method).network(config.network, len(contenders.CLASSES))
    flat = traverse_util.flatten_dict(network.random_variables(0), sep="/")
    flat["params/head/box/bias"][:4] = 2.0
    flat["params/head/class/bias"][:] = -3.65
    np.savez(path, **flat)


def noise(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def labels(objects: int, side: int) -> np.ndarray:
    """Horizontal boxes with a median side of 24 px."""
    rng = np.random.default_rng(0)
    sizes = np.minimum(rng.lognormal(np.log(24), 0.7, (BATCH, objects, 2)), side / 2)
    centres = rng.uniform(sizes / 2, side - sizes / 2)
    return np.concatenate([centres, sizes, 0 * sizes[..., :1]], axis=-1, dtype=np.float32)


def report_precision(exact: Result, half: Result) -> None:
    curves = exact().answer, half().answer
    drift = abs(curves[1] / curves[0] - 1).mean()
    print(f"\nThe loss over {len(curves[0])} steps on one batch")
    for name, curve in zip(("float32", "bfloat16"), curves, strict=True):
        print(f"  {name:<12}" + " ".join(f"{loss:.3f}" for loss in curve[::10]))
    print(f"  mean relative difference {drift:.1%}", flush=True)
    if not drift <= _MOST_DRIFT:
        sys.exit("bfloat16 training does not follow float32")


def report(
    work: str, count: int, ours: Result, peers: dict[str, tuple[Result, float | None]]
) -> None:
    """`count` is the images in one call. Each peer comes with the tolerance for its answer."""
    timing.report(work, ours(), None, "", None)
    print(f"  {count / ours().median:.3g} images a second\n{ours().kernels}", end="", flush=True)
    for name, (peer, tolerance) in peers.items():
        timing.compare(ours(), peer(), name, tolerance)


def rows(args: argparse.Namespace, scratch: Path) -> Iterator[timing.Row]:
    """Enters each row's contenders, and gives the function that prints it."""
    default, device = subprocess.check_output([sys.executable, "-c", _ASK], text=True).splitlines()
    print(f"The network runs on: {device}", flush=True)
    gpu, cache = device != "cpu", str(scratch / "compiled")
    pythons = {
        "PyTorch": timing.python_with("torchvision", args.peer_python),
        "mmrotate": timing.python_with("mmrotate", args.peer_python),
    }
    save_weights(scratch / "weights.npz")
    race = Race(str(scratch / "weights.npz"), side_by_side=gpu)
    steps, loads = (10, [(32, 8), (1, 1)]) if gpu else (1, [(1, 1)])
    sizes = args.sizes or ([1024] if gpu else [512, 1024])
    precisions = (default, "float32") if default != "float32" and not gpu else (default,)
    own = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_COMPILATION_CACHE_DIR": cache}
    ours = functools.partial(race.enter, environment=own)

    def theirs(**entries: tuple[Callable, dict[str, Any], float | None]) -> dict:
        enter = functools.partial(race.enter, environment=timing.TUNED_ALLOCATOR)
        return {
            name: (enter(contender, inputs, python=pythons[name]), tolerance)
            for name, (contender, inputs, tolerance) in entries.items()
            if pythons[name]
        }

    def batch(side: int, objects: int) -> dict[str, Any]:
        return {"images": noise(BATCH, side), "boxes": labels(objects, side), "steps": steps}

    @functools.cache
    def training(side: int, method: str, objects: int, precision: str) -> Result:
        inputs = batch(side, objects) | {"method": method, "precision": precision}
        return ours(contenders.our_training, inputs, profile=args.profile)

    for side in sizes if "training" in args.rows else ():
        inputs = {"images": noise(BATCH, side), "steps": steps}
        others = theirs(
            PyTorch=(contenders.torch_training, inputs, None),
            mmrotate=(contenders.mmrotate_training, batch(side, FEW), None),
        )
        for precision in precisions:
            work = f"Training in {precision}, {steps} x batch {BATCH}, {side} px"
            mine = training(side, "h2rbox", FEW, precision)
            yield functools.partial(report, work, steps * BATCH, mine, others)
    for calls, tiles in loads if "inference" in args.rows else ():
        inputs = {"images": noise(tiles, max(sizes)), "steps": calls}
        others = theirs(
            PyTorch=(contenders.torch_inference, inputs, None),
            mmrotate=(contenders.mmrotate_inference, inputs, 1e-4),
        )
        for precision in precisions:
            work = f"Inference with NMS in {precision}, {calls} x batch {tiles}, {max(sizes)} px"
            asked = inputs | {"precision": precision}
            mine = ours(contenders.our_inference, asked, profile=args.profile)
            loose = {name: (peer, None) for name, (peer, _) in others.items()}
            peers = others if precision == "float32" else loose
            yield functools.partial(report, work, calls * tiles, mine, peers)
    if "precision" in args.rows:
        inputs = batch(256 if gpu else 128, FEW) | {"method": "bghr", "steps": 10}
        runs = (
            ours(contenders.our_training, inputs | {"precision": precision}, repeats=3)
            for precision in ("float32", "bfloat16")
        )
        yield functools.partial(report_precision, *runs)
    for objects in (FEW, MANY) if "mining" in args.rows else ():
        work = f"BGHR's step against our H2RBox's, {min(sizes)} px, {objects:,} objects an image"
        mined, plain = (
            training(min(sizes), method, objects, precisions[0]) for method in ("bghr", "h2rbox")
        )
        yield functools.partial(report, work, steps * BATCH, mined, {"our h2rbox": (plain, None)})
    if "answers" in args.rows:
        inputs = {"images": noise(1, 256)}
        mine = ours(contenders.our_outputs, inputs)
        others = theirs(PyTorch=(contenders.torch_outputs, inputs, 2e-3))
        yield functools.partial(report, "Outputs in float32, 256 px", 1, mine, others)
