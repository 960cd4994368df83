"""Kills a tiny run at random moments, and checks that it ends as an unbroken run does.

    python -m benchmarks.kills [--kills 50] [--out runs/kills]

Each trial starts with no run and no tiles, and repeats the command until it finishes. Moments are
drawn in CPU time, so a busy machine does not change them. Repeat the command to go on.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import pkgutil
import random
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import jax

from bghr_jax import commands, runs
from bghr_jax.config import Config, load_config, override
from bghr_jax.data import scenes
from bghr_jax.data.atomic import write_whole

# Children are forked with the libraries loaded, which halves the cost of a trial.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["bghr_jax.training.loop", "bghr_jax.training.validation"])
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
_KILLED_IN = "killed in: "
_PHASES = {  # the innermost of these functions names a moment
    "fill": "cutting tiles",
    "first_pseudo_labels": "refining",
    "restore": "restoring",
    "save": "checkpointing",
    "_train_row": "training",
    "_validate": "scoring",
    "_relabel": "refining again",
    "close_run": "closing",
}


def get_config() -> Config:
    """The default method, with every phase of a run, on the smallest network."""
    changes = {
        "tiling.size": 96,
        "tiling.overlap": 32,
        "augment.crop": 64,
        "network.stage_widths": (4, 4),
        "network.stage_blocks": (1, 1),
        "network.width": 4,
        "network.levels": 1,
        "network.tower_depth": 1,
        "method.corrector": False,
        "method.angle_free": (),
        "train.batch_size": 4,
        "train.steps": 30,
        "train.learning_rate": 0.02,
        "train.reseed_at": (0.5,),
        "train.validations": 2,
        "train.checkpoint_seconds": 3600,
        "detect.candidates": 32,
        "detect.min_probability": 0.01,
    }
    return override(load_config("demo"), changes)


def write_scenes(folder: Path) -> None:
    scenes.write_dataset(folder, {"train": 8, "val": 3}, 96)


def command(data: Path, workdir: Path, *options: str) -> list[str]:
    return ["train", "--config", __file__, "--data", str(data), "--workdir", str(workdir), *options]


def start(argv: Sequence[str], output: Path, *preparations: Callable[[], object]) -> BaseProcess:
    """Runs a `bghr` command in a new process, after the `preparations`."""
    process = _CONTEXT.Process(target=_child, args=(argv, output, dict(os.environ), preparations))
    process.start()
    return process


def outcome(workdir: Path) -> tuple[bytes, bytes, list[dict[str, Any]]]:
    """What must not depend on kills: the weights, the scores and the log, less its timings."""
    rows = [
        {k: v for k, v in row.items() if "time/" not in k} for row in runs.read_history(workdir)
    ]
    return (workdir / runs.WEIGHTS).read_bytes(), (workdir / runs.SCORES).read_bytes(), rows


def signal_at_call(function: str, call: int, number: int) -> None:
    """The process signals itself on that call of `module:Class.name`, counted from 1."""
    owner, _, name = function.rpartition(".")
    original, calls = pkgutil.resolve_name(function), iter(range(1, sys.maxsize))

    def counted(*args: Any, **kwargs: Any) -> Any:
        if next(calls) == call:
            os.kill(os.getpid(), number)
        return original(*args, **kwargs)

    setattr(pkgutil.resolve_name(owner), name, counted)


def signal_after(cpu_seconds: float, number: int) -> None:
    def watch() -> None:
        while time.process_time() < cpu_seconds:
            time.sleep(0.005)
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        names = [entry.name for entry in reversed(traceback.extract_stack(frame))]
        phase = next((_PHASES[name] for name in names if name in _PHASES), "starting")
        if "_child" in names:  # or else the command has already returned
            os.write(2, f"\n{_KILLED_IN}{phase}\n".encode())
            os.kill(os.getpid(), number)

    threading.Thread(target=watch, daemon=True).start()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--out", type=Path, default=runs.RUNS / "kills", metavar="DIR")
    args = parser.parse_args()
    out, record = args.out.resolve(), args.out / "trials.json"
    os.environ["BGHR_CACHE"] = str(out / "cache")
    if not record.exists():
        write_scenes(out / "data")
        _unbroken(out)  # compiles
        write_whole(record, json.dumps({"seconds": _unbroken(out), "trials": []}).encode())
    results = json.loads(record.read_text())
    trials = results["trials"]
    while (done := sum(len(trial["kills"]) for trial in trials)) < args.kills:
        rng = random.Random(len(trials))
        trials.append(_trial(out, results["seconds"], args.kills - done, rng))
        write_whole(record, json.dumps(results, indent=1).encode())
        print(trials[-1], flush=True)
    kills = [kill for trial in trials for kill in trial["kills"]]
    survived = sum(len(trial["kills"]) for trial in trials if trial["same"])
    print(f"{survived} of {len(kills)} kills survived, in {len(trials)} runs")
    for column in zip(*kills, strict=True):
        print(", ".join(f"{name} {n}" for name, n in collections.Counter(column).most_common()))
    return int(not all(trial["same"] for trial in trials))


def _unbroken(out: Path) -> float:
    """Returns the CPU time that the run takes."""
    _clear(out, "unbroken")
    _run(out, "unbroken")
    return float((out / "unbroken.txt").read_text().split()[-1])


def _trial(out: Path, seconds: float, most: int, rng: random.Random) -> dict[str, Any]:
    _clear(out, "killed")
    kills: list[tuple[str, str, str]] = []
    while True:
        number, moment = rng.choice(_SIGNALS), rng.uniform(0, seconds)
        killer = [partial(signal_after, moment, number)] if len(kills) < most else []
        status = _run(out, "killed", *killer)
        _, killed, after = (out / "killed.txt").read_text().partition(_KILLED_IN)
        if not killed:
            same = status == 0 and outcome(out / "killed") == outcome(out / "unbroken")
            return {"kills": kills, "same": same}
        ending = "with a traceback" if "Traceback" in after else "quiet"
        kills.append((number.name, after.splitlines()[0], ending))


def _clear(out: Path, name: str) -> None:
    for folder in (out / name, out / "cache" / "tiles"):
        shutil.rmtree(folder, ignore_errors=True)


def _run(out: Path, name: str, *preparations: Callable[[], object]) -> int | None:
    argv = command(out / "data", out / name, "--config.train.checkpoint_seconds=0.1")
    process = start(argv, out / f"{name}.txt", *preparations)
    process.join()
    return process.exitcode


def _child(
    argv: Sequence[str],
    output: Path,
    environment: dict[str, str],
    preparations: Sequence[Callable[[], object]],
) -> None:
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with output.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    status = 130
    with contextlib.suppress(KeyboardInterrupt):
        for prepare in preparations:
            prepare()
        status = commands.main(argv)
    jax.distributed.shutdown()  # a forked child skips JAX's exit hook, where hosts wait
    print(f"CPU seconds: {time.process_time()}", flush=True)
    sys.exit(status)


if __name__ == "__main__":
    sys.exit(main())
