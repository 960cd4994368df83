"""The options that choose a run and override its settings."""

import argparse
import sys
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
        "--workdir", type=Path, metavar="DIR", help="default: the newest finished run in runs/"
    )
    add_overrides(parser)


def detector_from(args: argparse.Namespace) -> "Detector":
    """Loads the run that the options name, and sets `args.workdir` to it."""
    from bghr_jax import runs, runtime
    from bghr_jax.inference.detector import load

    runtime.prepare()
    args.workdir = args.workdir or _newest_run()
    detector = load(args.workdir)
    if not runs.has_finished(args.workdir):
        print(
            f"warning: {args.workdir} has not finished training, so its boxes may be poor; "
            "repeat its `bghr train` command to finish it",
            file=sys.stderr,
        )
    return detector.with_settings(overrides_from(args))


def _newest_run() -> Path:
    """An unfinished one only if none has finished."""
    from bghr_jax import runs

    trained = runs.trained_runs()
    chosen = next(filter(runs.has_finished, trained), trained[0])
    print(f"Using the newest run, {chosen}")
    if passed := trained[: trained.index(chosen)]:
        print(f"Passed over as unfinished: {', '.join(map(str, passed))}")
    return chosen
