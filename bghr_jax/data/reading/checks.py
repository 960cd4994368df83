"""Checks that span files: doubtful boxes and classes, and images that occur twice."""

import collections
import hashlib
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.records import Sample
from bghr_jax.geometry import boxes

_LEAST_AREA = 1e-6
_BATCH = 1000  # images whose boxes are checked in one array
_PROBE_BYTES = 4096


def check_boxes(labelled: Sequence[tuple[Sample, Annotation]], findings: Findings) -> None:
    for annotation in (annotation for _, annotation in labelled if annotation.scored):
        kind = "files with a detector's extra columns, whose every row is taken as a true object"
        findings.warn(kind, annotation.file)
    for start in range(0, len(labelled), _BATCH):
        samples, annotations = zip(*labelled[start : start + _BATCH], strict=True)
        counts = [len(sample.objects) for sample in samples]
        owners, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts
        labels, hboxes, quads = (
            np.concatenate([getattr(sample.objects, column) for sample in samples])
            for column in ("labels", "hboxes", "quads")
        )
        sizes = np.array([sample.size for sample in samples])[owners]
        areas = np.fmin((hboxes[:, 2:] - hboxes[:, :2]).prod(axis=1), boxes.polygon_area(quads))
        outside = ((hboxes[:, 2:] < 0) | (hboxes[:, :2] > sizes)).any(axis=1) & sizes.all(axis=1)
        rows = np.column_stack([owners, labels, hboxes, np.nan_to_num(quads).reshape(-1, 8)])
        repeated = np.ones(len(rows), bool)
        repeated[np.unique(rows.view(f"V{rows.shape[1] * 8}"), return_index=True)[1]] = False
        for kind, flagged in (
            ("degenerate boxes, which have no area", areas < _LEAST_AREA),
            ("duplicate boxes", repeated),
            ("boxes wholly outside their image", outside),
        ):
            for row in np.flatnonzero(flagged):
                annotation = annotations[owners[row]]
                place = annotation.places[row - firsts[owners[row]]]
                findings.warn(kind, shapes.locate(annotation.file, place))


def check_classes(classes: Sequence[str], findings: Findings) -> None:
    for spellings in _groups(classes, _spelling):
        findings.warn("classes that differ only in spelling", " and ".join(map(repr, spellings)))


def check_duplicate_images(splits: Mapping[str, Sequence[Sample]], findings: Findings) -> None:
    """Reports identical files, and images in both a training split and a held-out one."""
    splits_of = collections.defaultdict(set)
    for split, samples in splits.items():
        for sample in samples:
            splits_of[sample.image].add(split)
    across = "duplicate images across splits"
    for image, names in splits_of.items():
        if ("train" in names and "val" in names) or ("test" in names and names & {"train", "val"}):
            findings.warn(across, f"{image} is in {' and '.join(sorted(names))}")
    groups = [list(splits_of)]
    for key in (lambda image: image.stat().st_size, _probe, _digest):
        groups = [subgroup for group in groups for subgroup in _groups(group, key)]
    for first, *copies in groups:
        for copy in copies:
            kind = "duplicate images in a split" if splits_of[first] & splits_of[copy] else across
            findings.warn(kind, f"{copy} = {first}")


def _spelling(name: str) -> str:
    """Also the same for full-width letters, and with a stray full stop."""
    return shapes.class_key(unicodedata.normalize("NFKC", name).rstrip(".,;"))


def _groups(items: Iterable, key: Callable[..., Hashable]) -> list[list]:
    """The groups of two or more items that share a key."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]


def _probe(image: Path) -> int:
    """Tells most files of one size apart without reading them whole."""
    with image.open("rb", buffering=0) as file:
        file.seek(file.seek(0, 2) // 2)
        return hash(file.read(_PROBE_BYTES))


def _digest(image: Path) -> bytes:
    digest = hashlib.sha256()
    with image.open("rb", buffering=0) as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.digest()
