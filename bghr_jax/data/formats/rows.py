"""Text files with one object to a row."""

import codecs
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from bghr_jax.data import files
from bghr_jax.data.findings import Findings

_BAD_ROWS_SHOWN = 100
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(E-\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_WORD = re.compile(r"[^\s;]+")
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


def edit_rows(file: Path, edit: Callable[[list[str]], tuple[slice, list[str]] | None]) -> bytes:
    """The file with some fields of each row replaced. `edit` says which, and by what."""
    content = files.read_bytes(file)
    text = content.decode("utf-8-sig")
    lines = text.splitlines(keepends=True)
    for number, fields in split_rows(text):
        if change := edit(fields):
            (which, new), line = change, lines[number - 1]
            tokens = list((_WORD if _has_decimal_commas(line) else _TOKEN).finditer(line))
            separator, old = line[tokens[0].end() : tokens[1].start()], tokens[which]
            lines[number - 1] = line[: old[0].start()] + separator.join(new) + line[old[-1].end() :]
    return "".join(lines).encode("utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8")


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _split(line: str) -> list[str]:
    if _has_decimal_commas(line):
        # 1,024 could be either; left as it is, it is refused by name.
        return [f if _THOUSANDS.fullmatch(f) else f.replace(",", ".") for f in _WORD.findall(line)]
    return [quoted or bare for quoted, bare in _TOKEN.findall(line) if quoted or bare]


def _has_decimal_commas(line: str) -> bool:
    """Unlike `x,y` pairs, which start a row and make it short."""
    commas = [bool(_DECIMAL_COMMA.fullmatch(field)) for field in _WORD.findall(line)]
    return len(commas) >= 5 and any(commas) and (len(commas) > 8 or not commas[0])
