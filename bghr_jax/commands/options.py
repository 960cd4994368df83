"""Options that several commands share: the data, the run, and overrides of its settings."""

import argparse
import contextlib
import dataclasses
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.data.atomic import write_whole
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.data.records import Dataset

if TYPE_CHECKING:
    from bghr_jax.inference.detector import Detector

_PREFIX, _FLAG = "--config.", "--set"


def add_data_options(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--data",
        metavar="PATH",
        required=required,
        help="a data set's folder, a data.yaml, a COCO, CVAT or Label Studio file, or tfds:NAME",
    )
    parser.add_argument(
        "--labels", type=Path, metavar="PATH", help="the labels, if the layout is unusual"
    )
    parser.add_argument(
        "--images", type=Path, metavar="DIR", help="the images, if the layout is unusual"
    )


def add_horizontal_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--horizontal",
        action="store_true",
        help="ignore the labels' angles, and use only their horizontal boxes",
    )


def add_bands_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bands",
        type=int,
        nargs="+",
        default=(),
        metavar="N",
        help="one or three bands of multi-band images, from 1; default: a run's, else the first",
    )


def add_refine_option(parser: argparse.ArgumentParser) -> None:
    """Short for `--config.detect.refine=HOW`."""
    parser.add_argument(
        "--refine",
        dest="set",
        action="append",
        type="detect.refine={}".format,
        metavar="{none,average,swarm}",
        help="how the boxes that NMS drops improve those it keeps; default: the run's setting",
    )


def dataset_from(
    args: argparse.Namespace, *, need_images: bool = True, for_scoring: bool = False
) -> "Dataset":
    """Reads and checks the data set that the options name, and prints its warnings."""
    from bghr_jax.data.reading import read_dataset

    if args.data is None:
        raise InputError("say where the data set is with --data")
    dataset = read_dataset(
        args.data,
        labels=args.labels,
        images=args.images,
        need_images=need_images,
        for_scoring=for_scoring,
    )
    for warning in dataset.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return dataset


def finish_review(data: str | None) -> None:
    """If the data is a folder whose review was killed, writes the last decisions to its labels."""
    if data is None:
        return
    from bghr_jax.data.output.decisions import UNWRITTEN
    from bghr_jax.data.output.destination import BusyError

    path = Path(data).absolute()
    for folder in (f for f in (path, *path.parents) if (f / UNWRITTEN).exists()):
        from bghr_jax.reviewing.label_files import reviewing

        try:
            with contextlib.suppress(BusyError), reviewing(folder):  # a live review writes them
                pass
        except (InputError, OSError) as error:
            print(f"warning: {error}", file=sys.stderr)


def write_json(path: Path, figures: dict[str, Any]) -> None:
    """Replaces the same command's earlier figures, but no other file: it could be the labels."""
    if path.is_file() and path.stat().st_size:
        with path.open(errors="replace") as file:
            if not re.match(rf'{{\s*"{next(iter(figures))}":', file.read(32)):
                raise InputError(f"{path}: exists, and is not from this command; choose another")
    content = json.dumps(figures, indent=2).encode() + b"\n"
    if path.is_fifo() or path.is_char_device():  # such as /dev/stdout
        path.write_bytes(content)
    else:
        write_whole(path.resolve(), content)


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


def add_runtime_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        choices=("jax", "openvino"),
        default="jax",
        help="what runs the network; openvino is faster on a CPU with bfloat16",
    )


def detector_from(args: argparse.Namespace) -> "Detector":
    """Loads the run that the options name, and sets `args.workdir` to it."""
    from bghr_jax import runs
    from bghr_jax.commands import process
    from bghr_jax.inference.detector import load

    process.prepare()
    args.workdir = args.workdir or _newest_run()
    detector = load(args.workdir)
    if not runs.has_finished(args.workdir):
        print(
            f"warning: {args.workdir} has not finished training, so its boxes may be poor; "
            "repeat its `bghr train` command to finish it",
            file=sys.stderr,
        )
    if getattr(args, "runtime", None) == "openvino":
        from bghr_jax.export import with_openvino

        detector = with_openvino(detector)
    return dataclasses.replace(detector, keeps_programs=True).with_settings(overrides_from(args))


def _newest_run() -> Path:
    """An unfinished one only if none has finished."""
    from bghr_jax import runs

    trained = runs.trained_runs()
    chosen = next(filter(runs.has_finished, trained), trained[0])
    print(f"Using the newest run, {chosen}")
    if passed := trained[: trained.index(chosen)]:
        print(f"Passed over as unfinished: {', '.join(map(str, passed))}")
    return chosen
