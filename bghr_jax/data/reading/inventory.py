"""Sorts the files under `--data`, `--labels` and `--images` by what they are for."""

import dataclasses
import re
from pathlib import Path

from bghr_jax.data import files, layout
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import data_yaml, shapes
from bghr_jax.data.records import Tree
from bghr_jax.errors import InputError

_LABEL_SUFFIXES = (".txt", ".xml", ".json")
_LABEL_FOLDERS = ("annotations", "labels", "labeltxt")  # whose images lie one folder up
_CLASS_LISTS = ("classes.txt", "labels.txt", "obj.names", "_darknet.labels", "data.yaml")
_SIDE_FILE = re.compile(
    r"(readme|licen[cs]e).*|labelmap\.txt|.*\.(md|ya?ml|data|aux\.xml|msk|[a-z]{2}w)", re.I
)
_MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}  # VOC's
_NOT_COPIED = re.compile(r"task[12]_.*|.*\.(cache|html|jsonl|zip|ovr)", re.I)
_PUBLIC_SETS = {
    "dota": "Get DOTA-v1.0 from https://captain-whu.github.io/DOTA/dataset.html and unpack it as "
    "{train,val}/images, {train,val}/labelTxt and test/images in that folder",
    "dior": "Get DIOR and DIOR-R from https://gcheng-nwpu.github.io/#Datasets and unpack them as "
    "JPEGImages-trainval, JPEGImages-test, ImageSets/Main, 'Annotations/Horizontal Bounding Boxes' "
    "and 'Annotations/Oriented Bounding Boxes' in that folder",
    "hrsc": "Get HRSC2016 from https://www.kaggle.com/datasets/guofeng/hrsc2016 and unpack it as "
    "FullDataSet/AllImages, FullDataSet/Annotations and ImageSets in that folder",
}
EXPECTED = (
    "Expected a folder of images with DOTA or YOLO text, VOC, CVAT or HRSC XML, or COCO, Label "
    "Studio or LabelMe JSON (such as train/images and train/labels), a data.yaml, one label file "
    "for many images, or tfds:NAME"
)


@dataclasses.dataclass
class Survey:
    """The files of a data set, not yet read."""

    root: Path
    roots: list[Path]  # the folders below which names such as `train` count
    searched: list[Path] = dataclasses.field(default_factory=list)
    images: list[Path] = dataclasses.field(default_factory=list)
    labels: list[Path] = dataclasses.field(default_factory=list)
    strays: list[Path] = dataclasses.field(default_factory=list)
    lists: dict[str, list[Path]] = dataclasses.field(default_factory=dict)  # of each split's images
    class_lists: dict[Path, list[str]] = dataclasses.field(default_factory=dict)  # by folder
    splits_declared: bool = False  # by a data.yaml: images outside them are not wanted
    labels_chosen: bool = False  # by the user: folders of images without them are not wanted
    one_label_file: bool = False
    side_files: list[Path] = dataclasses.field(default_factory=list)  # neither images nor labels
    yaml: Path | None = None
    portable: bool = False  # whether the data.yaml would be true of a copy elsewhere

    def class_names(self, folder: Path) -> list[str]:
        """The names that number the classes in a folder of labels: the nearest list, if any."""
        nearest = (self.class_lists.get(path) for path in (folder, *folder.parents))
        return next(filter(None, nearest), None) or next(iter(self.class_lists.values()), [])

    def tree(self, classes: tuple[str, ...], format: str) -> Tree:
        """One data.yaml cannot stand for folders that number their classes differently."""
        numberings = set(map(tuple, self.class_lists.values())) or {classes}
        yamls = {path for path in self.side_files if path.suffix.lower() in (".yaml", ".yml")}
        wanted = len(numberings) == 1 and (
            self.yaml or yamls or format.startswith(("yolo", "dota"))
        )
        sides = tuple(path for path in self.side_files if not (wanted and path in yamls))
        names = numberings.pop() if wanted else None
        return Tree(tuple(self.roots), sides, names, self.yaml, self.portable)


def survey(data: Path, labels: Path | None, images: Path | None, findings: Findings) -> Survey:
    if not data.expanduser().exists():
        hint = _PUBLIC_SETS.get(data.name.lower(), EXPECTED)
        raise InputError(f"{data}: no such file or folder. {hint}.")
    data = files.absolute(data)
    root = data if data.is_dir() else data.parent
    in_each_split = _in_each_split(labels, root)
    labels = in_each_split[0] if in_each_split else _option(labels, root, "--labels")
    images = _option(images, root, "--images")
    if images and not images.is_dir():
        raise InputError(f"{images}: --images must be a folder")
    described, searched = data_yaml.find(data), [root]
    lists: dict[str, list[Path]] = {}
    if described:
        root, lists = data_yaml.locate(described, findings)
        searched = data_yaml.folders_reached(root, lists) or [root]
    elif (data / "FullDataSet").is_dir():  # HRSC2016, whose Train and Test folders are copies
        searched = [path for path in (data / "FullDataSet", data / "ImageSets") if path.is_dir()]
    elif data.is_file():
        if data.suffix.lower() not in _LABEL_SUFFIXES:
            advice = "Unpack it first" if data.suffix.lower() == ".zip" else EXPECTED
            raise InputError(f"{data}: not a data set. {advice}.")
        root = root.parent if root.name.lower() in _LABEL_FOLDERS else root
        labels, searched = labels or data, [] if images else [root]

    options = [path if path.is_dir() else path.parent for path in (labels, images) if path]
    found = Survey(root, [root, *options, *searched], searched, labels_chosen=labels is not None)
    found.one_label_file = labels is not None and labels.is_file()
    paths = [path for top in searched for path in files.walk(top)]
    found.images = list(filter(files.is_image, files.walk(images) if images else paths))
    found.images = _without_originals(found.images)
    if layout.split_name(root.name) in layout.SPLITS:  # one split of a set, whose names lie above
        paths += [p for p in map(root.parent.joinpath, _CLASS_LISTS) if p.is_file()]
    named = {entry for entries in lists.values() for entry in entries}
    _sort([path for path in paths if path not in named], found)
    if labels:
        found.labels, found.strays = [labels] if found.one_label_file else [], []
        folders = [] if found.one_label_file else in_each_split or [labels]
        _sort([path for folder in folders for path in files.walk(folder)], found)
    if found.one_label_file:  # which may be for only some of the images that the others describe
        found.side_files = [path for path in found.side_files if path.name.lower() in _CLASS_LISTS]
    elif described:
        found.yaml, found.portable = described.file, data_yaml.is_portable(described, root, lists)
        found.side_files += [p for p in named if found.portable and p.suffix.lower() == ".txt"]
    if lists or found.one_label_file:
        found.lists = {} if found.one_label_file else lists
        found.splits_declared = bool(found.lists)
    if described and described.names:
        found.class_lists = {root: described.names}
    return found


def _option(path: Path | None, folder: Path, option: str) -> Path | None:
    """A relative path is tried from the working directory, and then from the data's folder."""
    if path is None:
        return None
    for candidate in (files.absolute(path), files.absolute(folder / path)):
        if candidate.exists():
            return candidate
    raise InputError(f"{path}: no such file or folder (given as {option})")


def _in_each_split(labels: Path | None, root: Path) -> list[Path]:
    """`--labels labelTxt-v1.5` means `train/labelTxt-v1.5`, `val/labelTxt-v1.5` and so on."""
    if labels is None or files.absolute(labels).exists() or (root / labels).exists():
        return []
    splits = (path for path in sorted(root.iterdir()) if layout.split_in(path.name))
    return [split / labels for split in splits if (split / labels).is_dir()]


def _without_originals(images: list[Path]) -> list[Path]:
    """An image in a rarer format gives way to a copy that was made for other tools."""
    rare = {image for image in images if image.suffix.lower() in files.RARER_IMAGE_SUFFIXES}
    copies = {image.with_suffix("") for image in images if rare and image not in rare}
    return [image for image in images if image not in rare or image.with_suffix("") not in copies]


def _sort(paths: list[Path], found: Survey) -> None:
    stems = {path.stem for path in found.images}
    for path in dict.fromkeys(paths):
        name, suffix = path.name.lower(), path.suffix.lower()
        if suffix in _LABEL_SUFFIXES and path.stem in stems:
            found.labels.append(path)
            continue
        if name in _CLASS_LISTS or suffix == ".names":
            if names := _read_names(path):
                found.class_lists[path.parent] = names
        elif suffix == ".txt" and _is_list(path):
            if _is_split_list(path):
                found.lists.setdefault(layout.split_name(path.stem), []).append(path)
        elif suffix in files.IMAGE_SUFFIXES:
            if _MASK_FOLDERS.isdisjoint(path.parts):
                continue
        elif _NOT_COPIED.fullmatch(name):
            continue
        elif not _SIDE_FILE.fullmatch(name):
            (found.labels if suffix in _LABEL_SUFFIXES else found.strays).append(path)
            continue
        found.side_files.append(path)


def _is_list(path: Path) -> bool:
    folders = [folder.lower() for folder in path.parts[-3:-1]]
    return "imagesets" in folders or layout.split_name(path.stem) in layout.SPLITS


def _is_split_list(path: Path) -> bool:
    """VOC also keeps lists for other tasks, and one for each class with rows that end in ±1."""
    if path.parent.name.lower() in ("action", "layout", "segmentation"):
        return False
    entries = layout.read_list(path) if "_" in path.stem else []
    return not entries or not all(re.search(r"\s(-?1|0)$", entry) for _, entry in entries)


def _read_names(file: Path) -> list[str]:
    if file.suffix.lower() == ".yaml":
        return described.names if (described := data_yaml.read(file)) else []
    names = []
    for line, text in layout.read_list(file):
        try:
            names.append(shapes.class_name(text))
        except ValueError as error:
            raise InputError(f"{file}:{line}: {error}") from None
    return names
