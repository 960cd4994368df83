"""`bghr export`."""

import argparse
from pathlib import Path

from bghr_jax.cli.options import add_refine_option
from bghr_jax.cli.settings import add_workdir, detector_from
from bghr_jax.data.atomic import write_whole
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

    out: Path = args.out
    format = args.format or ("stablehlo" if out.suffix == _SUFFIXES["stablehlo"] else "onnx")
    if out.is_dir():
        raise InputError(f"{out}: is a folder; name a file, such as model{_SUFFIXES[format]}")
    if out.exists() and out.suffix != _SUFFIXES[format]:
        raise InputError(f"{out}: exists, and is no {_SUFFIXES[format]} file; choose another --out")
    detector = detector_from(args)
    content = export.to_onnx(detector) if format == "onnx" else export.to_stablehlo(detector)
    write_whole(out, content)
    side = detector.config.tiling.size
    print(f"Wrote {out} ({format}, {len(content) / 1e6:.1f} MB, for tiles of {side} x {side} px)")
    return 0
