"""Sorts the files under `--data`, `--labels` and `--images` by what they are for."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING

from bghr_jax.data import files, layout
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.errors import InputError

if TYPE_CHECKING:
    from bghr_jax.data.formats.data_yaml import DataYaml

_LABEL_SUFFIXES = (".txt", ".xml", ".json")
_YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SIDE_FILE = re.compile(
    r"(readme|licen[cs]e|task[12]_).*|.*\.(cache|md|html|ya?ml|zip|aux\.xml|ovr|[a-z]{2}w)", re.I
)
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
    "Expected a folder of images with DOTA or YOLO text, VOC or HRSC XML, or COCO or LabelMe JSON "
    "(such as train/images and train/labels), a data.yaml, a COCO JSON file, or tfds:NAME"
)


@dataclasses.dataclass
class Survey:
    root: Path
    roots: list[Path]  # all the folders that were searched
    images: list[Path] = dataclasses.field(default_factory=list)
    labels: list[Path] = dataclasses.field(default_factory=list)
    lists: dict[str, list[Path]] = dataclasses.field(default_factory=dict)  # of each split's images
    names: list[str] = dataclasses.field(default_factory=list)  # of the classes, if declared
    strays: list[Path] = dataclasses.field(default_factory=list)
    splits_declared: bool = False  # by a data.yaml, so that images outside them are not wanted
    labels_chosen: bool = False  # by the user, so that images without them are not wanted
    one_label_file: bool = False


def survey(data: Path, labels: Path | None, images: Path | None, findings: Findings) -> Survey:
    if not data.exists():
        hint = _PUBLIC_SETS.get(data.name.lower(), EXPECTED)
        raise InputError(f"{data}: no such file or folder. {hint}, or give another with --data.")
    data = files.absolute(data)
    folder = data if data.is_dir() else data.parent
    labels, images = _option(labels, folder, "--labels"), _option(images, folder, "--images")
    if images and not images.is_dir():
        raise InputError(f"{images}: --images must be a folder")
    described = _find_yaml(data)
    if data.is_file() and not described:
        if data.suffix.lower() not in _LABEL_SUFFIXES:
            raise InputError(f"{data}: not a data set. {EXPECTED}.")
        labels = labels or data
    root = _yaml_root(described) if described else folder
    found = Survey(root, [root], labels_chosen=labels is not None)
    found.one_label_file = labels is not None and labels.is_file()
    searched = [root]
    if described:
        found.names, found.splits_declared = described.names, bool(described.splits)
        for split, entries in described.splits.items():
            located = [_yaml_entry(described, root, split, entry, findings) for entry in entries]
            found.lists[split] = [path for path in located if path is not None]
        searched = _yaml_folders(found) or searched
    elif data.is_file() and not images and folder.name.lower() == "annotations":
        found.roots = searched = [folder.parent]  # COCO keeps the images one folder up
    if data.is_file() and images and not described:
        searched = []
    paths = list(dict.fromkeys(path for top in searched for path in files.walk(top)))
    _sort(paths, found, lists=not found.splits_declared and not found.one_label_file)
    if labels:
        chosen = Survey(root, [])
        _sort(list(files.walk(labels)) if labels.is_dir() else [], chosen, lists=False)
        found.labels, found.strays = chosen.labels if labels.is_dir() else [labels], chosen.strays
        found.names = chosen.names or found.names
    if images:
        found.images = list(filter(files.is_image, files.walk(images)))
    found.roots += [path if path.is_dir() else path.parent for path in (labels, images) if path]
    found.roots += searched
    return found


def _option(path: Path | None, folder: Path, option: str) -> Path | None:
    """A relative path is tried from the working directory, and then from the data's folder."""
    if path is None:
        return None
    for candidate in (files.absolute(path), files.absolute(folder / path)):
        if candidate.exists():
            return candidate
    raise InputError(f"{path}: no such file or folder (given as {option})")


def _sort(paths: list[Path], found: Survey, *, lists: bool) -> None:
    stems = {path.stem for path in paths if files.is_image(path)}
    for path in paths:
        name, suffix = path.name.lower(), path.suffix.lower()
        if suffix in files.IMAGE_SUFFIXES:
            found.images.append(path)
        elif suffix in _LABEL_SUFFIXES and path.stem in stems:
            found.labels.append(path)
        elif name in _NAME_LISTS:
            found.names = found.names or _read_names(path)
        elif suffix == ".txt" and _is_split_list(path):
            if (
                lists
                and not _is_class_list(path)
                and _folder(path) not in ("layout", "segmentation", "action")
            ):
                found.lists.setdefault(layout.split_name(path.stem), []).append(path)
        elif not _SIDE_FILE.fullmatch(name):
            (found.labels if suffix in _LABEL_SUFFIXES else found.strays).append(path)


def _folder(path: Path) -> str:
    return path.parent.name.lower()


def _is_split_list(path: Path) -> bool:
    if "imagesets" in (_folder(path), _folder(path.parent)):
        return True
    return layout.split_name(path.stem) in layout.SPLITS


def _is_class_list(path: Path) -> bool:
    """VOC also keeps a list for each class, whose rows end in 1, 0 or -1."""
    entries = layout.read_list(path) if "_" in path.stem else []
    return bool(entries) and all(re.search(r"\s(-?1|0)$", entry) for _, entry in entries)


def _read_names(file: Path) -> list[str]:
    names = []
    for line, text in layout.read_list(file):
        try:
            names.append(shapes.class_name(text))
        except ValueError as error:
            raise InputError(f"{file}:{line}: {error}") from None
    return names


def _find_yaml(data: Path) -> "DataYaml | None":
    beside = sorted(data.glob("[!.]*")) if data.is_dir() else [data]
    candidates = [path for path in beside if path.suffix.lower() in _YAML_SUFFIXES]
    if not candidates:
        return None
    from bghr_jax.data.formats import data_yaml

    usual = [path for path in candidates if path.stem.lower() == "data"]
    described = list(filter(None, map(data_yaml.read, usual or candidates)))
    if len(described) > 1:
        raise InputError(f"{data}: give --data as {layout.either(d.file for d in described)}")
    if data.is_file() and not described:
        raise InputError(f"{data}: a data.yaml needs `names` or `nc`")
    return described[0] if described else None


def _yaml_root(described: "DataYaml") -> Path:
    """`path` often names a folder on the computer that wrote it; then the file's own serves."""
    folder, named = described.file.parent, Path(described.root.replace("\\", "/"))
    entries = [entry for entries in described.splits.values() for entry in entries[:1]]
    for root in (folder / named, folder, folder / named.name, named):
        if any((root / entry).exists() for entry in entries):
            return files.absolute(root)
    return folder


def _yaml_entry(
    described: "DataYaml", root: Path, split: str, entry: str, findings: Findings
) -> Path | None:
    """Tries the path as written, then its tails: Roboflow writes `../train/images`."""
    parts = Path(entry.replace("\\", "/")).parts
    tails = [Path(*parts[start:]) for start in range(len(parts) or 1)]
    if parts[:1] == ("..",):  # prefer this data set's own folder to a neighbour's of that name
        tails.insert(0, Path(*parts[1:]))
    wanted = layout.split_in(entry)
    for tail in tails:
        if (root / tail).exists() and (tail == tails[0] or layout.split_in(str(tail)) == wanted):
            return files.absolute(root / tail)
    if split == "train":
        findings.problem(described.file, f"`{split}` names {entry!r}, which is not in {root}")
    else:  # exporters name a validation and a test folder whether or not they made one
        findings.warn("splits that data.yaml names but that are missing", f"{split}: {entry}")
    return None


def _yaml_folders(found: Survey) -> list[Path]:
    """The root, and the folders of images and labels that a data.yaml reaches outside it."""
    folders = {found.root: None}
    for entry in (entry for entries in found.lists.values() for entry in entries):
        if entry.suffix.lower() == ".txt" and entry.is_file():
            listed = (files.absolute(entry.parent / name) for _, name in layout.read_list(entry))
            reached = {path.parent for path in listed}
        else:
            reached = {entry if entry.is_dir() else entry.parent}
        for folder in sorted(f for f in reached if not f.is_relative_to(found.root)):
            head, images, tail = f"{folder}/".rpartition("/images/")
            twins = [folder, Path(f"{head}/labels/{tail}")] if images else [folder]
            folders |= dict.fromkeys(twin for twin in twins if twin.is_dir())
    return list(folders)
