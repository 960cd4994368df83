"""Where each file of a data set goes in the output, and the `data.yaml` that says so."""

import collections
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from bghr_jax.data import files
from bghr_jax.data.formats import data_yaml
from bghr_jax.data.output.ledger import PICTURES
from bghr_jax.data.records import Dataset, Sample
from bghr_jax.errors import InputError

SAME, YAML = "same", "data.yaml"
ROWS = {"dota": "labelTxt/{}.txt", "yolo-obb": "labels/{}.txt"}
_ONE_HELD_OUT_IN = 10


class Places:
    """Paths relative to the output. In the same format they are as in the input."""

    def __init__(self, dataset: Dataset, format: str) -> None:
        self.images: dict[Path, str] = {}
        self._labels: dict[Path, str] = {}  # by image; or by label file, in the same format
        self.copies: dict[str, Path] = {}  # of side files
        self._splits = {name: [s.image for s in split] for name, split in dataset.splits.items()}
        self._names: Sequence[str] | None = dataset.classes  # if a data.yaml is to be made
        self._other_keys = ""
        if format == SAME:
            self._mirror(dataset)
        else:
            self._by_split(dataset, format)

    def all(self) -> list[str]:
        names = [*self.images.values(), *self._labels.values(), *self.copies, *self.descriptions]
        return list(dict.fromkeys(names))

    def label_file(self, sample: Sample) -> str | None:
        own = self._labels.get(sample.source.file) if sample.source else None
        return own or self._labels.get(sample.image)

    def held_out(self) -> list[Path] | None:
        """The images that stand in for a `val` split, if the set has nothing to validate on."""
        val = _train_and_val(self._splits).get("val", [])
        own = self._splits.get("val"), self._splits.get("test")
        return None if self._names is None or (val and val in own) else val

    @functools.cached_property
    def descriptions(self) -> dict[str, str]:
        """The texts of `data.yaml` and of the lists that it names, by their files' names."""
        if self._names is None:
            return {}
        paths, texts = {image: PurePosixPath(name) for image, name in self.images.items()}, {}
        sizes = collections.Counter(folder for path in paths.values() for folder in path.parents)

        def entry(split: str, images: Sequence[Path]) -> str | list[str]:
            """The folders that the images fill; or, if they fill one in part, a list of them."""
            counts = collections.Counter(f for image in images for f in paths[image].parents)
            holders = dict.fromkeys(paths[image].parent for image in images)
            if all(counts[folder] == sizes[folder] for folder in holders):
                folders = [str(f) for f in holders if holders.keys().isdisjoint(f.parents)]
                return folders[0] if len(folders) == 1 else folders
            name = f"{files.safe_name(split)}.txt"
            texts[name] = "".join(f"./{paths[image]}\n" for image in images)
            return name

        own = {split: entry(split, images) for split, images in self._splits.items()}
        usual = {name: entry(name, images) for name, images in _train_and_val(self._splits).items()}
        return texts | {YAML: data_yaml.to_text(self._names, own, usual) + self._other_keys}

    def _by_split(self, dataset: Dataset, format: str) -> None:
        """Each image goes in `images` of the first split that has it, with its labels beside."""
        for split, samples in dataset.splits.items():
            folder = "" if list(dataset.splits) == ["all"] else f"{files.safe_name(split)}/"
            new = [sample for sample in samples if sample.image not in self.images]
            suffixes = [sample.image.suffix.lower() for sample in new]
            if format == "dota" and new:  # mmrotate takes one suffix, and decodes by content
                suffixes = [collections.Counter(suffixes).most_common(1)[0][0]] * len(new)
            for sample, suffix in zip(new, suffixes, strict=True):
                self.images[sample.image] = f"{folder}images/{sample.name}{suffix}"
                labels = ROWS.get(format, "annotations.json").format(sample.name)
                self._labels[sample.image] = folder + labels

    def _mirror(self, dataset: Dataset) -> None:
        tree, samples = dataset.tree, [s for split in dataset.splits.values() for s in split]
        name = functools.partial(_mirrored, tree.roots)
        self.images = {sample.image: name(sample.image) for sample in samples}
        self._labels = {s.source.file: name(s.source.file) for s in samples if s.source}
        owners: dict[str, Path] = {}
        for path, taken in (self.images | self._labels).items():
            if owners.setdefault(taken, path) != path:
                raise InputError(
                    f"{path} and {owners[taken]} would both be copied to {taken}; "
                    "choose another --format"
                )
        sides, self._names = [path for path in tree.side_files if path.is_file()], tree.names
        unmoved = all(tree.roots[0] / taken == path for taken, path in owners.items())
        if tree.yaml and tree.portable and unmoved:
            sides, self._names = [*sides, tree.yaml], None
        elif tree.yaml:
            self._other_keys = data_yaml.other_keys(tree.yaml)
        taken = {*owners, *self.descriptions}
        self.copies = {name(path): path for path in sides if name(path) not in taken}


def _mirrored(roots: Sequence[Path], path: Path) -> str:
    """A folder that lies outside the first is put inside it, under its own name."""
    root = next((root for root in roots if path.is_relative_to(root)), None)
    name = path.relative_to(root or path.parent).as_posix()
    if root and root != roots[0] and name.count("/") < 2:
        name = f"{root.name}/{name}"
    return f"images/{name}" if name.startswith(PICTURES) else name  # that folder is ours


def _train_and_val(splits: Mapping[str, list[Path]]) -> dict[str, list[Path]]:
    """Ultralytics insists on both. One that has to be made up shares no image with the other."""
    if "train" in splits and "val" in splits:
        return {"train": splits["train"], "val": splits["val"]}
    pool = splits.get("train") or splits.get("trainval") or next(iter(splits.values()))
    spare = pool[1:][::-_ONE_HELD_OUT_IN][::-1]
    for val in filter(None, (splits.get("val"), splits.get("test"), spare)):
        taken = set(val)
        if train := [image for image in pool if image not in taken]:
            return {"train": train, "val": val}
    return {"train": pool}
