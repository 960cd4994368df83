"""`bghr check`: what a data set holds, what is wrong with it, and a preview of its labels."""

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bghr_jax.commands.options import add_data_options, dataset_from, write_json
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.data.records import Dataset

_CLASSES_SHOWN = 100
_KINDS = {
    "exact": "rotated",
    "unconfirmed": "unconfirmed",
    "masks": "masks",
    "horizontal": "horizontal",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_options(parser, required=True)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")


def run(args: argparse.Namespace) -> int:
    from bghr_jax.data.images import fit_scaling
    from bghr_jax.data.summary import summarise
    from bghr_jax.report.pages import write_preview

    dataset = dataset_from(args)
    summary = summarise(dataset)
    print(_describe(summary))
    if args.json:
        write_json(args.json, summary)
    page = _preview_path(dataset, args)
    images = [sample.image for split in dataset.splits.values() for sample in split]
    write_preview(page, dataset, fit_scaling(images))
    print(f"\nPreview: {page}")
    return 0


def _describe(summary: dict[str, Any]) -> str:
    objects, kinds = summary["objects"], [key for key in _KINDS if summary[key]] or ["horizontal"]
    kind = ", ".join(f"{summary[key]:,} " * (len(kinds) > 1) + _KINDS[key] for key in kinds)
    lines = [
        f"Format:  {summary['format']}",
        f"Images:  {summary['images']:,} ({summary['background_images']:,} with no object)",
        f"Objects: {objects:,} ({kind}; {summary['difficult']:,} difficult, "
        f"{summary['ignored']:,} to ignore)",
    ]
    if upright := summary["upright"]:
        lines.append(f"Upright: {upright:,} of the horizontal, which no one seems to have turned")
    columns = ["images", "objects", *kinds]
    splits = [[name, *map(split.get, columns)] for name, split in summary["splits"].items()]
    lines += _table(["split", *(_KINDS.get(key, key) for key in columns)], splits)
    classes = [
        [name, count, *(split["classes"][name] for split in summary["splits"].values())]
        for name, count in summary["classes"].items()
    ]
    lines += _table(["class", "objects", *summary["splits"]], classes[:_CLASSES_SHOWN])
    if len(classes) > _CLASSES_SHOWN:
        lines.append(f"and {len(classes) - _CLASSES_SHOWN:,} more classes")
    spreads = {
        "image's long side (px)": summary["image_side"],
        "object's long side (px)": summary["object_side"],
        "objects in an image": summary["objects_per_image"],
    }
    sizes = [[name, *map(round, spread.values())] for name, spread in spreads.items() if spread]
    return "\n".join(lines + _table(["", "min", "median", "max"], sizes))


def _table(header: list[str], rows: list[list[Any]]) -> list[str]:
    """A blank line, then rows of a name and some counts, in columns."""
    cells = [header, *([name, *(f"{count:,}" for count in counts)] for name, *counts in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "",
        *("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells),
    ]


def _preview_path(dataset: "Dataset", args: argparse.Namespace) -> Path:
    """Under `runs/`, unless that is inside the data or cannot be written to."""
    from bghr_jax.data import files
    from bghr_jax.data.output.destination import check_outside

    data = files.absolute(args.data)
    folder, name = Path("runs"), f"check-{files.safe_name(data.stem)}.html"
    try:
        check_outside([folder / name], dataset, [data, args.labels, args.images])
        folder.mkdir(exist_ok=True)
        (folder / name).touch()
    except (InputError, OSError):
        folder = Path(tempfile.mkdtemp(prefix="bghr-"))
    return folder / name
