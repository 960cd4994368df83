"""Sorts images into splits: by data.yaml, by lists of images, or by the names of their folders."""

import collections
from collections.abc import Mapping
from pathlib import Path

from bghr_jax.data import files
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.layout import Layout, listed_images
from bghr_jax.data.reading.inventory import Survey

UNLISTED = "unlisted"


def declared_splits(
    found: Survey, layout: Layout, findings: Findings, *, need_images: bool
) -> dict[str, list[Path]]:
    """The splits that a data.yaml or lists of images name."""
    splits = {}
    for split, entries in found.lists.items():
        listed: list[Path] = []
        for entry in entries:
            if entry.is_dir() or files.is_image(entry):
                listed += layout.images_under(entry)
            else:
                with findings.collecting():
                    listed += listed_images(entry, split, layout, findings, need_images=need_images)
        if listed:
            splits[split] = list(dict.fromkeys(listed))
        elif need_images:
            findings.warn("splits with no images", split)
    return splits


def assign_splits(
    found: Survey, labelled: Mapping[Path, Annotation], findings: Findings, *, need_images: bool
) -> dict[str, list[Path]]:
    layout = Layout(found.roots, [*found.images, *labelled])
    splits = declared_splits(found, layout, findings, need_images=need_images)
    if not splits:
        splits = _by_folder(found, layout, labelled, findings)
    else:
        taken = {image for images in splits.values() for image in images}
        for image in (image for image in layout.images if image not in taken):
            if image in labelled and not found.splits_declared:
                splits.setdefault(UNLISTED, []).append(image)
            elif layout.holds_images(image.parent) or layout.split(image.parent):  # not previews
                findings.warn("images in no split, left out", image)
    for image in splits.get(UNLISTED, ()):
        findings.warn(f"images in no split, put in one called `{UNLISTED}`", image)
    return splits


def _by_folder(
    found: Survey,
    layout: Layout,
    labelled: Mapping[Path, Annotation],
    findings: Findings,
) -> dict[str, list[Path]]:
    """An image with no label file is background, unless it lies apart, as masks and previews do."""
    folders = {image.parent for image in labelled}
    labelled_splits = {layout.split(folder) for folder in folders}

    def belongs(folder: Path) -> bool:
        split = layout.split(folder)
        if split not in labelled_splits:  # such as a test split whose labels are not public
            return split is not None and not found.labels_chosen
        return not folders.isdisjoint([folder, *folder.parents]) or layout.holds_images(folder)

    kept = set(filter(belongs, {image.parent for image in layout.images}))
    splits = collections.defaultdict(list)
    for image in layout.images:
        if image in labelled or (image.parent in kept and not found.one_label_file):
            splits[layout.split(image.parent) or UNLISTED].append(image)
        elif not found.labels_chosen:
            findings.warn("images outside the labelled folders, left out", image)
    if UNLISTED in splits and not any(map(layout.names_split, kept | folders)):
        return {"all": [image for images in splits.values() for image in images]}
    if UNLISTED in splits and not splits.keys() & {"train", "trainval"}:
        splits["train"] = splits.pop(UNLISTED)  # all that was not set aside
    return dict(splits)
