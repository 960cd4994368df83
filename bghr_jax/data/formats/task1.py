"""DOTA's Task 1: a `Task1_<class>.txt` for each class, with rows `image score x1 y1 ... x4 y4`."""

import contextlib
import functools
import io
import re
import zipfile
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bghr_jax.data import files, limits
from bghr_jax.data.findings import Findings, abridge
from bghr_jax.data.formats import dota, rows, shapes
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError

ARCHIVE = "Task1.zip"
_LOST_IN_A_ROW = re.compile(r"[^\S ]|^ | $|(?<= ) |[\0\ud800-\udfff\ufeff]")


def file_name(class_name: str) -> str:
    return f"Task1_{files.safe_name(dota.class_token(class_name))}.txt"


def image_token(name: str) -> str:
    """The name as the start of a row, with a code for each character that a row would lose."""
    return _LOST_IN_A_ROW.sub(lambda match: f"%{ord(match[0]):02X}", name)


def read(
    folder: Path, classes: Sequence[str], known: Container[str]
) -> dict[str, Float[np.ndarray, "n 10"]]:
    """Each image's rows of class, score and corners. `known` are the names to expect."""
    findings, index = Findings(), dict[str, int]()
    tables = [np.zeros((0, 11))]
    for label, file in _find_files(folder, classes):
        with findings.collecting():
            images, values = _read_rows(file, known, findings)
            owners = [index.setdefault(image, len(index)) for image in images]
            tables.append(np.column_stack([owners, np.full(len(owners), label), values]))
    findings.raise_problems()
    table = np.concatenate(tables)
    table = table[np.argsort(table[:, 0], kind="stable")]
    ends = np.searchsorted(table[:, 0], np.arange(len(index) + 1))
    return {name: table[ends[i] : ends[i + 1], 1:] for name, i in index.items()}


def to_texts(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, str]:
    """Each class's file, even if empty. Scores keep every digit, since ties change the ranking."""
    lines: list[list[str]] = [[] for _ in classes]
    for sample in samples:
        name, objects = image_token(sample.name), sample.objects
        assert objects.scores is not None
        quads = objects.outlines.reshape(-1, 8).tolist()
        for label, score, quad in zip(objects.labels, objects.scores.tolist(), quads, strict=True):
            lines[label].append(f"{name} {score} {dota.format_corners(quad)}\n")
    return {file_name(name): "".join(text) for name, text in zip(classes, lines, strict=True)}


def to_archive(texts: Mapping[str, str]) -> bytes:
    """The flat zip that DOTA's evaluation server takes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in texts.items():
            member = zipfile.ZipInfo(name)  # with no date, so that equal results are equal files
            member.external_attr = 0o644 << 16
            archive.writestr(member, files.encode(text), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _find_files(folder: Path, classes: Sequence[str]) -> list[tuple[int, Path]]:
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder of Task1_<class>.txt files")
    present = {path.name: path for path in sorted(folder.iterdir())}
    loosely = {shapes.class_key(name): path for name, path in present.items()}
    wanted = [file_name(name) for name in classes]
    paths = [present.get(name) or loosely.get(shapes.class_key(name)) for name in wanted]
    if not any(paths):
        raise InputError(f"{folder}: holds none of {abridge(wanted)}")
    return [(label, path) for label, path in enumerate(paths) if path]


def _read_rows(
    file: Path, known: Container[str], findings: Findings
) -> tuple[list[str], Float[np.ndarray, "n 9"]]:
    """NumPy parses a plain file several times faster; the rest go row by row, for their lines."""
    text = files.read_text(file, limits.COLLECTION_BYTES)
    if re.search(r"\S", text):
        with contextlib.suppress(ValueError):
            row = np.dtype([("image", object), ("values", float, 9)])
            table = np.loadtxt(text.splitlines(), row, comments=None, ndmin=1)
            if (np.abs(table["values"]) <= limits.COORDINATE).all():
                return table["image"].tolist(), table["values"]
    lines = text.splitlines()
    plain = [_parse_plain(line, known) for line in lines]
    rest = "\n".join("" if row else line for line, row in zip(lines, plain, strict=True))
    parsed = rows.parse_rows(file, rest, functools.partial(_parse_row, known), findings)
    parsed += filter(None, plain)
    return [name for name, _ in parsed], np.reshape([values for _, values in parsed], (-1, 9))


def _parse_plain(line: str, known: Container[str]) -> tuple[str, list[float]] | None:
    """Before nine numbers set apart by spaces, all is the name: commas, quotes and `#` too."""
    try:
        name, *fields = line.strip().rsplit(maxsplit=9)
        return _parse_row(known, [name, *fields], 0)
    except ValueError:
        return None


def _parse_row(known: Container[str], fields: list[str], line: int) -> tuple[str, list[float]]:
    """An image's name may hold spaces, but a known one with a number after it is a row too long."""
    name = " ".join(fields[:-9])
    first, *more = name.split() or [""]
    if not name or (name not in known and first in known and all(map(rows.is_number, more))):
        raise ValueError(
            f"expected an image, a score and 8 coordinates, but found {len(fields)} fields"
        )
    return name, shapes.numbers(fields[-9:])
