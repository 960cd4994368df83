"""XML with line numbers, and without entities."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from bghr_jax.data import files, limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Shape
from bghr_jax.errors import InputError


def parse(file: Path) -> Element:
    """The file's tree, with lower-case tags. An element's only attribute is its `line`."""
    parser, builder, depth = expat.ParserCreate(), TreeBuilder(), 0

    def start(tag: str, _: Any) -> None:
        nonlocal depth
        depth += 1
        if depth > limits.NESTING:
            raise ValueError(f"elements are nested over {limits.NESTING} deep")
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    def refuse(*_: Any) -> None:
        raise ValueError("entities are not allowed in label files")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(files.read_bytes(file), True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise InputError(f"{file}:{error.lineno}: not valid XML: {cause}") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{file}:{parser.CurrentLineNumber}: {error}") from None
    return builder.close()


def parse_objects(
    file: Path,
    elements: Iterable[Element],
    parse: Callable[[Element, int], Shape],
    findings: Findings,
) -> list[Shape]:
    """The shapes that `parse` makes of the elements. A `ValueError` is a problem on that line."""
    found = []
    for element in elements:
        line = int(element.attrib["line"])
        try:
            found.append(parse(element, line))
        except ValueError as error:
            findings.problem(f"{file}:{line}", error)
    return found


def numbers(parent: Element, tags: Iterable[str]) -> list[float]:
    values = []
    for tag in tags:
        child = parent.find(tag)
        if child is None:
            raise ValueError(f"<{parent.tag}> has no <{tag}>")
        try:
            values += shapes.numbers([child.text or ""])
        except ValueError as error:
            raise ValueError(f"<{tag}> on line {child.attrib['line']}: {error}") from None
    return values


def flag(parent: Element, tag: str) -> bool:
    return parent.findtext(tag, "").strip().lower() in ("1", "1.0", "2", "true", "yes")


def declared_size(parent: Element | None, tags: tuple[str, str]) -> tuple[int, int] | None:
    """None where the size is missing or blank: it serves only as a check."""
    try:
        width, height = numbers(parent, tags) if parent is not None else (0, 0)
    except ValueError:
        return None
    return round(width), round(height)
