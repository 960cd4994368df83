"""Training and inference with the paper's network, against mmrotate and plain PyTorch.

Run `python -m benchmarks.network --peer-python PEERS/bin/python`, with torchvision in PEERS, and
mmrotate if you have it. It uses the GPU if JAX has one. All sides load the same random weights.
"""

import contextlib
import functools
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contenders, timing

ROWS = ("answers", "training", "mining", "inference", "precision")
BATCH, FEW, MANY = 2, 50, 2000
# PyTorch runs up to twice as fast when glibc keeps freed memory, and in huge pages.
TUNED_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x1000000000"
    ":glibc.malloc.hugetlb=1"
}
_MOST_DRIFT = 0.05  # of the bfloat16 loss from the float32 one, on average


class Race:
    """Measurements that are entered first and made later."""

    def __init__(self, weights: str, side_by_side: bool) -> None:
        self.weights, self.side_by_side = weights, side_by_side
        self.entries: list[Callable[..., timing.Timing]] = []
        self.results: list[timing.Timing] = []

    def enter(
        self, contender: Callable, inputs: dict[str, Any], **options: Any
    ) -> Callable[[], timing.Timing]:
        place, inputs = len(self.entries), inputs | {"weights": self.weights}
        self.entries.append(functools.partial(timing.measure, contender, inputs, **options))
        return functools.cache(
            lambda: self.results[place] if self.side_by_side else self.entries[place]()
        )

    def start(self) -> None:
        """Side by side, all compile at once, and are then timed in turn."""
        if not self.side_by_side:
            return
        all_warm, device = threading.Barrier(len(self.entries)), threading.Lock()

        @contextlib.contextmanager
        def turn() -> Iterator[None]:
            all_warm.wait()
            with device:
                yield

        with ThreadPoolExecutor(len(self.entries)) as pool:
            self.results = list(pool.map(lambda entry: entry(turn=turn()), self.entries))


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
    flat["params/head/class/bias"][:] = -3.9
    np.savez(path, **flat)


def noise(count: int, side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def labels(objects: int, side: int) -> np.ndarray:
    """Horizontal boxes with a median side of 24 px."""
    rng = np.random.default_rng(0)
    sizes = np.minimum(rng.lognormal(np.log(24), 0.7, (BATCH, objects, 2)), side / 2)
    centres = rng.uniform(sizes / 2, side - sizes / 2)
    return np.concatenate([centres, sizes, 0 * sizes[..., :1]], axis=-1, dtype=np.float32)


def report_precision(exact: Callable[[], timing.Timing], half: Callable[[], timing.Timing]) -> None:
    curves = exact().answer, half().answer
    drift = abs(curves[1] / curves[0] - 1).mean()
    print(f"\nThe loss over {len(curves[0])} steps on one batch")
    for name, curve in zip(("float32", "bfloat16"), curves, strict=True):
        print(f"  {name:<12}" + " ".join(f"{loss:.3f}" for loss in curve[::10]))
    print(f"  mean relative difference {drift:.1%}")
    if not drift <= _MOST_DRIFT:
        sys.exit("bfloat16 training does not follow float32")


def schedule(
    race: Race, rows: list[str], sizes: list[int], peers: dict[str, str], gpu: bool, cache: str
) -> Iterator[Callable[[], None]]:
    """Enters each row's contenders, and gives the function that prints it."""
    steps, tiles = (10, 8) if gpu else (1, 1)
    own = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_COMPILATION_CACHE_DIR": cache}
    ours = functools.partial(race.enter, environment=own)

    def against(work: str, mine: Callable, name: str, *entry: Any, tolerance: Any) -> Callable:
        options = {"python": peers.get(name), "environment": TUNED_ALLOCATOR}
        peer = race.enter(*entry, **options) if name in peers else lambda: None
        return lambda: timing.report(work, mine(), peer(), name, tolerance)

    @functools.cache
    def training(side: int, method: str, objects: int, precision: str = "auto") -> Callable:
        inputs = {"images": noise(BATCH, side), "boxes": labels(objects, side), "steps": steps}
        inputs |= {"method": method, "precision": precision}
        return ours(contenders.our_training, inputs, repeats=25 if precision == "auto" else 3)

    def mining(side: int, objects: int) -> Callable[[], None]:
        plain, mined = training(side, "h2rbox", objects), training(side, "bghr", objects)
        work = f"BGHR's step against our H2RBox's, {side} px, {objects:,} objects an image"
        return lambda: timing.report(work, mined(), plain(), "our h2rbox", None)

    if "answers" in rows:
        inputs = {"images": noise(1, 256)}
        mine, entry = ours(contenders.our_outputs, inputs), (contenders.torch_outputs, inputs)
        yield against("Outputs in float32, 256 px", mine, "PyTorch", *entry, tolerance=2e-3)
    for side in sizes if "training" in rows else ():
        work, mine = f"Training, {steps} x batch {BATCH}, {side} px", training(side, "h2rbox", FEW)
        inputs = {"images": noise(BATCH, side), "steps": steps}
        yield against(work, mine, "PyTorch", contenders.torch_training, inputs, tolerance=None)
        if "mmrotate" in peers:
            entry = contenders.mmrotate_training, inputs | {"boxes": labels(FEW, side)}
            yield against(work, mine, "mmrotate", *entry, tolerance=None)
    if "mining" in rows:
        yield from (mining(max(sizes), objects) for objects in (FEW, MANY))
    if "inference" in rows:
        inputs = {"images": noise(tiles, max(sizes))}
        work = f"Inference with NMS, batch {tiles}, {max(sizes)} px"
        mine, entry = ours(contenders.our_inference, inputs), (contenders.torch_inference, inputs)
        yield against(f"{work} (PyTorch without NMS)", mine, "PyTorch", *entry, tolerance=None)
        if "mmrotate" in peers:
            entry = contenders.mmrotate_inference, inputs
            yield against(work, mine, "mmrotate", *entry, tolerance=5e-3 if gpu else 1e-4)
    if "precision" in rows and gpu:
        runs = (training(256, "bghr", FEW, precision) for precision in ("float32", "bfloat16"))
        yield functools.partial(report_precision, *runs)


def _output(python: str, code: str) -> str:
    return subprocess.check_output([python, "-c", code], text=True).strip()


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--sizes", nargs="+", type=int, help="512 and 1024; on a GPU, 1024")
    args = parser.parse_args()
    peers = {}
    if python := args.peer_python:
        find = "from importlib.util import find_spec; print(find_spec('mmrotate'))"
        peers = {"PyTorch": python} | (
            {} if _output(python, find) == "None" else {"mmrotate": python}
        )
    device = _output(sys.executable, "import jax; print(jax.devices()[0].device_kind)")
    gpu = device != "cpu"
    print(f"{device}; " * gpu + timing.hardware(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        save_weights(Path(folder, "weights.npz"))
        race = Race(f"{folder}/weights.npz", side_by_side=gpu)
        sizes = args.sizes or ([1024] if gpu else [512, 1024])
        reports = list(schedule(race, args.rows, sizes, peers, gpu, f"{folder}/compiled"))
        race.start()
        for report in reports:
            report()


if __name__ == "__main__":
    main()
