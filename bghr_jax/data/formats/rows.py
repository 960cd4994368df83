"""Text files with one object to a row."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from bghr_jax.data.findings import Findings

_Row = TypeVar("_Row")
_BAD_ROWS_SHOWN = 100
_TOKEN = re.compile(r'"([^"]*)"|([^\s,;]+)')


def split_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and fields of each row. Spaces, tabs, commas or semicolons part fields."""
    plain = not any(mark in text for mark in ',;"')
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.split() if plain else _split(line)
        if fields and not fields[0].startswith("#"):
            yield number, fields


def parse_rows(
    file: Path, text: str, parse: Callable[[list[str], int], _Row | None], findings: Findings
) -> list[_Row]:
    """What `parse` makes of the rows. A `ValueError` is a problem on that line."""
    parsed, bad_rows = [], 0
    for line, fields in split_rows(text):
        try:
            if row := parse(fields, line):
                parsed.append(row)
        except ValueError as error:
            findings.problem(f"{file}:{line}", error)
            bad_rows += 1
            if bad_rows == _BAD_ROWS_SHOWN:
                findings.problem(file, f"gave up after {bad_rows} bad rows")
                break
    return parsed


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _split(line: str) -> list[str]:
    if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+-?\d+,\d+[\s;]+-?\d", line):
        # Decimal commas, or x,y pairs? Left whole, such a field is refused by name.
        return line.replace(";", " ").split()
    return [quoted or bare for quoted, bare in _TOKEN.findall(line) if quoted or bare]
