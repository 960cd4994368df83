"""The options that choose a run and override its settings."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.inference.detector import Detector

_PREFIX, _FLAG = "--config.", "--set"


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(_FLAG, action="append", default=[], help=argparse.SUPPRESS)
    parser.epilog = (
        "--config.GROUP.NAME=VALUE overrides a setting, as in --config.detect.nms_iou=0.2"
    )


def gather_overrides(argv: Sequence[str]) -> list[str]:
    """Spells each `--config.a.b=VALUE` as one repeatable option, which argparse can take."""
    if bare := next((a for a in argv if a.startswith(_PREFIX) and "=" not in a), None):
        raise InputError(f"write {bare}=VALUE")
    return [f"{_FLAG}={a.removeprefix(_PREFIX)}" if a.startswith(_PREFIX) else a for a in argv]


def overrides_from(args: argparse.Namespace) -> dict[str, Any]:
    from bghr_jax.config import parse_value

    settings = (setting.partition("=") for setting in args.set)
    return {name: parse_value(name, text) for name, _, text in settings}


def add_workdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="a trained run; default: the newest in runs/"
    )
    add_overrides(parser)


def detector_from(args: argparse.Namespace) -> "Detector":
    """Loads the run that the options name, and sets `args.workdir` to it."""
    from bghr_jax import runs, runtime
    from bghr_jax.inference.detector import load

    runtime.prepare()
    if args.workdir is None:
        args.workdir = runs.newest_run()
        print(f"Using the newest run, {args.workdir}")
    detector = load(args.workdir)
    return detector.with_settings(overrides_from(args))
