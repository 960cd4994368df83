"""HRSC2016 XML, read as the one class `ship`, with both its horizontal and its rotated box."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import markup, shapes
from bghr_jax.data.formats.marks import Changes
from bghr_jax.data.formats.shapes import Annotation, Shape
from bghr_jax.geometry.boxes import canonical

ROOT = "HRSC_Image"
_HBOX = ("box_xmin", "box_ymin", "box_xmax", "box_ymax")
_BOX = ("mbox_cx", "mbox_cy", "mbox_w", "mbox_h", "mbox_ang")


def read(file: Path, root: Element, findings: Findings) -> Annotation:
    found = markup.parse_objects(file, root.iter("HRSC_Object"), _parse_object, findings)
    size = markup.declared_size(root, ("Img_SizeWidth", "Img_SizeHeight"))
    return shapes.annotation(file, "hrsc", found, size)


def rewrite(file: Path, changes: Changes) -> bytes:
    (_, edits), root = changes[""], markup.parse(file, to_edit=True)
    elements = list(root.iter("HRSC_Object"))
    for row, edit in edits.items():
        markup.set_texts(
            elements[row], _BOX, shapes.rounded(canonical(np.array(edit.box)).tolist(), 6)
        )
    return markup.to_bytes(file, root)


def _parse_object(element: Element, line: int) -> Shape:
    has_hbox = element.find(_HBOX[0]) is not None
    hbox = shapes.between(*markup.numbers(element, _HBOX)) if has_hbox else None
    outline = shapes.rotated_box(*markup.numbers(element, _BOX))
    return Shape("ship", line, hbox, outline, markup.flag(element, "difficult"))
