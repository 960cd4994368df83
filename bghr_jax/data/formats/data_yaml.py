"""YOLO's `data.yaml`, which names the classes and says which images are in each split."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from bghr_jax.data import files, layout, limits
from bghr_jax.data.findings import Findings
from bghr_jax.data.formats import shapes
from bghr_jax.errors import InputError

_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:")
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


class DataYaml(NamedTuple):
    file: Path
    root: str  # the `path` key
    names: list[str]
    splits: dict[str, list[str]]  # folders, lists of images, or images


def find(data: Path) -> DataYaml | None:
    """The description that `data` is, or that the folder `data` holds."""
    beside = sorted(data.glob("[!.]*")) if data.is_dir() else [data]
    candidates = [path for path in beside if path.suffix.lower() in (".yaml", ".yml")]
    usual = [path for path in candidates if path.stem.lower() == "data"]
    described = list(filter(None, map(read, usual or candidates)))
    if len(described) > 1:
        raise InputError(f"{data}: give --data as {layout.either(d.file for d in described)}")
    if candidates == [data] and not described:
        raise InputError(f"{data}: a data.yaml needs `train` and `names`")
    return described[0] if described else None


def locate(described: DataYaml, findings: Findings) -> tuple[Path, dict[str, list[Path]]]:
    """The root and each split's paths here, though the file may come from another computer."""
    folder, named = described.file.parent, _path(described.root)
    entries = [_path(entries[0]) for entries in described.splits.values()]
    roots = (folder / named, folder, folder / named.name, named)
    root = next((r for r in roots if any(os.path.exists(r / e) for e in entries)), folder)  # noqa: PTH110
    splits: dict[str, list[Path]] = {}
    for split, texts in described.splits.items():
        for text in texts:
            if path := _find_entry(root, text):
                splits.setdefault(split, []).append(path)
            elif split == "test" or (split == "val" and text.startswith("../")):
                # Exporters name these whether or not they made them.
                findings.warn("splits that data.yaml names but that are missing", text)
            else:
                findings.problem(described.file, f"`{split}` is {text!r}, which is not in {root}")
    return files.absolute(root.parent if root.name == "images" else root), splits


def is_portable(described: DataYaml, root: Path, splits: Mapping[str, list[Path]]) -> bool:
    """Whether it names only what lies in its own folder, and by relative paths."""
    entries = [entry for entries in splits.values() for entry in entries]
    lists = (entry for entry in entries if entry.suffix.lower() == ".txt" and entry.is_file())
    texts = [name for file in lists for _, name in layout.read_list(file)]
    if any(".." in _path(text).parts for text in texts):
        return False
    texts += [text for texts in described.splits.values() for text in texts]
    inside = root == described.file.parent and all(e.is_relative_to(root) for e in entries)
    return inside and _path(described.root) == Path() and not any(map(_ABSOLUTE.match, texts))


def other_keys(file: Path) -> str:
    """As YAML, all that says neither where the images are nor what the classes are called."""
    tree, described = yaml.compose(files.read_text(file), yaml.SafeLoader), read(file)
    ours = {"path", "splits", "names", *_SPLIT_KEYS, *(described.splits if described else ())}
    tree.value = [pair for pair in tree.value if str(pair[0].value).lower() not in ours]
    tree.flow_style = False
    return yaml.serialize(tree, allow_unicode=True) if tree.value else ""


def folders_reached(root: Path, splits: Mapping[str, list[Path]]) -> list[Path]:
    """Where to look for the splits' images and labels: the root, and any folders outside it."""
    reached = set()
    for entry in (entry for entries in splits.values() for entry in entries):
        reached.add(entry if entry.is_dir() else entry.parent)
        if entry.suffix.lower() == ".txt" and entry.is_file():
            parents = {_path(name).parent for _, name in layout.read_list(entry)}
            reached |= {files.absolute(entry.parent / parent) for parent in parents}
    folders = set()
    for folder in filter(os.path.isdir, reached):
        above = (path.parent for path in (folder, *folder.parents) if path.name == "images")
        folders.add(root if folder.is_relative_to(root) else next(above, folder))
    return sorted(folders)


def read(file: Path) -> DataYaml | None:
    """None if the file describes no data set. Keys such as `download` are never acted on."""
    document = _load(file)
    if not isinstance(document, dict):
        return None
    if not document.keys() & {"names", "nc"} and not isinstance(document.get("train"), str | list):
        return None
    if "kpt_shape" in document:
        raise InputError(f"{file}: these labels are keypoints, which would be misread as corners")
    splits = document.get("splits")
    if not isinstance(splits, dict):
        splits = _splits(document)
    try:
        entries = {name: _strings(value, name) for name, value in splits.items()}
        root = "".join(_strings(document.get("path", ""), "path")[:1])
        return DataYaml(file, root, _names(document), {k: v for k, v in entries.items() if v})
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def to_text(
    classes: Sequence[str],
    splits: Mapping[str, str | list[str]],
    usual: Mapping[str, str | list[str]] = {},
) -> str:
    """`usual` has `train` and `val` for other tools; where they are made up, `splits` is true."""
    document: dict[str, Any] = dict(usual)
    if "test" in splits:
        document["test"] = splits["test"]
    if document != splits:
        document["splits"] = dict(splits)
    document["names"] = dict(enumerate(classes))
    return yaml.safe_dump(document, allow_unicode=True, sort_keys=False)


def _splits(document: dict[str, Any]) -> dict[str, Any]:
    """The usual keys in any case, and CVAT's, which are a subset's name with `name.txt`."""
    splits = {_SPLIT_KEYS[key]: value for key, value in document.items() if key in _SPLIT_KEYS}
    for key, value in document.items():
        listed = value == f"{key}.txt" and key not in ("names", "classes", "labels")
        if listed or key.lower() in _SPLIT_KEYS:
            splits.setdefault(layout.split_name(key), value)
    one_subset = len(splits) == 1 and not any(map(layout.split_in, splits))  # such as `default`
    return {} if one_subset else splits


def _path(text: str) -> Path:
    return Path(text.replace("\\", "/"))


def _find_entry(root: Path, text: str) -> Path | None:
    """The path as written, or else a tail of it that names the same split."""
    parts = _path(text).parts
    tails = [Path(*parts[start:]) for start in range(len(parts) or 1)]
    if parts[:1] == ("..",):  # Roboflow's `../train/images` means its own folder, not a neighbour
        tails.insert(0, Path(*parts[1:]))
    split = next(filter(None, map(layout.split_in, reversed(parts))), None)
    for tail in tails:
        same_split = split is None or split in map(layout.split_in, tail.parts)
        if same_split and os.path.exists(root / tail):  # noqa: PTH110 (`Path` raises on long names)
            return files.absolute(root / tail)
    return None


def _load(file: Path) -> Any:
    """Every value as text, so that classes called `no`, `null` or `007` keep their names."""
    text, depth = files.read_text(file, limits.YAML_BYTES), 0
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.NESTING:
                raise InputError(f"{file}: the YAML is nested over {limits.NESTING} deep")
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{file}:{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{file}: not valid YAML: it holds a control character") from None


def _strings(value: Any, key: str) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and "\0" not in item for item in values):
        raise ValueError(f"`{key}` must be a path or a list of paths")
    return [item for item in values if item not in ("", "~", "null", "None")]


def _names(document: dict[str, Any]) -> list[str]:
    names, count = document.get("names") or [], document.get("nc") or None
    if count is not None and not (isinstance(count, str) and _is_index(count)):
        raise ValueError(f"`nc` must be a whole number under {limits.CLASSES}")
    if isinstance(names, dict):
        if not all(map(_is_index, names)):
            raise ValueError(f"the keys of `names` must be whole numbers under {limits.CLASSES}")
        by_index = {int(key): name for key, name in names.items()}
        names = [by_index.get(index, str(index)) for index in range(max(by_index) + 1)]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError("`names` must be a list of names, or a map from numbers to names")
    if names and count is not None and int(count) != len(names):
        raise ValueError(f"`nc` is {count}, but `names` has {len(names)} entries")
    return [shapes.class_name(name) for name in names] or list(map(str, range(int(count or 0))))


def _is_index(text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and int(text) < limits.CLASSES
