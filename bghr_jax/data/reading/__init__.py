"""Reads a data set in any supported format and layout, and checks it."""

import collections
import contextlib
import dataclasses
import functools
import gc
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bghr_jax.data import files, limits
from bghr_jax.data.findings import SEVERAL_PAGES, Findings, abridge
from bghr_jax.data.formats import dota, shapes
from bghr_jax.data.formats.shapes import Annotation
from bghr_jax.data.layout import SPLITS, Layout, split_name
from bghr_jax.data.reading import authorship, checks, fitting, merging, pairing
from bghr_jax.data.reading.inventory import EXPECTED, Survey, survey
from bghr_jax.data.reading.pairing import Entry
from bghr_jax.data.reading.splits import assign_splits
from bghr_jax.data.records import Dataset, Sample, Source
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.data.images.decoding import Header

_EMBEDDED = "LabelMe files whose image is only embedded, as `imageData`"
_SAVE_EMBEDDED = "save each image beside its file, under the same stem"


@contextlib.contextmanager
def _collector_paused() -> Generator[None]:
    """Reading makes millions of lasting objects, which it is slow to search for garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_dataset(
    path: Path | str,
    *,
    labels: Path | str | None = None,
    images: Path | str | None = None,
    need_images: bool = True,
    for_scoring: bool = False,
) -> Dataset:
    """Reads a folder, a `data.yaml`, a label file or `tfds:NAME`. One error lists every problem.

    Without `need_images`, labels count whether or not their images are there, and a size that
    they do not declare is (0, 0). Where horizontal and rotated labels lie in separate files, the
    objects are the horizontal ones, each with its rotated shape; `for_scoring`, the rotated ones.
    """
    if str(path).startswith("tfds:"):
        dataset = read_dataset(_unpack_tfds(str(path)[5:]))  # with its boxes turned upright
        warnings = tuple(w for w in dataset.warnings if not w.startswith(fitting.UNCONFIRMED))
        return dataclasses.replace(dataset, format="tfds", warnings=warnings)
    findings = Findings()
    header = functools.cache(functools.partial(_read_header, verify=need_images))
    found = survey(
        Path(path), Path(labels) if labels else None, Path(images) if images else None, findings
    )
    declared, splits = _read_labels(found, header, findings, need_images, for_scoring)
    annotations = [a for entries in splits.values() for _, a in entries if a is not None]
    format = _format_of(annotations)
    classes = _number_classes(annotations, declared, format)

    # Without `need_images`, an image serves only to turn the labels that need it.
    sizes = _fit_images(splits, header, findings if need_images else Findings(), need_images)
    authorship.restore_marked({id(a): a for a in annotations}.values(), findings)
    for entries in splits.values():
        authorship.mark_unturned([annotation for _, annotation in entries if annotation])
    samples, labelled = {}, {}
    for split in sorted(splits, key=lambda name: ((*SPLITS, name).index(name), name)):
        samples[split] = _samples(splits[split], sizes if need_images else {})
        for sample, (image, annotation) in zip(samples[split], splits[split], strict=True):
            if annotation is not None:
                labelled[image] = sample, annotation
            elif split != "test":
                findings.warn("images with no label file, taken as background", image)
        if split != "test" and not any(len(sample.objects) for sample in samples[split]):
            findings.warn("splits with no objects", split)
    findings.raise_problems()
    checks.check_classes(classes, findings)
    checks.check_boxes(list(labelled.values()), findings)
    if need_images:
        checks.check_duplicate_images(samples, findings)
    tree = found.tree(classes, format)
    return Dataset(format, classes, samples, findings.warnings, tuple(found.searched), tree)


def select_split(
    dataset: Dataset, name: str | None, default: tuple[str, ...]
) -> tuple[str, list[Sample]]:
    """The split of that name, which may join several (`train+val`), or else the first default.

    A data set's only split serves for any default.
    """
    for wanted in [name] if name else default:
        if parts := _parts_of(wanted, dataset):
            return wanted, distinct_samples(dataset.splits[part] for part in parts)
    if not name and len(dataset.splits) == 1:
        return next(iter(dataset.splits.items()))
    if not name and "train" in default and "trainval" in dataset.splits:
        return "trainval", dataset.splits["trainval"]
    wanted = " or ".join(map(repr, [name] if name else default))
    raise InputError(f"the data has no split {wanted}; it has {', '.join(dataset.splits)}")


def distinct_samples(splits: Iterable[Sequence[Sample]]) -> list[Sample]:
    """The samples of several splits, each image once, and renamed if their names clash."""
    by_image: dict[Path, Sample] = {}
    for samples in splits:
        for sample in samples:
            by_image.setdefault(sample.image, sample)
    samples = list(by_image.values())
    if len({sample.name.casefold() for sample in samples}) == len(samples):
        return samples
    names = files.unique_names(list(by_image))
    return [dataclasses.replace(s, name=name) for s, name in zip(samples, names, strict=True)]


def with_classes(dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """Renumbers the labels by name. Objects of other classes are left out, with a warning.

    `DontCare` regions stay even if it is not among `classes`; their label is then `len(classes)`.
    """
    indices = shapes.class_numbers(dataset.classes, classes)
    if len(indices) and indices.max() < 0:
        raise InputError(
            f"the data's classes ({abridge(list(dataset.classes))}) "
            f"are none of those wanted ({abridge(list(classes))})"
        )
    absent = [len(classes) if shapes.is_dont_care(name) else -1 for name in dataset.classes]
    table, dropped = np.where(indices < 0, absent, indices).astype(np.int32), set()

    def renumber(sample: Sample) -> Sample:
        labels = table[sample.objects.labels]
        dropped.update(sample.objects.labels[labels < 0].tolist())
        objects = dataclasses.replace(sample.objects, labels=labels)[labels >= 0]
        return dataclasses.replace(sample, objects=objects)

    splits = {name: list(map(renumber, samples)) for name, samples in dataset.splits.items()}
    findings = Findings()
    for label in sorted(dropped):
        findings.warn("other classes, whose objects are left out", dataset.classes[label])
    return Dataset(dataset.format, tuple(classes), splits, dataset.warnings + findings.warnings)


def _parts_of(name: str, dataset: Dataset) -> list[str] | None:
    parts = [p if p in dataset.splits else split_name(p) for p in map(str.strip, name.split("+"))]
    joined = "+".join(parts)
    for spelling in (
        joined,
        joined.replace("train+val", "trainval"),
        joined.replace("trainval", "train+val"),
    ):
        if set(spelling.split("+")) <= dataset.splits.keys():
            return spelling.split("+")
    return list(dataset.splits) if name == "all" else None


def _unpack_tfds(name: str) -> Path:
    try:
        from bghr_jax.data.formats import tfds

        return tfds.unpack(name)
    except ModuleNotFoundError as error:
        raise InputError(f"tfds:{name}: needs {error.name}; on Windows, use WSL") from error


def _read_header(image: Path, *, verify: bool) -> "Header":
    from bghr_jax.data.images import decoding

    return decoding.read_header(image, verify=verify)


def _read_labels(
    found: Survey,
    header: Callable[[Path], "Header"],
    findings: Findings,
    need_images: bool,
    for_scoring: bool,
) -> tuple[list[str], dict[str, list[Entry]]]:
    """The class names that the files declare, and each split's images with their labels."""
    layout = Layout(found.roots, found.images)
    declared = [name for names in found.class_lists.values() for name in names]

    def size_of(image: Path) -> tuple[int, int]:
        return header(image).size

    rivals, unpaired = pairing.read_per_image(
        found, layout, size_of, findings, need_images=need_images
    )
    labelled = merging.one_for_each_image(rivals, findings, for_scoring=for_scoring)
    splits: dict[str, list[Entry]] = {}
    if not any(len(annotation.objects) for annotation in labelled.values()):
        categories, splits, unpaired = pairing.read_collections(
            unpaired, layout, size_of, findings, need_images=need_images
        )
        if splits:
            declared, labelled = categories, {}
    if splits and found.splits_declared:
        labelled = {image: a for entries in splits.values() for image, a in entries if a}
    if labelled or not splits:
        assigned = assign_splits(found, labelled, findings, need_images=need_images)
        splits = {name: [(i, labelled.get(i)) for i in paths] for name, paths in assigned.items()}
        if not labelled and set(splits) != {"test"}:
            splits = {}
    if not any(splits.values()):
        findings.raise_problems()
        raise InputError(_nothing_found(found, unpaired))
    found.side_files += unpaired
    for file in unpaired:
        if pairing.embeds_image(file):
            findings.warn(f"{_EMBEDDED}, left out; {_SAVE_EMBEDDED}", file)
        else:
            findings.warn("stray label files, which match no image", file)
    for file in found.strays:
        findings.warn("stray files", file)
    return declared, {name: entries for name, entries in splits.items() if entries}


def _nothing_found(found: Survey, unpaired: list[Path]) -> str:
    if unpaired and pairing.embeds_image(unpaired[0]):
        return f"{unpaired[0]}: cannot use {_EMBEDDED}; {_SAVE_EMBEDDED}"
    stems = {file.stem for file in unpaired}
    if other := next((file for file in found.strays if file.stem in stems), None):
        return f"{other}: images must be {files.IMAGE_FORMATS}; convert the {other.suffix} files"
    if unpaired and not found.images:
        return f"{unpaired[0]}: found no images for the labels; give their folder with --images"
    if unpaired:
        return (
            f"{unpaired[0]}: not labels of any image, such as {found.images[0]}. A label file has "
            f"its image's stem. {EXPECTED}."
        )
    return f"{found.root}: found no labels. {EXPECTED}. If they are elsewhere, use --labels."


def _format_of(annotations: Sequence[Annotation]) -> str:
    """The commonest, unless some files are in a dialect of it: `ssdd` files can be plain `voc`."""
    counts = collections.Counter(annotation.format for annotation in annotations)
    return max(
        counts, key=lambda f: (f.split("+")[-1] not in ("voc", "yolo"), counts[f]), default="images"
    )


def _number_classes(
    annotations: Sequence[Annotation], declared: Sequence[str], format: str
) -> tuple[str, ...]:
    """Fills in the labels. Declared classes keep their order, and the others follow by name."""
    seen = {name for annotation in annotations for name in annotation.names}
    # DIOR's own files capitalise a few names, which its papers and tools do not.
    spelt = {name: name.lower() if "dior-r" in format else name for name in seen}
    spelt |= {dota.class_token(name): name for name in declared} | {name: name for name in declared}
    if format.startswith("yolo") and not declared and all(map(str.isdecimal, seen)):
        declared = [str(index) for index in range(max(map(int, seen), default=-1) + 1)]
    others = sorted({spelt[n] for n in seen}, key=lambda n: (len(n) * n.isdecimal(), n))
    index = {name: i for i, name in enumerate(dict.fromkeys([*declared, *others]))}
    if len(index) > limits.CLASSES:
        raise InputError(f"{annotations[0].file.parent}: over {limits.CLASSES:,} classes")
    for annotation in annotations:
        annotation.objects.labels[:] = [index[spelt[name]] for name in annotation.names]
    return tuple(index)


def _fit_images(
    splits: dict[str, list[Entry]],
    header: Callable[[Path], "Header"],
    findings: Findings,
    need_images: bool,
) -> dict[Path, tuple[int, int]]:
    """Checks the images, and the labels against them. Gives each image's size."""
    entries = {(image, id(a)): (image, a) for split in splits.values() for image, a in split}
    headers, labelled = {}, []
    for image, annotation in entries.values():
        if need_images or (annotation and annotation.size and image.is_file()):
            with findings.collecting():
                headers[image] = header(image)
                labelled += [(image, annotation, headers[image])] if annotation else []
    fitting.fit_labels(labelled, findings)
    for image, found in headers.items():
        if found.pages > 1:
            findings.warn(SEVERAL_PAGES, f"{image} has {found.pages}")
    return {image: found.size for image, found in headers.items()}


def _samples(entries: Sequence[Entry], sizes: dict[Path, tuple[int, int]]) -> list[Sample]:
    samples, names = [], files.unique_names([image for image, _ in entries])
    for name, (image, annotation) in zip(names, entries, strict=True):
        a = annotation or shapes.annotation(image, "", [])
        source = Source(a.file, a.format, a.key, a.orientation, a.scored) if annotation else None
        size = sizes.get(image) or a.size or (0, 0)
        samples.append(Sample(name, image, size, a.objects, source))
    return samples
