"""The options that choose a run and override its settings."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.config import Config
    from bghr_jax.inference.detector import Detector

_PREFIX, _FLAG = "--config.", "--set"


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(_FLAG, action="append", default=[], help=argparse.SUPPRESS)
    parser.epilog = (
        "--config.GROUP.NAME=VALUE overrides a setting, as in --config.detect.nms_iou=0.2"
    )


def gather_overrides(argv: Sequence[str]) -> list[str]:
    """Spells each `--config.a.b=VALUE` as one repeatable option, which argparse can take."""
    return [f"{_FLAG}={a.removeprefix(_PREFIX)}" if a.startswith(_PREFIX) else a for a in argv]


def overrides_from(args: argparse.Namespace, config: "Config") -> dict[str, Any]:
    """Lists are written `a,b`, with or without brackets, and `none` clears a setting."""
    from bghr_jax.config import flatten

    current, changes = flatten(config), {}
    for setting in args.set:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"write {_PREFIX}{name}=VALUE")
        value: Any = text
        if text.lower() == "none":
            value = None
        elif isinstance(current.get(name), tuple) or name == "method.angle_free":
            value = [item.strip(" '\"") for item in text.strip("()[]").split(",") if item.strip()]
        changes[name] = value
    return changes


def add_workdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="a trained run; default: the newest in runs/"
    )
    add_overrides(parser)


def detector_from(args: argparse.Namespace) -> "Detector":
    """Loads the run that the options name, and sets `args.workdir` to it."""
    from bghr_jax import runs
    from bghr_jax.inference.detector import load

    if args.workdir is None:
        args.workdir = runs.newest_run()
        print(f"Using the newest run, {args.workdir}")
    detector = load(args.workdir)
    return detector.with_settings(overrides_from(args, detector.config))
