"""The harness that every speed benchmark shares.

A contender is a module-level function that takes NumPy inputs by name and returns a `Job`. Each is
measured in a fresh process, so that peak memory is its own and a peer can live in another
environment. Benchmark modules must therefore import JAX, the product and the peers only inside
functions; this module needs NumPy alone.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
ON_CPU = {"JAX_PLATFORMS": "cpu"}
# glibc keeps freed memory, and in huge pages. PyTorch then runs up to twice as fast.
TUNED_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x1000000000"
    ":glibc.malloc.hugetlb=1"
}

CPU_TIME = "BENCHMARK_CPU_TIME"  # with this variable, contenders are timed by CPU seconds

Row = Callable[[], None]  # measures and prints one comparison


class Job(NamedTuple):
    """`run` is timed, and must wait for its result. `answer`, untimed, makes that one array."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = np.asarray


@dataclasses.dataclass(frozen=True)
class Timing:
    first: float  # seconds for the first call, which compiles and warms up
    seconds: list[float]  # each later call; the first alone if there were none
    peak_mib: float  # resident memory of the whole process, imports included
    answer: np.ndarray
    kernels: str  # the profile, if one was asked for

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        return (
            f"{_duration(self.median):>9} ({_duration(min(self.seconds))} to "
            f"{_duration(max(self.seconds))}, n={len(self.seconds)}); "
            f"first call {_duration(self.first)}; peak {self.peak_mib:,.0f} MiB"
        )


def parser(description: str | None) -> argparse.ArgumentParser:
    """A command line with `--peer-python`."""
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--peer-python", help="the interpreter with the peers; else time only ours")
    return result


def python_with(package: str, pythons: list[str]) -> str | None:
    """The first of these interpreters that has the package."""
    code = f"from importlib.util import find_spec; exit(not find_spec('{package}'))"
    return next((python for python in pythons if not subprocess.call([python, "-c", code])), None)


def hardware() -> str:
    """One line on the machine."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    cores = len(os.sched_getaffinity(0)) if lines else os.cpu_count()
    vectors = ", AVX-512" if any("avx512f" in line for line in lines) else ""
    name = next(names, platform.machine())
    return (
        f"{name}{vectors}, {cores} cores; {platform.system()}, Python {platform.python_version()}"
    )


def measure(
    contender: Callable[..., Job],
    inputs: dict[str, Any],
    *,
    python: str = sys.executable,
    repeats: int = 25,
    budget: float = 2.0,
    environment: dict[str, str] | None = None,
    turn: contextlib.AbstractContextManager | None = None,
    profile: bool = False,
) -> Timing:
    """Time a first call, then `repeats` more, stopping early after three once `budget` s is spent.

    Inputs are arrays, numbers or strings. `environment` adds variables to the contender's process.
    The calls after the first are made inside `turn`, so that contenders can warm up side by side.
    """
    module = ".".join(Path(inspect.getfile(contender)).resolve().relative_to(ROOT).parts)[:-3]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), **inputs)
        request = json.dumps([module, contender.__name__, folder, repeats, budget, profile])
        process = subprocess.Popen(
            [Path(python).absolute(), "-m", "benchmarks.timing", request],
            cwd=ROOT,
            env=os.environ | (environment or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # some peers print as they work
        )
        while process.poll() is None and not Path(folder, "warm").exists():
            time.sleep(0.05)
        with turn or contextlib.nullcontext():
            process.communicate()
        if not Path(folder, "result.npz").exists():
            raise subprocess.CalledProcessError(process.returncode, process.args)
        with np.load(Path(folder, "result.npz")) as result:
            first, *later = result["seconds"].tolist()
            kernels = "".join(path.read_text() for path in Path(folder).glob("kernels.txt"))
            peak, answer = float(result["peak_mib"]), result["answer"]
            return Timing(first, later or [first], peak, answer, kernels)


def report(
    work: str, ours: Timing, peer: Timing | None, peer_name: str, tolerance: float | None
) -> None:
    """Print one comparison. Exit if the answers differ by more than a given `tolerance`."""
    print(f"\n{work}\n  {'bghr-jax':<12}{ours}", flush=True)
    if peer is not None:
        compare(ours, peer, peer_name, tolerance)


def compare(ours: Timing, peer: Timing, peer_name: str, tolerance: float | None) -> None:
    """Add a peer to the last report."""
    print(f"  {peer_name:<12}{peer}\n  ratio {peer.median / ours.median:.2f}x", flush=True)
    if tolerance is not None:
        difference = abs(ours.answer.astype(float) - peer.answer).max()
        print(f"  largest difference between the answers: {difference:.1e}", flush=True)
        if not difference <= tolerance:
            sys.exit(f"the answers differ by more than {tolerance}")


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _peak_mib() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's memory too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def now() -> float:
    if CPU_TIME not in os.environ:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _serve(module: str, name: str, folder: str, repeats: int, budget: float, profile: bool) -> None:
    with np.load(Path(folder, "inputs.npz")) as stored:
        inputs = {key: value if value.ndim else value.item() for key, value in stored.items()}
    job = getattr(importlib.import_module(module), name)(**inputs)
    seconds: list[float] = []
    while len(seconds) <= repeats and (len(seconds) <= 3 or sum(seconds[1:]) < budget):
        start = now()
        result = job.run()
        seconds.append(now() - start)
        if len(seconds) == 1:
            Path(folder, "warm").touch()
            sys.stdin.read()
    peak = _peak_mib()
    np.savez(Path(folder, "result.npz"), seconds=seconds, peak_mib=peak, answer=job.answer(result))
    if profile:
        from benchmarks import kernels

        Path(folder, "kernels.txt").write_text(kernels.profile(job.run))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
