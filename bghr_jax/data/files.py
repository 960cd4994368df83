"""Finding files, naming them, and reading them within the limits."""

import codecs
import collections
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bghr_jax.data import limits
from bghr_jax.data.output import ledger
from bghr_jax.errors import InputError

IMAGE_FORMATS = "JPEG, PNG, BMP, WebP, AVIF, TIFF or JPEG 2000"
RARER_IMAGE_SUFFIXES = frozenset({".avif", ".j2k", ".jfif", ".jp2"})
IMAGE_SUFFIXES = RARER_IMAGE_SUFFIXES | {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SYSTEM_FILES = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini"})
_LEDGERS = (ledger.LABELS, ledger.DETECTIONS)
_RUN_FILES = frozenset({"run.json", "metrics.jsonl"})


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def absolute(path: Path | str) -> Path:
    """Unlike `Path.resolve`, keeps links: their names are part of a layout."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("BGHR_CACHE") or Path(base) / "bghr")


def walk(folder: Path) -> Iterator[Path]:
    """The visible files under a folder, in order of name. Follows links, but not in circles.

    Pictures that we drew are left out, and so are detections, which would pass for labels, unless
    the folder is theirs alone.
    """
    paths = list(_walk(folder, ()))
    products = {path: ledger.products(path) for path in paths if path.name in _LEDGERS}
    hidden = set(products).union(*products.values())
    if not any(is_image(path) for path in paths if path not in hidden):
        hidden -= {p for p in products.get(folder / ledger.DETECTIONS, ()) if not is_image(p)}
    return (path for path in paths if path not in hidden and not path.name.startswith("."))


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:
        return
    if len(above) > limits.NESTING:
        raise InputError(f"{folder}: folders are nested over {limits.NESTING} deep")
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    if above and _RUN_FILES.issubset(entry.name for entry in entries):
        return  # a run's folder among the data, whose picture is no image of the set
    for entry in entries:
        if (
            entry.name.startswith(".") and entry.name not in _LEDGERS
        ) or entry.name in _SYSTEM_FILES:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))
        elif entry.is_file() or entry.is_symlink():  # a broken link is reported when it is read
            yield folder / entry.name


def unique_names(paths: Sequence[Path]) -> list[str]:
    """Each file's stem; where stems clash, with the folders or suffix that tell the files apart."""
    names = [path.stem for path in paths]
    rivals = collections.defaultdict(list)
    for index, name in enumerate(names):
        rivals[name.casefold()].append(index)  # some file systems ignore case
    taken = {name for name, indices in rivals.items() if len(indices) == 1}
    for indices in (indices for indices in rivals.values() if len(indices) > 1):
        shared = set.intersection(*(set(paths[i].parent.parts) for i in indices))
        one_suffix = len({paths[i].suffix for i in indices}) == 1
        for index in indices:
            path = paths[index]
            folders = [part for part in path.parent.parts if part not in shared]
            base = "_".join([*folders, path.stem, *([] if one_suffix else [path.suffix[1:]])])
            name, copies = base, 1
            while name.casefold() in taken:
                copies += 1
                name = f"{base}_{copies}"
            taken.add(name.casefold())
            names[index] = name
    return names


def safe_name(text: str) -> str:
    """The text as one file name that every system allows."""
    return re.sub(r'[\\/:*?"<>|\x00-\x1f]|^\.|\.$', "_", text)


def encode(text: str) -> bytes:
    """UTF-8, with the bytes of any file name that was not UTF-8 put back as they were."""
    return text.encode(errors="surrogateescape")


def read_bytes(path: Path, limit: int = limits.LABEL_FILE_BYTES) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise InputError(f"{path}: {size:,} bytes is over the limit of {limit:,}")
            return file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int = limits.LABEL_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def read_json(path: Path, limit: int = limits.COLLECTION_BYTES) -> Any:
    try:
        return json.loads(read_text(path, limit))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}: the JSON holds a number with thousands of digits") from None


def json_like(path: Path, document: Any) -> bytes:
    """The document, indented and escaped as the JSON file at `path` is."""
    old = read_bytes(path, limits.COLLECTION_BYTES)
    indent = re.match(rb"\s*.\r?\n([ \t]*)", old.removeprefix(codecs.BOM_UTF8)[:256])
    text = json.dumps(document, indent=indent and indent[1].decode(), ensure_ascii=old.isascii())
    return ending_like(old, text.encode(errors="backslashreplace"))


def ending_like(old: bytes, new: bytes) -> bytes:
    """`new`, with the line endings of `old`, the last one included."""
    new += b"\n" * old.endswith(b"\n")
    return new.replace(b"\n", b"\r\n") if b"\r\n" in old[:4096] else new
