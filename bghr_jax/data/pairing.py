"""Reads the label files that a survey found, and pairs them with their images."""

import collections
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bghr_jax.data import files, merging
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import dota, hrsc, markup, rows, voc, yolo
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.layout import Layout, either, split_in
from bghr_jax.data.survey import Survey
from bghr_jax.errors import InputError

Entry = tuple[Path, Annotation | None]  # an image, and its labels if it has any

_VOTES, _ROWS_SNIFFED = 50, 5


def read_per_image(
    found: Survey,
    layout: Layout,
    size_of: Callable[[Path], tuple[int, int]],
    findings: Findings,
    *,
    need_images: bool,
) -> tuple[dict[Path, Annotation], list[Path]]:
    """The labels of each image, from formats with a file for each; and the files left over."""
    kinds = _text_kinds(file for file in found.labels if file.suffix.lower() == ".txt")
    labelled, unpaired = collections.defaultdict(list), []
    for file in found.labels:
        images, kind = layout.images_labelled_by(file), kinds.get(file.parent)
        with findings.collecting():
            if len(images) > 1:
                images = _named_inside(file, images)
            if images:
                annotation = _read(file, kind, lambda: size_of(images[0]), found.names, findings)  # noqa: B023
            elif not need_images and _holds_labels(file, kind):
                images = [found.root / (layout.split(file.parent) or "") / f"{file.stem}.png"]
                annotation = _read(file, kind, lambda: _no_size(file), found.names, findings)  # noqa: B023
            else:
                annotation = None
            if annotation is None:
                unpaired.append(file)
            else:
                labelled[images[0]].append(annotation)
    return merging.one_for_each_image(labelled, findings), unpaired


def read_collections(
    candidates: list[Path], layout: Layout, findings: Findings, *, need_images: bool
) -> tuple[list[str], dict[str, list[Entry]], list[Path]]:
    """The classes and splits of the COCO files among the candidates; and the files left over."""
    from bghr_jax.data.formats import coco

    classes: dict[str, None] = {}
    splits: dict[str, dict[Path, Annotation]] = collections.defaultdict(dict)
    others = []
    for file in candidates:
        with findings.collecting():
            wanted = file.suffix.lower() == ".json" and not (
                file.name.startswith(("captions_", "person_keypoints_")) and len(candidates) > 1
            )
            document = files.read_json(file) if wanted else None
            if not coco.is_coco(document):
                others.append(file)
                continue
            collection = coco.read(file, document, findings)
            classes |= dict.fromkeys(collection.classes)
            split = split_in(file.stem) or layout.split(file.parent) or "all"
            if splits[split] and _is_part_of(file.stem, splits[split]):
                split = file.stem
            missing = []
            for name, annotation in collection.images:
                images = layout.images_called(name, file.parent, split)
                if len(images) > 1:
                    findings.problem(file, f"{name!r} could be {either(images)}; use --images")
                elif not images and need_images:
                    missing.append(name)
                else:
                    _add(splits[split], images[0] if images else file.parent / name, annotation)
            if missing and len(missing) == len(collection.images):
                findings.problem(
                    file, f"found none of its images, such as {missing[0]!r}; use --images DIR"
                )
            else:
                findings.problems += [f"{file}: found no image {name!r}" for name in missing]
    merging.settle_rotation(a for entries in splits.values() for a in entries.values())
    return list(classes), {name: list(entries.items()) for name, entries in splits.items()}, others


def _is_part_of(stem: str, earlier: dict[Path, Annotation]) -> bool:
    """Whether the file is named as a part of an earlier one, as `test_inshore` is of `test`."""
    return stem.startswith(f"{next(iter(earlier.values())).file.stem}_")


def _add(split: dict[Path, Annotation], image: Path, annotation: Annotation) -> None:
    other = split.setdefault(image, annotation)
    if other.file != annotation.file:
        raise InputError(
            f"{annotation.file}: labels the same images as {other.file}; choose one with --labels"
        )
    if other is not annotation:
        raise InputError(f"{annotation.file}: lists the image {image.name!r} twice")


def _read(
    file: Path,
    kind: str | None,
    size: Callable[[], tuple[int, int]],
    names: list[str],
    findings: Findings,
) -> Annotation | None:
    """None for a file of another kind that shares an image's name, such as its metadata."""
    match file.suffix.lower():
        case ".xml":
            root = markup.parse(file)
            reader = {voc.ROOT: voc.read, hrsc.ROOT: hrsc.read}.get(root.tag)
            return reader(file, root, findings) if reader else None
        case ".json":
            from bghr_jax.data.formats import labelme

            document = files.read_json(file)
            return labelme.read(file, document, findings) if _has_shapes(document) else None
    text = files.read_text(file)
    if kind == "yolo" or (kind is None and _in_folder(file, "labels")):
        return yolo.read(file, text, size() if text.strip() else (1, 1), names, findings)
    if kind is None and _in_folder(file, "meta"):  # DOTA's notes on each image
        return None
    return dota.read(file, text, findings)


def _holds_labels(file: Path, kind: str | None) -> bool:
    return file.suffix.lower() != ".txt" or kind is not None


def _has_shapes(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def _in_folder(file: Path, name: str) -> bool:
    return name in (folder.lower() for folder in file.parts[-3:-1])


def _no_size(file: Path) -> tuple[int, int]:
    raise InputError(f"{file}: YOLO labels are fractions of their image, which was not found")


def _named_inside(file: Path, images: list[Path]) -> list[Path]:
    """Of several images with one stem, the one that the label file names."""
    name = None
    if file.suffix.lower() == ".xml":
        name = markup.parse(file).findtext("filename")
    elif file.suffix.lower() == ".json" and _has_shapes(document := files.read_json(file)):
        name = document.get("imagePath")
    named = [image for image in images if str(name).strip().endswith(image.name)]
    if len(named) != 1:
        raise InputError(f"{file}: could label {either(images)}; give each image its own stem")
    return named


def _text_kinds(text_files: Iterable[Path]) -> dict[Path, str]:
    """Whether each folder holds DOTA or YOLO rows, by a vote of its first rows."""
    votes: dict[Path, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for file in text_files:
        tally = votes[file.parent]
        if tally.total() < _VOTES:
            try:
                first = itertools.islice(rows.split_rows(files.read_text(file)), _ROWS_SNIFFED)
            except InputError:
                continue  # reported when the file is read
            tally.update(filter(None, (_row_kind(file, fields) for _, fields in first)))
    return {folder: tally.most_common(1)[0][0] for folder, tally in votes.items() if tally}


def _row_kind(file: Path, fields: list[str]) -> str | None:
    values = list(map(float, itertools.takewhile(rows.is_number, fields)))
    if len(values) < 5:
        return None
    if len(values) < len(fields):
        return "dota" if len(values) >= 8 else None
    if len(values) in (9, 10) and not yolo.is_normalised(values[1:9]):  # classes named by number
        return "yolo" if len(values) == 9 and _in_folder(file, "labels") else "dota"
    return "dota" if _in_folder(file, "labeltxt") and len(values) >= 8 else "yolo"
