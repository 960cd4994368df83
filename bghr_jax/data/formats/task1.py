"""DOTA's Task 1: a `Task1_<class>.txt` for each class, with rows `image score x1 y1 ... x4 y4`."""

import contextlib
import functools
import io
import re
import zipfile
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bghr_jax.data import files, limits
from bghr_jax.data.findings import Findings, abridge
from bghr_jax.data.formats import dota, rows, shapes
from bghr_jax.data.records import Objects, Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import uncross

ARCHIVE = "Task1.zip"


def file_name(class_name: str) -> str:
    return f"Task1_{files.safe_name(dota.class_token(class_name))}.txt"


def read_results(
    folder: Path | str,
    names: Sequence[str],
    classes: Sequence[str],
    warn: Callable[[str], object] = lambda message: None,
) -> list[Objects]:
    """Each named image's detections, with corners as written. Others are passed over."""
    findings, index = Findings(), {name: i for i, name in enumerate(names)}
    tables, others = [np.zeros((0, 11))], set[str]()
    for label, file in _find_files(Path(folder), classes):
        with findings.collecting():
            images, values = _read_rows(file, index, findings)
            owners = [index.get(image, -1) for image in images]
            tables.append(np.column_stack([owners, np.full(len(owners), label), values]))
            others |= set(images).difference(index)
    findings.raise_problems()
    table = np.concatenate(tables)
    table = table[table[:, 0] >= 0]
    if others and not len(table):
        raise InputError(
            f"{folder}: the results are for images such as {min(others)!r}, "
            f"but the labels are for {abridge(list(names), 3)}"
        )
    if others:
        warn(f"results for images with no labels ({len(others)}): {abridge(sorted(others), 3)}")
    table = table[np.lexsort((-table[:, 2], table[:, 0]))]
    found = Objects.detected(
        uncross(table[:, 3:].reshape(-1, 4, 2)), table[:, 2], table[:, 1].astype(int)
    )
    ends = np.searchsorted(table[:, 0], np.arange(len(names) + 1))
    return [found[rows] for rows in map(slice, ends[:-1], ends[1:])]


def to_texts(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, str]:
    """Each class's file, even if empty. Scores keep every digit, since ties change the ranking."""
    lines: list[list[str]] = [[] for _ in classes]
    for sample in samples:
        objects = sample.objects
        assert objects.scores is not None
        quads = objects.outlines.reshape(-1, 8).tolist()
        for label, score, quad in zip(objects.labels, objects.scores.tolist(), quads, strict=True):
            lines[label].append(f"{sample.name} {score} {dota.format_corners(quad)}\n")
    return {file_name(name): "".join(text) for name, text in zip(classes, lines, strict=True)}


def to_archive(texts: Mapping[str, str]) -> bytes:
    """The flat zip that DOTA's evaluation server takes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in texts.items():
            archive.writestr(name, files.encode(text))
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
    parsed = rows.parse_rows(file, text, functools.partial(_parse_row, known), findings)
    return [name for name, _ in parsed], np.reshape([values for _, values in parsed], (-1, 9))


def _parse_row(known: Container[str], fields: list[str], line: int) -> tuple[str, list[float]]:
    """An image's name may hold spaces, but a known one with more after it is a row too long."""
    name = " ".join(fields[:-9])
    if not name or (name not in known and fields[0] in known):
        raise ValueError(
            f"expected an image, a score and 8 coordinates, but found {len(fields)} fields"
        )
    return name, shapes.numbers(fields[-9:])
