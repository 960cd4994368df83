"""Where a data set's files lie: which image a label belongs to, and which split an image is in."""

import collections
import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from bghr_jax.data import files
from bghr_jax.data.findings import Findings, abridge

SPLITS = ("train", "val", "test", "trainval")
_SPLIT_WORD = re.compile(r"(?<![a-z])(trainval|train|val|test)(?:ing|id|idation)?(?![a-z])")
_SPLIT_FOLDER = re.compile(rf"{_SPLIT_WORD.pattern}[_\d]*")
_ROLE_WORD = re.compile(
    r"(jpe?g|png|all)?im(age|g)s?|label(s|txt|xml)?|ann(s|o|os|files|otations?)?|(xml|json|txt)s?"
)


def split_in(name: str) -> str | None:
    """The split that a file or folder is named after: `valid`, `train2017`, `instances_val`."""
    found = set(_SPLIT_WORD.findall(name.lower()))
    return found.pop() if len(found) == 1 else "trainval" if found == {"train", "val"} else None


def split_name(name: str) -> str:
    """The usual spelling of a split's name; other names, such as `test_inshore`, as they are."""
    match = _SPLIT_WORD.fullmatch(name.lower())
    return match[1] if match else name


class Layout:
    """An index of the images under some roots."""

    def __init__(self, roots: Sequence[Path], images: Iterable[Path]) -> None:
        self._roots = roots
        self._parts = functools.cache(self._parts_below_root)
        self._place = functools.cache(self._place_of)
        self.split = functools.cache(self._split_of)
        self.images = list(dict.fromkeys(images))
        self._by_stem: dict[str, list[Path]] = collections.defaultdict(list)
        self._by_place: dict[tuple[str, ...], dict[str, list[Path]]] = {}
        self._by_path = {str(image): image for image in self.images}
        for image in self.images:
            stem, here = _fold(image.stem), self._by_place.setdefault(self._place(image.parent), {})
            self._by_stem[stem].append(image)
            here.setdefault(stem, []).append(image)

    def images_labelled_by(self, label: Path) -> list[Path]:
        """The images that a label file could belong to, by its folder and then by its stem."""
        folder = label.parent
        here = self._by_place.get(self._place(folder))
        images = _named(label.stem, self._by_stem if here is None else here)
        if here is None:
            split = self.split(folder)
            images = [image for image in images if _may_share(split, self.split(image.parent))]
        return self._nearest(images, folder, self.split(folder))

    def images_called(self, name: str, beside: Path, split: str | None) -> list[Path]:
        """The images that a stem or path could mean, when written in a file in `beside`."""
        name = name.replace("\\", "/")
        for base in (beside, beside / "images", *self._roots):
            if exact := self._by_path.get(os.path.normpath(os.path.join(base, name))):  # noqa: PTH118
                return [exact]
        *folders, last = name.split("/")
        images = _named(last, self._by_stem)
        # Not an image of the same name in another split.
        stated = next(filter(None, map(split_in, reversed(folders))), None) or self.split(beside)
        images = [image for image in images if _may_share(stated, self.split(image.parent))]
        if len(images) > 1:
            images = _prefer(images, [_common_tail(i.parent.parts, folders) for i in images])
        return self._nearest(images, beside, split)

    def images_under(self, path: Path) -> list[Path]:
        """The images in a folder, or else the image at that path."""
        if image := self._by_path.get(str(path)):
            return [image]
        prefix = f"{path}{os.sep}"
        return [image for name, image in self._by_path.items() if name.startswith(prefix)]

    def names_split(self, folder: Path) -> bool:
        """Whether a folder's name is just a split's, unlike `train_station` or `test site`."""
        return any(_SPLIT_FOLDER.fullmatch(part) for part in self._parts(folder))

    def holds_images(self, folder: Path) -> bool:
        """Whether the folder is named for images, unlike one of masks or previews."""
        return any(_ROLE_WORD.fullmatch(part) for part in self._parts(folder))

    def _nearest(self, images: list[Path], folder: Path, split: str | None) -> list[Path]:
        if len(images) < 2:
            return images
        ours = set(folder.parts)
        images = _prefer(images, [self.split(image.parent) == split for image in images])
        images = _prefer(images, [len(ours.intersection(i.parent.parts)) for i in images])
        images = _prefer(images, [self.holds_images(image.parent) for image in images])
        return _prefer(images, [-len(image.parts) for image in images])

    def _parts_below_root(self, folder: Path) -> tuple[str, ...]:
        root = next((root for root in self._roots if folder.is_relative_to(root)), folder.parent)
        return tuple(part.lower() for part in folder.relative_to(root).parts)

    def _place_of(self, folder: Path) -> tuple[str, ...]:
        """What `train/images` and `labels/train` have in common: all but the words for roles."""
        return tuple(split_name(p) for p in self._parts(folder) if not _ROLE_WORD.fullmatch(p))

    def _split_of(self, folder: Path) -> str | None:
        parts = self._parts(folder)
        exact = (split_name(part) for part in parts if _SPLIT_WORD.fullmatch(part))
        return next(exact, None) or next(filter(None, map(split_in, parts)), None)


def read_list(file: Path) -> list[tuple[int, str]]:
    """The line number and text of each entry in a list of images."""
    lines = enumerate(files.read_text(file).splitlines(), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def listed_images(
    file: Path, split: str, layout: Layout, findings: Findings, *, need_images: bool
) -> list[Path]:
    listed = []
    for line, name in read_list(file):
        images = layout.images_called(name, file.parent, split)
        if len(images) == 1:
            listed += images
        elif images:
            findings.problem(f"{file}:{line}", f"{name!r} could be {either(images)}")
        elif need_images:
            findings.problem(f"{file}:{line}", f"found no image {name[:200]!r}")
    return listed


def either(paths: Iterable[Path]) -> str:
    return abridge([str(path) for path in paths], 4, " or ")


def _fold(stem: str) -> str:
    """macOS decomposes accents in file names, and Windows ignores case."""
    return stem.lower() if stem.isascii() else unicodedata.normalize("NFC", stem).casefold()


def _named(name: str, by_stem: Mapping[str, list[Path]]) -> list[Path]:
    """The images with that stem, or else with that file name; exact spellings first."""
    images = by_stem.get(_fold(name))
    if not images:
        stem, _, suffix = name.rpartition(".")
        alike = by_stem.get(_fold(stem), ())
        images = [image for image in alike if image.suffix.lower() == f".{suffix.lower()}"]
    if len(images) < 2:
        return images
    return _prefer(images, [name in (image.name, image.stem) for image in images])


def _prefer(images: list[Path], merits: Sequence[int]) -> list[Path]:
    best = max(merits, default=0)
    return [image for image, merit in zip(images, merits, strict=True) if merit == best]


def _common_tail(a: Sequence[str], b: Sequence[str]) -> int:
    pairs = list(zip(reversed(a), reversed(b), strict=False))
    return next((index for index, (x, y) in enumerate(pairs) if x != y), len(pairs))


def _may_share(a: str | None, b: str | None) -> bool:
    return a is None or b in (None, a) or {a, b} in ({"train", "trainval"}, {"val", "trainval"})
