"""Gives each object both its boxes, where a layout holds horizontal and rotated labels apart."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bghr_jax.data import layout
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.reading.authorship import is_all_drawn, turned
from bghr_jax.data.records import Objects
from bghr_jax.geometry import boxes

_USUAL_FOLDERS = ("annotations", "annfiles", "labels", "labeltxt")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train|val|test)(ing|id|idation|set)?(?![a-z])", re.IGNORECASE
)
_DOTA_VERSION = re.compile(r".*/(?:labeltxt|dota)[-_]v(\d\.\d)", re.IGNORECASE)
_LEAST_OVERLAP = 0.1  # a box that hugs a thin object can be far smaller than the rotated hull
_UPRIGHT = 1e-3  # pixels


def one_for_each_image(
    labelled: Mapping[Path, list[Annotation]], findings: Findings, *, for_scoring: bool
) -> dict[Path, Annotation]:
    """Settles which labels count where several files describe one image."""
    contested = {_family(a.file) for rivals in labelled.values() if rivals[1:] for a in rivals}
    families = collections.defaultdict(list)  # all that have no rival are one family, None
    for annotation in (a for rivals in labelled.values() for a in rivals):
        family = _family(annotation.file) if contested else None
        families[family if family in contested else None].append(annotation)
    rotated = {family for family, members in families.items() if settle_rotation(members)}
    usable = {family for family in contested if _holds_labels(families[family])}
    usable = _of_one_version(usable, families)
    kinds = [_choose(usable - rotated, findings), _choose(usable & rotated, findings)]
    chosen = list(filter(None, kinds))[-1 if for_scoring else 0 :]
    for family in sorted(contested - set(kinds)):
        findings.warn("other labels of the same images, unused unless given as --labels", family)
    settled = {}
    for image, rivals in labelled.items():
        if contested and _family(rivals[0].file) in contested:
            rivals = (
                [a for family in chosen for a in rivals if _family(a.file) == family]
                if chosen
                else rivals[:1]
            )
        if len(rivals) == 1:
            settled[image] = rivals[0]
        elif len(rivals) > len({_family(a.file) for a in rivals}):
            findings.problem(image, f"its labels could be {layout.either(a.file for a in rivals)}")
        elif rivals:
            settled[image] = _merge(rivals[0], rivals[1], findings)
    return settled


def settle_rotation(annotations: Iterable[Annotation]) -> bool:
    """Whether any shape is rotated. Corners that are all upright are only horizontal boxes."""
    drawn = [a for a in annotations if len(a.objects)]
    if any(is_all_drawn(annotation) or annotation.marks is not None for annotation in drawn):
        return True
    if drawn and turned(np.concatenate([a.objects.quads for a in drawn]), _UPRIGHT).any():
        return True
    for annotation in drawn:
        annotation.objects.quads[:] = np.nan
    return False


def _merge(horizontal: Annotation, rotated: Annotation, findings: Findings) -> Annotation:
    """The horizontal labels, unchanged, each with the rotated shape of the same object."""
    quads, unpaired = horizontal.objects.quads.copy(), set(range(len(rotated.names)))
    unturned, polygons = horizontal.objects.unturned.copy(), horizontal.objects.polygons.copy()
    marks = None if rotated.marks is None else np.full((len(quads), shapes.MARK_LENGTH), np.nan)
    for row, partner in pairs(horizontal.objects, horizontal.names, rotated.objects, rotated.names):
        other = rotated.objects[partner : partner + 1]
        quads[row], polygons[row] = other.outlines[0], other.polygons[0]
        unturned[row] = other.unturned[0] or not other.rotated[0]
        if marks is not None and rotated.marks is not None:
            marks[row] = rotated.marks[partner]
        unpaired.remove(partner)
    for row in np.flatnonzero(np.isnan(quads[:, 0, 0])).tolist():
        where = shapes.locate(horizontal.file, horizontal.places[row])
        findings.warn("horizontal labels with no rotated partner", where)
    for row in sorted(unpaired):
        where = shapes.locate(rotated.file, rotated.places[row])
        findings.warn("rotated labels with no horizontal partner, used only by `eval`", where)
    return dataclasses.replace(
        horizontal,
        format=f"{horizontal.format}+{rotated.format}",
        objects=dataclasses.replace(
            horizontal.objects, quads=quads, unturned=unturned, polygons=polygons
        ),
        marks=marks,
    )


def pairs(
    first: Objects, first_names: Sequence[str], second: Objects, second_names: Sequence[str]
) -> list[tuple[int, int]]:
    """Rows of one class, paired best overlap first; of equal overlaps, in file order."""
    keys = np.array([shapes.class_key(name) for name in second_names], object)
    candidates = []
    for row, (name, hbox) in enumerate(zip(first_names, first.hboxes, strict=True)):
        overlaps = boxes.hbox_iou(hbox, second.hboxes) * (keys == shapes.class_key(name))
        close = np.flatnonzero(overlaps >= _LEAST_OVERLAP).tolist()
        candidates += [(-overlaps[i], row, i) for i in close]
    partners: dict[int, int] = {}
    taken = set()
    for _, row, partner in sorted(candidates):
        if row not in partners and partner not in taken:
            partners[row] = partner
            taken.add(partner)
    return list(partners.items())


def _holds_labels(annotations: list[Annotation]) -> bool:
    """Neither notes on the images, which hold no object, nor a detector's output."""
    return any(len(a.objects) for a in annotations) and not any(a.scored for a in annotations)


def _family(file: Path) -> Path:
    """Names the files that form one labelling: a folder and suffix, whatever the split."""
    *folders, _ = file.parts
    return Path(*map(_without_split, folders), f"*{file.suffix.lower()}")


@functools.cache
def _without_split(folder: str) -> str:
    return _SPLIT_WORD.sub("*", folder)


def _of_one_version(
    usable: set[Path], families: Mapping[Path | None, list[Annotation]]
) -> set[Path]:
    """Of DOTA's versions side by side, the one that labels most images; of equals, the first."""
    versions = {f: found[1] for f in usable if (found := _DOTA_VERSION.search(f.as_posix()))}
    best = min(versions, key=lambda f: (-len(families[f]), versions[f]), default=None)
    return {f for f in usable if best is None or versions.get(f, versions[best]) == versions[best]}


def _choose(families: set[Path], findings: Findings) -> Path | None:
    """One of several labellings of a kind, if only one has a usual name."""
    if len(families) < 2:
        return next(iter(families), None)
    usual = [
        f for f in families if [p for p in f.parent.parts if p != "*"][-1].lower() in _USUAL_FOLDERS
    ]
    if len(usual) != 1:
        rivals = layout.either(sorted(families))
        findings.problems.append(f"the labels could be {rivals}; choose a folder with --labels")
        return min(families)
    return usual[0]
