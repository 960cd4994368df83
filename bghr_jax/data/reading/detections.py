"""Reads detections to score, and finds the labelled image that each name stands for.

They may be any detector's Task 1 files, or the other formats as `predict` writes them.
"""

import collections
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from bghr_jax.data import files, layout
from bghr_jax.data.findings import Findings, abridge
from bghr_jax.data.formats import dota, rows, shapes, task1
from bghr_jax.data.output.detections import COCO, PER_IMAGE, Maker, read_maker
from bghr_jax.data.output.ledger import DETECTIONS, Entry, Ledger, Origin, digest
from bghr_jax.data.records import Dataset, Objects, Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import uncross

Table = Float[np.ndarray, "n 10"]  # class, score and corners
Warn = Callable[[str], object]

_SCORED = ("task1", "coco", "dota", "yolo-obb")


def maker_of(folder: Path) -> Maker | None:
    """The detector behind the results, if `predict` wrote them."""
    ledger = Ledger(folder, DETECTIONS)
    format = next(iter(_formats(folder, ledger)), "task1")
    return read_maker(folder, format) if _entries(ledger, format) else None


def read_results(
    folder: Path, dataset: Dataset, samples: Sequence[Sample], warn: Warn = lambda message: None
) -> list[Objects]:
    """The detections for each of some samples of the data set, best first."""
    ledger = Ledger(folder, DETECTIONS)
    format, *unused = _formats(folder, ledger) or ["task1"]
    if unused:
        warn(f"{folder} holds results in several formats; those in {format} are scored")
    entries = _entries(ledger, format)
    if len({entry.recipe for entry in entries}) > 1:
        warn(f"{folder} mixes the results of several runs or settings")
    origins = {name: origin for entry in entries for name, origin in entry.images.items()}
    if entries and not origins:
        raise InputError(f"{folder}: `bghr predict` did not finish here; repeat its command")
    if format == "task1":
        origins = {task1.image_token(name): origin for name, origin in origins.items()}
        known = {*origins, *(sample.name for sample in samples)}
        tables = task1.read(folder, dataset.classes, known)
    else:
        tables = _read_own(folder, format, list(origins), dataset.classes)
    names = _pair(folder, dataset, samples, tables, origins, warn)

    def objects(sample: Sample) -> Objects:
        table = tables.get(names.get(sample.image, ""), np.zeros((0, 10)))
        table = table[np.argsort(-table[:, 1], kind="stable")]
        quads = table[:, 2:].reshape(-1, 4, 2)
        if format == "yolo-obb" and len(quads):
            quads = quads * _size(sample, origins[names[sample.image]])
        return Objects.detected(uncross(quads), table[:, 1], table[:, 0].astype(int))

    return list(map(objects, samples))


def _formats(folder: Path, ledger: Ledger) -> list[str]:
    others = [format for format in _SCORED[1:] if _entries(ledger, format)]
    return ["task1"] * any(folder.glob("[Tt]ask1_*")) + others


def _entries(ledger: Ledger, format: str) -> list[Entry]:
    """What `predict` noted of its results in a format, unless others have taken their place."""
    if format == "task1":
        texts = [ledger.current(name) for name in ledger.names() if name.startswith("Task1_")]
        entries = [*texts, ledger.latest(task1.ARCHIVE)] if any(texts) else []
    else:
        start = PER_IMAGE.get(format, COCO).partition("{}")[0]
        entries = [ledger.latest(name) for name in ledger.present() if name.startswith(start)]
    return [entry for entry in entries if entry and entry.recipe]


def _pair(
    folder: Path,
    dataset: Dataset,
    samples: Sequence[Sample],
    tables: Mapping[str, Table],
    origins: Mapping[str, Origin],
    warn: Warn,
) -> dict[Path, str]:
    """Each sample's name in the results. What `predict` noted of an image outranks any name."""
    names = by_origin(samples, origins)
    left = [sample for sample in samples if sample.image not in names]
    if unseen := [str(s.image) for s in left if origins and s.image.is_file()]:
        raise InputError(
            f"{folder}: has no results for {len(unseen):,} of the labelled images, which would "
            f"count as misses: {abridge(unseen, 3)}. Give them to `bghr predict` too, or let it end"
        )
    taken = {sample.name for split in dataset.splits.values() for sample in split}
    names |= by_name(left, {*tables, *origins}.difference(names.values()), taken)
    others = sorted({*tables}.difference(names.values()))
    if others and not names:
        raise InputError(
            f"{folder}: the results are for images such as {others[0]!r}, "
            f"but the labels are for {abridge([sample.name for sample in samples], 3)}"
        )
    if others:
        warn(f"results for images with no labels ({len(others)}): {abridge(others, 3)}")
    return names


def _read_own(
    folder: Path, format: str, names: Sequence[str], classes: Sequence[str]
) -> dict[str, Table]:
    """The tables of a format that `predict` wrote for images of these names, in this order."""
    known = maker.classes if (maker := read_maker(folder, format)) else list(classes)
    numbers, findings = shapes.class_numbers(known, classes), Findings()
    tokens = list(map(dota.class_token, known))
    found: dict[str, list[list[float]]] = {name: [] for name in names}

    def parse(fields: list[str], line: int) -> list[float]:
        if len(fields) != 10:
            raise ValueError(f"expected 8 coordinates, a class and a score: {len(fields)} fields")
        word, score = fields.pop(8 if format == "dota" else 0), fields.pop()
        choices = tokens if format == "dota" else list(map(str, range(len(known))))
        if word not in choices:
            raise ValueError(f"the run has no class {shapes.quote(word)}")
        return [numbers[choices.index(word)], *shapes.numbers([score, *fields])]

    if format == "coco":
        try:
            for one in files.read_json(folder / COCO)["annotations"]:
                values = shapes.numbers([one["score"], *np.reshape(one["segmentation"], 8)])
                found[names[one["image_id"] - 1]].append([numbers[one["category_id"] - 1], *values])
        except (LookupError, TypeError, ValueError) as error:
            findings.problem(folder / COCO, f"is no longer as `predict` writes it: {error!r}")
    else:
        for name in names:
            file = folder / PER_IMAGE[format].format(name)
            found[name] = rows.parse_rows(file, files.read_text(file), parse, findings)
    findings.raise_problems()
    tables = {name: np.reshape(values, (-1, 10)) for name, values in found.items()}
    return {name: table[table[:, 0] >= 0] for name, table in tables.items()}


def _size(sample: Sample, origin: Origin) -> tuple[int, int]:
    from bghr_jax.data.images.decoding import read_header

    if all(sample.size):
        return sample.size
    return read_header(sample.image if sample.image.is_file() else Path(origin.path))[0]


def by_origin(samples: Sequence[Sample], origins: Mapping[str, Origin]) -> dict[Path, str]:
    """The name under which `predict` saw each image, here or as a copy elsewhere."""
    names = {mark: name for name, origin in origins.items() for mark in origin}
    images = [sample.image for sample in samples if origins and sample.image.is_file()]
    found = {i: names.get(str(i.resolve())) or names.get(digest(i)) for i in images}
    return {image: name for image, name in found.items() if name}


def by_name(
    samples: Sequence[Sample], names: Collection[str], taken: Collection[str]
) -> dict[Path, str]:
    """Each image's name among `names`: its stem, behind as many of its folders as any has.

    A name that is `taken` is another image's own.
    """
    endings = collections.defaultdict(list)
    for name in names:
        words = _plain(name).split("_")
        for cut in range(len(words)):
            endings["_".join(words[cut:])].append((name, "".join(f"{w}_" for w in words[:cut])))
    matched: dict[Path, str] = {}
    for sample in samples:
        image, own = sample.image, (sample.name, task1.image_token(sample.name))
        stem = task1.image_token(image.stem)
        merits = {
            name: (len(folders) + len(ending) - len(stem), name in own)
            for ending in (image.stem, stem, f"{stem}_{image.suffix[1:]}")
            for name, folders in endings.get(_plain(ending), ())
            if _names_folders(folders, image) and (name not in taken or name in (*own, image.stem))
        }
        if exact := next((name for name in own if name in names), None):
            merits[exact] = len(exact) - len(stem), True
        if merits:
            matched[image] = max(merits, key=merits.__getitem__)
    owners: dict[str, Path] = {}
    for image, name in matched.items():
        if owners.setdefault(name, image) != image:
            raise InputError(f"the results for {name!r} could be for {owners[name]} or {image}")
    return matched


def _names_folders(prefix: str, image: Path) -> bool:
    """Whether the prefix is made of some of the image's folders, in order."""
    rests = {prefix}
    for folder in image.parent.parts if prefix else ():
        start = f"{_plain(task1.image_token(folder))}_"
        rests |= {rest.removeprefix(start) for rest in rests}
        # Labels without their images know their split, but not how its folder is spelt.
        heads = (rest.partition("_") for rest in list(rests))
        rests |= {tail for head, _, tail in heads if layout.split_name(head) == folder}
    return "" in rests


def _plain(name: str) -> str:
    """Without what another system or tool may have changed: accents' encoding, quotes, spacing."""
    return " ".join(unicodedata.normalize("NFC", name).strip('"').split())
