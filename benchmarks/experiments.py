"""Trains and scores configs with several seeds, and tabulates them beside the paper's figures.

Run `python -m benchmarks.experiments table5 table7:dota-ko --seeds 0 1 2`. Repeating the command
resumes it. `results.md` and the loss curves in `curves.html` are rewritten as each run ends.
"""

import argparse
import dataclasses
import hashlib
import json
import os
import runpy
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np

from bghr_jax import runs
from bghr_jax.commands.options import add_overrides, gather_overrides, overrides_from
from bghr_jax.config import PRESETS, check, flatten, load_config, override
from bghr_jax.data.atomic import write_whole
from bghr_jax.errors import InputError
from bghr_jax.report import pages
from bghr_jax.supervision import build_method

APS = {"ap": "AP", "ap50": "AP50", "ap75": "AP75"}
COLUMNS = APS | {
    "angle_error": "Angle error (°)",
    "watch/squares": "Squares (%)",
    "watch/second_branch": "Second branch (%)",
}
LOSSES = {
    "Weakly supervised loss": ("loss/class", "loss/centerness", "loss/box"),
    "Self-supervised loss": ("loss/consistency",),
}

Figures = Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Experiment:
    name: str  # as `--config` takes it
    paper: Figures
    folder: Path  # named after the settings, so that equal rows of two tables share their runs

    def workdir(self, seed: int) -> Path:
        return self.folder / f"seed{seed}"

    def finished(self, seeds: Sequence[int]) -> list[Path]:
        return [w for w in map(self.workdir, seeds) if figures_of(w)]


def rows_of(name: str) -> dict[str, Figures]:
    """The configs that a name stands for, each with the paper's figures."""
    table = name.rsplit(":", 1)[0]
    path = Path(table) if Path(table).is_file() else PRESETS / f"{Path(table).stem}.py"
    rows = runpy.run_path(str(path)).get("ROWS", {}) if path.is_file() else {}
    figures = {f"{table}:{key}": row.paper for key, row in rows.items()}
    return figures if figures and name == table else {name: figures.get(name, {})}


def experiment(name: str, paper: Figures, args: argparse.Namespace) -> Experiment:
    config = load_config(name)
    check(config := override(config, overrides_from(args)))
    build_method(config.method)
    digest = hashlib.sha256(json.dumps(flatten(config)).encode()).hexdigest()[:10]
    return Experiment(name, paper, args.out / f"{config.method.name}-{digest}")


def run(one: Experiment, seed: int, settings: Sequence[str]) -> str:
    """Trains, or goes on training. Returns the run's figures, or what went wrong."""
    workdir = one.workdir(seed)
    options = [f"--config={one.name}", f"--seed={seed}", f"--workdir={workdir}"]
    overrides = [f"--config.{setting}" for setting in settings]
    one.folder.mkdir(parents=True, exist_ok=True)
    with (log := workdir.with_suffix(".log")).open("a") as output:
        call = [sys.executable, "-m", "bghr_jax", "train", *options, *overrides]
        status = subprocess.run(call, stdout=output, stderr=output).returncode
    if status:
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"failed with status {status}; {log} ends: {last_line}"
    if not (figures := figures_of(workdir)):
        return "trained, but the data has no labelled split to score"
    return ", ".join(f"{title} {cell(key, [figures], {})}" for key, title in COLUMNS.items())


def figures_of(workdir: Path) -> dict[str, float]:
    """A run's figures in the paper's units, or none if it is not scored.

    Shares are those of its last tenth.
    """
    path = workdir / runs.SCORES
    if not (scores := path.exists() and json.loads(path.read_bytes())):
        return {}
    figures = {key: 100 * scores[key] for key in APS}
    figures |= {f"ap50/{name}": 100 * row["ap50"] for name, row in scores["per_class"].items()}
    if scores["angle_error"] is not None:
        figures["angle_error"] = scores["angle_error"]
    history = runs.read_history(workdir)
    for key in COLUMNS:
        if shares := [row[key] for row in history if key in row]:
            figures[key] = 100 * statistics.fmean(shares[-len(shares) // 10 :])
    return figures


def cell(key: str, measured: Sequence[Figures], paper: Figures) -> str:
    values = [figures[key] for figures in measured if key in figures]
    text = f"{statistics.fmean(values):.1f}" if values else "-"
    if len(values) > 1:
        text += f" ± {statistics.stdev(values):.1f}"
    return text + (f" ({paper[key]:.2f})" if key in paper else "")


def tables(experiments: Sequence[Experiment], seeds: Sequence[int]) -> str:
    """The main figures, then AP50 by class for the rows where the paper gives it."""
    measured = {e.name: list(map(figures_of, e.finished(seeds))) for e in experiments}

    def table(rows: Sequence[Experiment], columns: Mapping[str, str]) -> str:
        lines = [["Config", "Seeds", *columns.values()], ["---"] * (2 + len(columns))]
        for e in rows:
            cells = (cell(key, measured[e.name], e.paper) for key in columns)
            lines.append([f"`{e.name}`", f"{len(measured[e.name])} of {len(seeds)}", *cells])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    classes = {k: k.removeprefix("ap50/") for e in experiments for k in e.paper if "/" in k}
    by_class = [e for e in experiments if classes.keys() & e.paper.keys()]
    parts = [
        "Mean ± standard deviation over seeds. In brackets, the paper's figure on its own data.\n",
        table(experiments, COLUMNS),
        *([table(by_class, classes)] if by_class else []),
        "".join(f"- `{e.name}`: `{e.folder}`\n" for e in experiments),
    ]
    return "\n".join(parts)


def loss_curves(experiments: Sequence[Experiment], seeds: Sequence[int]) -> dict[str, dict]:
    """Figure 4: each loss of each config's first finished seed, as steps and values."""
    curves: dict[str, dict] = {title: {} for title in LOSSES}
    for e in experiments:
        history = [row for workdir in e.finished(seeds)[:1] for row in runs.read_history(workdir)]
        for title, terms in LOSSES.items():
            if rows := [row for row in history if terms[-1] in row]:
                points = [(row["step"], sum(row.get(term, 0) for term in terms)) for row in rows]
                curves[title][e.name] = tuple(np.transpose(points))
    return curves


def run_all(experiments: Sequence[Experiment], args: argparse.Namespace) -> int:
    """Returns how many runs failed. Every config gets one seed before any gets a second."""

    def write_results() -> None:
        write_whole(args.out / "results.md", tables(experiments, args.seeds).encode())
        pages.write_curves(args.out / "curves.html", loss_curves(experiments, args.seeds))

    wanted = {e.workdir(seed): (e, seed) for seed in args.seeds for e in experiments}
    waiting = [job for workdir, job in wanted.items() if not figures_of(workdir)]
    print(f"{len(waiting)} of {len(wanted)} runs to go, under {args.out}", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    write_results()
    pool = ThreadPoolExecutor(args.jobs)
    try:
        started = {
            pool.submit(run, e, seed, args.set): f"{e.name}, seed {seed}" for e, seed in waiting
        }
        for future in as_completed(started):
            print(f"{started[future]}: {future.result()}", flush=True)
            write_results()
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C reaches the running ones, which save and stop
    print("\n" + (args.out / "results.md").read_text(encoding="utf-8"))
    return sum(not figures_of(workdir) for workdir in wanted)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("configs", nargs="+", metavar="CONFIG", help="a config, TABLE:ROW, or a whole table")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N", help="default: 0 1 2")
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time; default: 1")
    add("--out", type=Path, default=runs.RUNS / "experiments", metavar="DIR")
    add("--data", metavar="PATH", help="in place of each config's own")
    add("--steps", type=int, metavar="N", help="in place of each config's own")
    add_overrides(parser)
    args = parser.parse_args(gather_overrides(argv))
    if args.jobs < 1:
        parser.error("--jobs must be 1 or more")
    args.seeds = list(dict.fromkeys(args.seeds))
    named = {"data.path": args.data, "train.steps": args.steps}
    args.set += [f"{name}={value}" for name, value in named.items() if value is not None]
    if args.jobs > 1:  # or the first run would take most of a GPU's memory
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        rows = {row: paper for name in args.configs for row, paper in rows_of(name).items()}
        return int(run_all([experiment(*row, args) for row in rows.items()], args) > 0)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
