"""XML with line numbers and without entities, and editing it in place."""

import codecs
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, tostring
from xml.parsers import expat

from bghr_jax.data import files, limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Shape
from bghr_jax.errors import InputError

_OBJECT_TAGS = {"object", "HRSC_Object", "image", "box", "polygon", "ellipse", "mask"}
_PROLOG = re.compile(rb"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*>)*+", re.DOTALL)
_OTHER_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf-8)""", re.IGNORECASE)


def parse(file: Path, limit: int = limits.LABEL_FILE_BYTES, *, to_edit: bool = False) -> Element:
    """The file's tree. The element of each object gets its line number as the attribute `line`.

    A tree `to_edit` gets nothing, and keeps its comments.
    """
    parser, builder, depth = expat.ParserCreate(), TreeBuilder(insert_comments=True), 0
    begin, finish = builder.start, builder.end

    def start(tag: str, attributes: dict[str, Any]) -> None:
        nonlocal depth
        depth += 1
        if depth > limits.NESTING:
            raise ValueError(f"elements are nested over {limits.NESTING} deep")
        if tag in _OBJECT_TAGS and not to_edit:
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
    parser.CommentHandler = builder.comment if to_edit else None
    try:
        parser.Parse(files.read_bytes(file, limit), True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise InputError(f"{file}:{error.lineno}: not valid XML: {cause}") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{file}:{parser.CurrentLineNumber}: {error}") from None
    finally:
        parser.StartElementHandler = None  # it refers to the parser, which would wait for the GC
    return builder.close()


def to_bytes(file: Path, root: Element) -> bytes:
    """The edited tree of a file, in UTF-8, behind what came before its root."""
    old = files.read_bytes(file, limits.COLLECTION_BYTES).removeprefix(codecs.BOM_UTF8)
    prolog = None if _OTHER_ENCODING.match(old) else _PROLOG.match(old)
    head = prolog[0].replace(b"\r\n", b"\n") if prolog else b""
    return files.ending_like(old, head + tostring(root, "utf-8", short_empty_elements=False))


def child(parent: Element, tag: str) -> Element:
    """The first with that tag, which is added if need be."""
    found = parent.find(tag)
    return append(parent, tag) if found is None else found


def append(parent: Element, tag: str, **attributes: str) -> Element:
    """A new last child, indented as the others are."""
    last, new = parent[-1] if len(parent) else None, SubElement(parent, tag, attributes)
    if last is not None and not f"{parent.text or ''}{last.tail or ''}".strip():
        new.tail, last.tail = last.tail, parent.text
    return new


def set_texts(parent: Element, tags: Iterable[str], values: Iterable[object]) -> None:
    for tag, value in zip(tags, values, strict=True):
        child(parent, tag).text = str(value)


def named(parent: Element, tag: str, name: str) -> Element:
    """The child with that tag and that `<name>`, which is added if need be."""
    found = parent.find(f"{tag}[name='{name}']")
    if found is None:
        set_texts(found := append(parent, tag), ["name"], [name])
    return found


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
