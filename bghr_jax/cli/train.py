"""`bghr train`."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.cli.options import add_data_options
from bghr_jax.cli.settings import add_overrides, overrides_from

if TYPE_CHECKING:
    from bghr_jax.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE|NAME", help="default: small with --data, else demo")
    add_data_options(parser)
    add("--workdir", type=Path, metavar="DIR", help="the run's folder; default: one under runs/")
    add("--method", metavar="NAME", help="bghr-swarm, bghr, h2rbox, h2rbox-v2 or fcos")
    add("--steps", type=int, metavar="N")
    add("--seed", type=int, metavar="N")
    add("--train-split", metavar="NAME", help="default: train; join several as train+val")
    add("--val-data", metavar="PATH", help="another data set to validate on")
    add("--val-labels", type=Path, metavar="PATH", help="other labels to validate on")
    add("--start-from", type=Path, metavar="DIR", help="an earlier run to fine-tune")
    add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    from bghr_jax import runs
    from bghr_jax.cli.terminal import Terminal
    from bghr_jax.training.closing import close_run
    from bghr_jax.training.loop import train

    preset = args.config or ("small" if args.data else "demo")
    config, terminal = _config(preset, args), Terminal()
    data = Path(config.data.path or "").name
    name = re.sub(r"[^\w.+-]+", "_", f"{Path(preset).name.replace('.py', '')}-{data}-{config.method.name}")
    workdir = args.workdir or runs.RUNS / name
    scores = close_run(workdir, *train(config, workdir, terminal), terminal)
    if scores:
        terminal.scores(scores)
    terminal.say(f"Report:  {workdir / runs.REPORT}\nPicture: {workdir / runs.PICTURE}")
    return 0


def _config(preset: str, args: argparse.Namespace) -> "Config":
    from bghr_jax.config import load_config, override

    named: dict[str, Any] = {
        "data.path": args.data,
        "data.labels": args.labels,
        "data.images": args.images,
        "data.train_split": args.train_split,
        "data.val_path": args.val_data,
        "data.val_labels": args.val_labels,
        "method.name": args.method,
        "train.steps": args.steps,
        "train.start_from": args.start_from,
        "seed": args.seed,
    }
    given = {name: str(value) for name, value in named.items() if value is not None}
    config = load_config(preset)
    config = override(config, overrides_from(args, config) | given)
    # Later commands may run in another folder.
    places = ("path", "labels", "images", "val_path", "val_labels")
    found = {k: v for k in places if (v := getattr(config.data, k)) and Path(v).exists()}
    absolute: dict[str, Any] = {k: str(Path(v).resolve()) for k, v in found.items()}
    return dataclasses.replace(config, data=dataclasses.replace(config.data, **absolute))
