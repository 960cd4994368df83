"""XML with line numbers, and without entities."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from bghr_jax.data import files, limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Shape
from bghr_jax.errors import InputError

_OBJECT_TAGS = ("object", "HRSC_Object")


def parse(file: Path) -> Element:
    """The file's tree. The element of each object gets its line number as the attribute `line`."""
    parser, builder, depth = expat.ParserCreate(), TreeBuilder(), 0
    begin, finish = builder.start, builder.end

    def start(tag: str, attributes: dict[str, Any]) -> None:
        nonlocal depth
        depth += 1
        if depth > limits.NESTING:
            raise ValueError(f"elements are nested over {limits.NESTING} deep")
        if tag in _OBJECT_TAGS:
            attributes["line"] = parser.CurrentLineNumber
        begin(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        finish(tag)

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
    finally:
        parser.StartElementHandler = None  # it refers to the parser, which would wait for the GC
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


def numbers(parent: Element, tags: Sequence[str]) -> list[float]:
    texts = list(map(parent.findtext, tags))
    if None in texts:
        raise ValueError(f"<{parent.tag}> has no <{tags[texts.index(None)]}>")
    try:
        return shapes.numbers(texts)
    except ValueError as error:
        raise ValueError(f"in <{parent.tag}>, {error}") from None


def flag(parent: Element, tag: str) -> bool:
    return parent.findtext(tag, "").strip().lower() in ("1", "1.0", "2", "true", "yes")


def declared_size(parent: Element | None, tags: tuple[str, str]) -> tuple[int, int] | None:
    """None where the size is missing or blank: it serves only as a check."""
    try:
        width, height = numbers(parent, tags) if parent is not None else (0, 0)
    except ValueError:
        return None
    return round(width), round(height)
