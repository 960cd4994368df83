"""Which labelled image each name in a folder of results stands for."""

import collections
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from bghr_jax.data import layout
from bghr_jax.data.formats import task1
from bghr_jax.data.ledger import Origin, digest
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError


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
