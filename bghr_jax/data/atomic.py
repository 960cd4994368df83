"""Writing that survives a kill or a full disk: a thing appears whole or not at all."""

import contextlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Any, Self

from bghr_jax.errors import InputError

_CUT_SHORT = re.compile(rb"(\xef\xbb\xbf)?(\{.*(?<!\})(?<!\},))?")  # or blank


@contextlib.contextmanager
def staged(path: Path, unfinished: Path) -> Generator[None]:
    """The block makes a file or folder at `unfinished`, which then takes the place of `path`.

    A link at `path` is replaced, and never written through.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _discard(unfinished)
        yield
        unfinished.replace(path)
    finally:
        _discard(unfinished)


def write_whole(path: Path, content: bytes | Path) -> None:
    """Writes bytes, or a copy of a file. A reader, or a crash, sees the old file or the new one."""
    with _naming(path), staged(path, unfinished := _unfinished(path)):
        if isinstance(content, Path):
            shutil.copyfile(content, unfinished)
        else:
            unfinished.write_bytes(content)
        with unfinished.open("r+b") as file:
            os.fsync(file.fileno())


def discard_unfinished(path: Path) -> None:
    """Removes what `write_whole` left if its process was killed."""
    _discard(_unfinished(path))


class Journal:
    """A dictionary kept as lines of JSON. Later lines win, and one cut short counts for nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.items: dict[str, Any] = {}
        self._spoilt: list[int] = []
        for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else (), 1):
            try:
                self.items |= json.loads(line)
            except (ValueError, TypeError):
                if not _CUT_SHORT.fullmatch(line.strip(b"\0 \t")):
                    self._spoilt.append(number)

    def intact(self) -> Self:
        """For what cannot be made again: refuses a line that was spoilt, and not just cut short."""
        if self._spoilt:
            raise InputError(
                f"{self.path}:{self._spoilt[0]}: must be one JSON object on one line, "
                "as it was written; undo the change to it"
            )
        return self

    def add(self, key: str, value: Any) -> None:
        with _naming(self.path), self.path.open("ab") as file:
            file.write(_line({key: value}))
        self.items[key] = value

    def commit(self, items: dict[str, Any]) -> None:
        """Adds all the items or none, in a way that survives a power cut."""
        with _naming(self.path), self.path.open("ab") as file:
            file.write(_line(items))
            file.flush()
            os.fsync(file.fileno())
        self.items |= items

    def rewrite(self, items: dict[str, Any]) -> None:
        """Leaves only these items, in a form that does not depend on how they came."""
        write_whole(self.path, b"".join(_line({key: items[key]}) for key in sorted(items)))
        self.items = items


def _line(items: dict[str, Any]) -> bytes:
    return b"\n" + json.dumps(items).encode()  # the break first, to end a line cut short


def _discard(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def _unfinished(path: Path) -> Path:
    """Short, since the name of `path` may be as long as names can be."""
    return path.with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.unfinished")


@contextlib.contextmanager
def _naming(path: Path) -> Generator[None]:
    """A failed write names no file, or the hidden one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
