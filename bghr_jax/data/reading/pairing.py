"""Reads the label files that a survey found, and pairs them with their images."""

import collections
import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bghr_jax.data import files
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import dota, hrsc, markup, rows, shapes, voc, yolo
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.layout import Layout, either, split_in
from bghr_jax.data.reading import merging, splits
from bghr_jax.data.reading.inventory import Survey
from bghr_jax.errors import InputError

Entry = tuple[Path, Annotation | None]  # an image, and its labels if it has any

_OTHER_TASKS = ("captions_", "person_keypoints_", "detections.")  # JSON beside the labels
_ANNOTATIONS = re.compile("annot|instances|label|coco", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_VOTES, _ROWS_SNIFFED = 50, 5


def read_per_image(
    found: Survey,
    layout: Layout,
    size_of: Callable[[Path], tuple[int, int]],
    findings: Findings,
    *,
    need_images: bool,
) -> tuple[dict[Path, list[Annotation]], list[Path]]:
    """The labels of each image, from formats with a file for each; and the files left over."""
    kinds, dialects = _text_kinds(file for file in found.labels if file.suffix.lower() == ".txt")
    class_names = functools.cache(found.class_names)
    wanted = set()
    if found.splits_declared:
        declared = splits.declared_splits(found, layout, Findings(), need_images=False)
        wanted = {image for images in declared.values() for image in images}
    labelled, unpaired = collections.defaultdict(list), []
    for file in found.labels:
        images, folder = layout.images_labelled_by(file), file.parent
        if wanted and images and wanted.isdisjoint(images):
            continue
        with findings.collecting():
            annotation, kind, dialect = (
                None,
                kinds.get(folder),
                dialects.get(folder, yolo.Dialect()),
            )
            if images:
                image = images[0] if len(images) == 1 else _named_inside(file, images)
                size = functools.partial(size_of, image)
                annotation = _read(file, kind, dialect, size, class_names(folder), findings)
            elif not need_images and (kind or file.suffix.lower() != ".txt"):
                image = found.root / (layout.split(folder) or "") / f"{file.stem}.png"
                annotation = _read(file, kind, dialect, None, [], findings)
            if annotation is None:
                unpaired.append(file)
            else:
                labelled[image].append(annotation)
    return labelled, unpaired


def read_collections(
    candidates: list[Path],
    layout: Layout,
    size_of: Callable[[Path], tuple[int, int]],
    findings: Findings,
    *,
    need_images: bool,
) -> tuple[list[str], dict[str, list[Entry]], list[Path]]:
    """The classes and splits of the files for many images; and the candidates left over."""
    from bghr_jax.data.formats import coco, cvat, label_studio

    json_files = [file for file in candidates if file.suffix.lower() == ".json"]
    json_files = [f for f in json_files if not f.name.startswith(_OTHER_TASKS)] or json_files
    xml_files = list(filter(cvat.is_cvat, candidates))
    classes: dict[str, None] = {}
    found: dict[str, dict[Path, Annotation]] = {}
    headings: set[str] = set()
    unused, unread = dict.fromkeys(candidates), Findings()
    for file in json_files + xml_files:
        named_as_labels = split_in(file.stem) or _ANNOTATIONS.search(
            f"{file.parent.name}/{file.name}"
        )
        document: Any = None
        with (findings if named_as_labels else unread).collecting():
            document = None if file in xml_files else files.read_json(file)
        with findings.collecting():
            split = split_in(file.stem) or layout.split(file.parent) or splits.UNLISTED
            if found.get(split) and _is_part_of(file.stem, found[split]):
                split = file.stem
            called = functools.partial(_images_called, layout, file.parent, split)
            upright_size = functools.partial(_size_of_named, called, size_of)
            if file in xml_files:
                collection = cvat.read(file, findings)
            elif coco.is_coco(document):
                collection = coco.read(file, document, upright_size, findings)
            elif label_studio.is_label_studio(document):
                collection = label_studio.read(file, document, upright_size, findings)
            else:
                continue
            del unused[file]
            classes |= dict.fromkeys(collection.classes)
            headings |= collection.headings
            missing = []
            for name, annotation in collection.images:
                images, subset = called(name), collection.subsets.get(annotation.key, "")
                entries = found.setdefault(split_in(subset) or split, {})
                if len(images) > 1:
                    findings.problem(file, f"{name!r} could be {either(images)}; use --images")
                elif images or not need_images:
                    _add(entries, images[0] if images else file.parent / name, annotation)
                else:
                    missing.append(f"found no image {name[:200]!r}")
            if missing and len(missing) == len(collection.images):
                missing = [f"{missing[0]}, nor any other; give their folder with --images"]
            for cause in missing:
                findings.problem(file, cause)
    if not found:  # otherwise, broken JSON under another name is only a stray file
        findings.problems += unread.problems
    merging.settle_rotation(a for entries in found.values() for a in entries.values())
    if list(found) == [splits.UNLISTED]:
        found = {"all": found[splits.UNLISTED]}
    headings -= {name for entries in found.values() for a in entries.values() for name in a.names}
    real = [name for name in classes if name not in headings]  # Roboflow lists its project as one
    return real, {name: list(e.items()) for name, e in found.items()}, list(unused)


def embeds_image(file: Path) -> bool:
    """Whether it is a LabelMe file with its image inside."""
    from bghr_jax.data.formats import labelme

    with contextlib.suppress(InputError):
        return file.suffix.lower() == ".json" and labelme.embeds_image(files.read_json(file))
    return False


def _images_called(layout: Layout, beside: Path, split: str, name: str) -> list[Path]:
    """Label Studio puts eight digits before the name of each file that it is sent."""
    called = functools.partial(layout.images_called, beside=beside, split=split)
    return called(name) or called(_UPLOAD_PREFIX.sub("", name))


def _size_of_named(
    called: Callable[[str], list[Path]], size_of: Callable[[Path], tuple[int, int]], name: str
) -> tuple[int, int] | None:
    with contextlib.suppress(InputError):  # reported with the image's other checks
        return size_of(images[0]) if len(images := called(name)) == 1 else None
    return None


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
    dialect: yolo.Dialect,
    size: Callable[[], tuple[int, int]] | None,
    names: list[str],
    findings: Findings,
) -> Annotation | None:
    """None for a file of another kind that shares an image's name, such as its metadata."""
    suffix = file.suffix.lower()
    if suffix != ".txt" and _is_blank(file):
        return shapes.annotation(file, "voc" if suffix == ".xml" else "labelme", [])
    if suffix == ".xml":
        root = markup.parse(file)
        reader = {voc.ROOT: voc.read, hrsc.ROOT: hrsc.read}.get(root.tag)
        return reader(file, root, findings) if reader else None
    if suffix == ".json":
        from bghr_jax.data.formats import labelme

        document = files.read_json(file)
        return labelme.read(file, document, findings) if _has_shapes(document) else None
    text = files.read_text(file)
    if kind == "dota" or (kind is None and not _in_folder(file, "labels")):
        return dota.read(file, text, findings)
    if size is None:
        raise InputError(f"{file}: YOLO labels are fractions of their image, which was not found")
    return yolo.read(file, text, size(), names, dialect, findings)


def _is_blank(file: Path) -> bool:
    return file.is_file() and file.stat().st_size < 16 and not files.read_text(file).strip()


def _has_shapes(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def _in_folder(file: Path, name: str) -> bool:
    return name in (folder.lower() for folder in file.parts[-3:-1])


def _named_inside(file: Path, images: list[Path]) -> Path:
    """Of several images with one stem, the one that the label file names."""
    name = None
    if file.suffix.lower() == ".xml":
        name = markup.parse(file).findtext("filename")
    elif file.suffix.lower() == ".json" and _has_shapes(document := files.read_json(file)):
        name = document.get("imagePath")
    named = [image for image in images if str(name).strip().endswith(image.name)]
    if len(named) != 1:
        raise InputError(f"{file}: could label {either(images)}; give each image its own stem")
    return named[0]


def _text_kinds(text_files: Iterable[Path]) -> tuple[dict[Path, str], dict[Path, yolo.Dialect]]:
    """Whether each folder holds DOTA or YOLO rows, by a vote of its first rows; and which YOLO."""
    votes: dict[Path, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    samples = collections.defaultdict(list)
    for file in text_files:
        tally = votes[file.parent]
        if tally.total() < _VOTES:
            try:
                first = itertools.islice(rows.split_rows(files.read_text(file)), _ROWS_SNIFFED)
            except InputError:
                continue  # reported when the file is read
            for _, fields in first:
                values = list(map(float, itertools.takewhile(rows.is_number, fields)))
                if kind := _row_kind(file, values, named=len(values) < len(fields)):
                    tally[kind] += 1
                if kind == "yolo":
                    samples[file.parent].append(values[1:])
    kinds = {folder: tally.most_common(1)[0][0] for folder, tally in votes.items() if tally}
    return kinds, {folder: yolo.dialect_of(sample) for folder, sample in samples.items()}


def _row_kind(file: Path, values: list[float], *, named: bool) -> str | None:
    """From the numbers that a row starts with, and whether a word follows them."""
    if len(values) < 5:
        return None
    if named or _in_folder(file, "labeltxt"):
        return "dota" if len(values) >= 8 else None if named else "yolo"
    if len(values) not in (9, 10) or yolo.is_normalised(values[1:9]):
        return "yolo"
    # Corners in pixels, with a class's number before them (YOLO) or after them (DOTA).
    before, after = (value.is_integer() and value >= 0 for value in (values[0], values[8]))
    if before != after:
        return "yolo" if before else "dota"
    if _skew(values[1:9]) != _skew(values[:8]):
        return "yolo" if _skew(values[1:9]) < _skew(values[:8]) else "dota"
    return "yolo" if len(values) == 9 and _in_folder(file, "labels") else "dota"


def _skew(corners: list[float]) -> float:
    """How far four corners are from a parallelogram, in pixels."""
    return sum(abs(a - b + c - d) for a, b, c, d in (corners[::2], corners[1::2]))
