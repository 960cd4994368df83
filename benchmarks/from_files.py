"""The paper's training as `bghr train` runs it, with tiles read from disk and checkpoints written.

Run `python -m benchmarks.from_files SCENES` on a GPU. The run's first fifth is not counted.
"""

import argparse
import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Generator
from pathlib import Path

from bghr_jax import runs
from bghr_jax.commands import process
from bghr_jax.config import load_config, override
from bghr_jax.training.display import Advance, Silent
from bghr_jax.training.input import loader, tile_cache
from bghr_jax.training.run import train

_BUSY = "nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits --loop-ms=100"


class Stopwatch(Silent):
    """Times the steps from `first` to the last, and samples how busy the GPU is meanwhile."""

    def __init__(self, first: int) -> None:
        self.first, self.steps = first, 0

    @contextlib.contextmanager
    def bar(self, title: str, total: float, done: float = 0) -> Generator[Advance]:
        def advance(count: float = 1, note: str = "") -> None:
            self.steps += count
            if count and self.steps == self.first:
                self.began = time.perf_counter()
                self.sampler = subprocess.Popen(_BUSY.split(), stdout=subprocess.PIPE)
            elif count and self.steps == total:
                self.seconds = time.perf_counter() - self.began
                self.sampler.terminate()
                self.busy = statistics.fmean(map(int, self.sampler.communicate()[0].split()))

        yield advance if title == "Training" else lambda *_: None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", help="a data set of large images")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--weights", help="in place of the backbone's download")
    parser.add_argument("--workdir", type=Path, help="to keep the run")
    args = parser.parse_args()
    tile_cache._SMALL = tile_cache._MEMORY_BYTES = loader._BYTES_KEPT_IN_MEMORY = 0  # as for DOTA
    process.prepare_for_training()
    changes = {"data.path": args.scenes, "train.steps": args.steps, "train.validations": 1}
    changes |= {"network.weights": args.weights} if args.weights else {}
    config, watch = override(load_config("dota"), changes), Stopwatch(args.steps // 5)
    with tempfile.TemporaryDirectory() as scratch:
        train(config, workdir := args.workdir or Path(scratch), watch)
        rows = [row for row in runs.read_history(workdir) if row["step"] > watch.first]
    step = watch.seconds / (args.steps - watch.first)
    print(
        f"{step * 1e3:.1f} ms a step, {config.train.batch_size / step:.1f} images a second; "
        f"GPU {watch.busy:.0f}% busy; {statistics.fmean(r['time/waiting'] for r in rows):.0%} of "
        "the time spent waiting for input"
    )


if __name__ == "__main__":
    main()
