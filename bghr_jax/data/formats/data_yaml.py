"""YOLO's `data.yaml`, which names the classes and says which images are in each split."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from bghr_jax.data import files, limits
from bghr_jax.data.formats import shapes
from bghr_jax.errors import InputError

_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


class DataYaml(NamedTuple):
    file: Path
    root: str  # the `path` key
    names: list[str]
    splits: dict[str, list[str]]  # folders, lists of images, or images


def read(file: Path) -> DataYaml | None:
    """None if the file describes no data set. Keys such as `download` are never acted on."""
    document = _load(file)
    if not isinstance(document, dict) or not document.keys() & {"names", "nc", "splits"}:
        return None
    splits = document.get("splits")
    if not isinstance(splits, dict):
        splits = {_SPLIT_KEYS[key]: value for key, value in document.items() if key in _SPLIT_KEYS}
    try:
        entries = {name: _strings(value, name) for name, value in splits.items()}
        root = "".join(_strings(document.get("path", ""), "path")[:1])
        return DataYaml(file, root, _names(document), {k: v for k, v in entries.items() if v})
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def to_text(classes: Sequence[str], splits: Mapping[str, str | list[str]]) -> str:
    """Ultralytics insists on `train` and `val`; where they are made up, `splits` is the truth."""
    document: dict[str, Any] = {}
    if splits:
        train = splits.get("train", splits.get("trainval", next(iter(splits.values()))))
        document = {"train": train, "val": splits.get("val", splits.get("test", train))}
    if "test" in splits:
        document["test"] = splits["test"]
    if document != splits:
        document["splits"] = dict(splits)
    document["names"] = dict(enumerate(classes))
    return yaml.safe_dump(document, allow_unicode=True, sort_keys=False)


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
