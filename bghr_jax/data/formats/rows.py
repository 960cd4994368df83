"""Text files with one object to a row."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from bghr_jax.data.findings import Findings

_BAD_ROWS_SHOWN = 100
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(E-\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_TOKEN = re.compile(r'"([^"]*)"|([^\s,;]+)')


def split_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and fields of each row. Spaces, tabs, commas or semicolons part fields."""
    plain = not any(mark in text for mark in ',;"')
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.split() if plain else _split(line)
        if fields and not fields[0].startswith("#"):
            yield number, fields


def parse_rows[Row](
    file: Path, text: str, parse: Callable[[list[str], int], Row | None], findings: Findings
) -> list[Row]:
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
    fields = line.replace(";", " ").split()
    if len(fields) >= 5 and _has_decimal_commas(fields):
        # 1,024 could be either; left as it is, it is refused by name.
        return [f if _THOUSANDS.fullmatch(f) else f.replace(",", ".") for f in fields]
    return [quoted or bare for quoted, bare in _TOKEN.findall(line) if quoted or bare]


def _has_decimal_commas(fields: list[str]) -> bool:
    """Unlike `x,y` pairs, which start a row and make it short."""
    commas = [bool(_DECIMAL_COMMA.fullmatch(field)) for field in fields]
    return any(commas) and (len(fields) > 8 or not commas[0])
