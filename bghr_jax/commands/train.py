"""`bghr train`."""

import argparse
import os
import re
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.commands import process
from bghr_jax.commands.options import (
    add_data_options,
    add_horizontal_option,
    add_overrides,
    overrides_from,
)
from bghr_jax.errors import InputError, first_line

if TYPE_CHECKING:
    from bghr_jax.config import Config

_SLURM_VARIABLES = ("JOB_ID", "STEP_NODELIST", "NTASKS", "PROCID", "LOCALID")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE|NAME", help="default: small with --data, else demo")
    add_data_options(parser)
    add_horizontal_option(parser)
    add("--workdir", type=Path, metavar="DIR", help="the run's folder; default: one under runs/")
    add("--method", metavar="NAME", help="bghr-swarm, bghr, h2rbox, h2rbox-v2, fcos or true-seeds")
    add("--steps", type=int, metavar="N")
    add("--seed", type=int, metavar="N")
    add("--train-split", metavar="NAME", help="default: train; join several as train+val")
    add("--val-data", metavar="PATH", help="another data set to validate on")
    add("--val-labels", type=Path, metavar="PATH", help="other labels to validate on")
    add("--start-from", type=Path, metavar="DIR", help="an earlier run to fine-tune")
    add = parser.add_argument_group("several hosts", "run the same command on each").add_argument
    add("--slurm", action="store_true", help="join the other tasks of this srun")
    add("--coordinator", metavar="HOST:PORT", help="without Slurm: where process 0 listens")
    add("--processes", type=int, metavar="N")
    add("--process-id", type=int, metavar="I", help="from 0")
    add_overrides(parser)


def run(args: argparse.Namespace) -> int:
    several_hosts = _check_host_options(args)
    preset = args.config or ("small" if args.data else "demo")
    config = _config(preset, args)
    workdir = args.workdir or _default_workdir(preset, config)
    if several_hosts:
        _train_on_hosts(config, workdir, args)
    else:
        _train(config, workdir)
    return 0


def _train(config: "Config", workdir: Path) -> None:
    from bghr_jax import runs
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.training import hosts
    from bghr_jax.training.display import Silent
    from bghr_jax.training.run import close_run, train

    process.prepare_for_training()
    display = Terminal() if hosts.leads() else Silent()
    detector, sources = train(config, workdir, display)
    scores = close_run(workdir, detector, sources, display)
    if scores and isinstance(display, Terminal):
        display.scores(scores)
        if sources.caveat:
            display.say(f"Note: {sources.caveat}")
    display.say(f"Report:  {workdir / runs.REPORT}\nPicture: {workdir / runs.PICTURE}")


def _train_on_hosts(config: "Config", workdir: Path, args: argparse.Namespace) -> None:
    """A host that fails leaves at once: at a usual exit it and the others wait for each other."""
    from bghr_jax.training import hosts

    hosts.join(args.coordinator, args.processes, args.process_id)
    try:
        _train(config, workdir)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        os._exit(2)
    except KeyboardInterrupt:
        os._exit(130)
    except Exception as error:
        traceback.print_exc()
        advice = "If another host has stopped, repeat the command on all of them to go on."
        print(f"error: {first_line(error)}\n{advice}", file=sys.stderr, flush=True)
        os._exit(1)


def _check_host_options(args: argparse.Namespace) -> bool:
    given = [value is not None for value in (args.coordinator, args.processes, args.process_id)]
    if any(given) and (args.slurm or not all(given)):
        raise InputError("give either --slurm, or --coordinator, --processes and --process-id")
    if all(given) and not re.fullmatch(r".+:\d+", args.coordinator):
        raise InputError(f"--coordinator is HOST:PORT, not {args.coordinator}")
    if all(given) and not 0 <= args.process_id < args.processes:
        raise InputError("--process-id must be from 0 to below --processes")
    if args.slurm and not all(f"SLURM_{name}" in os.environ for name in _SLURM_VARIABLES):
        raise InputError("--slurm needs the command to be started by srun")
    return args.slurm or all(given)


def _default_workdir(preset: str, config: "Config") -> Path:
    from bghr_jax import runs

    data = Path(config.data.path or "")
    names = (data.parent.name, data.stem) if data.is_file() else (data.name,)
    parts = Path(preset).name.replace(".py", ""), *names
    return runs.RUNS / re.sub(r"[^\w.+-]+", "_", "-".join([*parts, config.method.name]))


def _config(preset: str, args: argparse.Namespace) -> "Config":
    from bghr_jax.config import PLACES, flatten, load_config, override
    from bghr_jax.supervision import build_method

    named: dict[str, Any] = {
        "data.path": args.data,
        "data.labels": args.labels,
        "data.images": args.images,
        "data.train_split": args.train_split,
        "data.val_path": args.val_data,
        "data.val_labels": args.val_labels,
        "data.horizontal": args.horizontal or None,
        "method.name": args.method,
        "train.steps": args.steps,
        "train.start_from": args.start_from,
        "seed": args.seed,
    }
    given = {name: str(value) for name, value in named.items() if value is not None}
    config = override(load_config(preset), overrides_from(args) | given)
    if args.horizontal and build_method(config.method).needs_angles:
        raise InputError(f"{config.method.name} learns from rotated labels; leave out --horizontal")
    # Later commands may run in another folder.
    places = {name: value for name, value in flatten(config).items() if name in PLACES and value}
    found = {name: str(Path(v).resolve()) for name, v in places.items() if Path(v).exists()}
    return override(config, found)
