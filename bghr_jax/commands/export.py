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
    add(
        "--size",
        type=_side,
        nargs=2,
        metavar=("WIDTH", "HEIGHT"),
        help="take whole images of this size, and resize them inside; default: take tiles",
    )
    add(
        "--no-nms",
        dest="nms",
        action="store_false",
        help="give every candidate box, with fixed shapes throughout, for your own NMS",
    )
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
    size = (args.size[0], args.size[1]) if args.size else None
    content = (export.to_onnx if format == "onnx" else export.to_stablehlo)(
        detector, size, args.nms
    )
    destination.write(out.name, content)
    width, height = size or (detector.config.tiling.size,) * 2
    takes = f"{'images' if size else 'tiles'} of {width} x {height} px"
    print(f"Wrote {out} ({format}, {len(content) / 1e6:.1f} MB, for {takes})")
    if not size:
        scales = " and ".join(f"{scale:g}" for scale in detector.config.tiling.scales)
        fit = f" to {side} px and then" if (side := detector.config.tiling.fit) else ""
        print(
            f"Resize each image{fit} by {scales} before cutting it into tiles, or add "
            "`--size WIDTH HEIGHT` for a file that takes whole images and gives `predict`'s boxes"
        )
    return 0


def _side(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"a side is a whole number of pixels, not {text}")
    return int(text)
