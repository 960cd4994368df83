"""`bghr export`."""

import argparse
from pathlib import Path

from bghr_jax.commands.options import add_refine_option, add_workdir, detector_from
from bghr_jax.errors import InputError

_SUFFIXES = {"onnx": ".onnx", "stablehlo": ".stablehlo"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_workdir(parser)
    add("--out", type=Path, metavar="FILE", required=True, help="the file to write")
    add("--format", choices=_SUFFIXES, help="default: stablehlo for FILE.stablehlo, else onnx")
    add_refine_option(parser)


def run(args: argparse.Namespace) -> int:
    from bghr_jax import export
    from bghr_jax.data.output.destination import Destination
    from bghr_jax.data.output.ledger import EXPORTS

    out: Path = args.out
    format = args.format or ("stablehlo" if out.suffix == _SUFFIXES["stablehlo"] else "onnx")
    if out.is_dir():
        raise InputError(f"{out}: is a folder; name a file, such as model{_SUFFIXES[format]}")
    destination = Destination(out.parent, EXPORTS)
    destination.check([out.name])
    detector = detector_from(args)
    content = export.to_onnx(detector) if format == "onnx" else export.to_stablehlo(detector)
    destination.write(out.name, content)
    side = detector.config.tiling.size
    print(f"Wrote {out} ({format}, {len(content) / 1e6:.1f} MB, for tiles of {side} x {side} px)")
    return 0
