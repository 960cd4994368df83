"""DOTA text: a file for each image, with rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`."""

import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bghr_jax.data.findings import Findings, abridge
from bghr_jax.data.formats import rows, shapes
from bghr_jax.data.formats.marks import Changes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.data.records import Objects
from bghr_jax.errors import InputError

_HEADER = re.compile(r"[a-z][a-z _]*:", re.IGNORECASE)  # imagesource:, gsd:, acquisition dates:
_FLAGGED_ROW = re.compile(r"[^\W\d][ \t,;]+[012][ \t\r]*$", re.MULTILINE)
_FLAGS = {"false": "0", "true": "1"}  # as a spreadsheet may write them


def read(file: Path, text: str, findings: Findings) -> Annotation:
    """In a file with no difficulty column, all the words after the corners are the class."""
    parse = functools.partial(_parse_row, flagged=bool(_FLAGGED_ROW.search(text)))
    return shapes.annotation(file, "dota", rows.parse_rows(file, text, parse, findings))


def rewrite(file: Path, changes: Changes) -> bytes:
    (_, edits), numbers = changes[""], itertools.count()

    def edit_row(fields: list[str]) -> tuple[slice, list[str]] | None:
        edit = None if _is_header(fields) else edits.get(next(numbers))
        return (slice(8), list(map(str, edit.corners))) if edit else None

    return rows.edit_rows(file, edit_row)


def to_text(objects: Objects, classes: Sequence[str]) -> str:
    """A row for each object. Detections end in their score; a crowd counts as difficult."""
    names = [class_token(classes[label]) for label in objects.labels]
    if objects.scores is None:
        crowds = objects.ignore & ~np.array([shapes.is_dont_care(name) for name in names], bool)
        last = [str(int(flag)) for flag in objects.difficult | crowds]
    else:
        last = list(map(format_score, objects.scores))
    corners = objects.outlines.reshape(-1, 8).tolist()
    return "".join(
        f"{format_corners(quad)} {name} {end}\n"
        for quad, name, end in zip(corners, names, last, strict=True)
    )


def format_corners(corners: Sequence[float]) -> str:
    return " ".join(map(str, shapes.rounded(corners)))


def format_score(score: np.floating) -> str:
    """With every digit that it has, since ties change the ranking."""
    return np.format_float_positional(score, trim="0")


def class_token(name: str) -> str:
    """The name as one field, since other tools split rows at every space."""
    return re.sub(r'[\s,;"]', "_", name)


def check_classes(classes: Sequence[str]) -> None:
    tokens = [class_token(name) for name in classes]
    if len(set(tokens)) < len(tokens):
        clashing = [repr(n) for n, t in zip(classes, tokens, strict=True) if tokens.count(t) > 1]
        raise InputError(
            f"DOTA text cannot tell the classes {abridge(clashing)} apart; choose another format"
        )


def _is_header(fields: list[str]) -> bool:
    return fields[0][0].isalpha() and bool(_HEADER.match(" ".join(fields)))


def _parse_row(fields: list[str], line: int, *, flagged: bool) -> Shape | None:
    if _is_header(fields):
        return None
    if len(fields) < 9:
        raise ValueError(
            f"expected 8 coordinates, a class and a difficulty, but found {len(fields)} fields: "
            + shapes.quote(" ".join(fields))
        )
    outline, words, last = shapes.numbers(fields[:8]), fields[8:], 0.0
    if len(words) > 1:
        flag = _FLAGS.get(words[-1].lower(), words[-1])
        if flagged or rows.is_number(flag):
            if not (rows.is_number(flag) and 0 <= (last := float(flag)) <= 2):
                raise ValueError(f"the difficulty must be 0, 1 or 2, not {shapes.quote(flag)}")
            words.pop()
    if len(words) > 1 and (rows.is_number(words[0]) or sum(map(rows.is_number, words)) > 2):
        raise ValueError(
            f"expected a class after 8 coordinates, not {shapes.quote(' '.join(words))}"
        )
    name = shapes.class_name(" ".join(words))
    return Shape(name, line, None, outline, difficult=last >= 1, scored=0 < last < 1)
