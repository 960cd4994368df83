"""An output folder in which nothing of the user's is ever replaced.

A hidden record keeps a checksum of each file that we wrote. Only a file that still matches it may
be written again, so labels that were there before, or were corrected since, are safe.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from bghr_jax.data import files
from bghr_jax.data.findings import abridge
from bghr_jax.data.records import Dataset
from bghr_jax.errors import InputError


class Destination:
    """A context manager that writes files of one kind, by paths relative to the folder."""

    def __init__(self, folder: Path, kind: str) -> None:
        self.folder, self._record = folder, folder / f".bghr-{kind}"
        record = files.read_json(self._record) if self._record.is_file() else {}
        self.written: dict[str, int] = record if isinstance(record, dict) else {}

    def check(self, names: Iterable[str]) -> None:
        """Raises unless all these files can be written without loss."""
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest}: is a file, where the output needs a folder")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest}: no permission to write here")
        if foreign := [name for name in names if not self._is_free(name)]:
            raise InputError(
                f"{self.folder}: would overwrite {abridge(foreign, 3)}, which this command did not "
                "write or which changed since; choose another --out"
            )

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        _replace(self._record, json.dumps(self.written).encode())

    def write(self, name: str, content: str | bytes) -> None:
        data = files.encode(content) if isinstance(content, str) else content
        _replace(self.folder / name, data)
        self.written[name] = _checksum(self.folder / name)

    def link(self, name: str, image: Path) -> None:
        """A hard link, which costs no space and outlives the original; else a copy."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (path.exists() and path.samefile(image)):
            partial = path.with_name(f".partial-{os.getpid()}")
            partial.unlink(missing_ok=True)
            try:
                partial.hardlink_to(image.resolve())
            except OSError:
                shutil.copyfile(image, partial)
            partial.replace(path)
        self.written[name] = _checksum(path)

    def _is_free(self, name: str) -> bool:
        path = self.folder / name
        return not path.exists() or (path.is_file() and self.written.get(name) == _checksum(path))


def check_outside(
    outputs: Iterable[Path], dataset: Dataset, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Raises if an output lies in a folder of the data set's images, or in one of the `inputs`."""
    folders = {sample.image.parent for split in dataset.splits.values() for sample in split}
    protected = {Path(path).resolve() for path in (*folders, *inputs) if path}
    for output in outputs:
        if inside := protected.intersection([output.resolve(), *output.resolve().parents]):
            raise InputError(
                f"{output}: lies inside the data ({min(inside)}), which is never written to; "
                "choose a place outside it"
            )


def _checksum(path: Path) -> int:
    return path.stat().st_size if files.is_image(path) else zlib.crc32(path.read_bytes())


def _replace(path: Path, data: bytes) -> None:
    """Never leaves half a file, and never writes through a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}")
    partial.write_bytes(data)
    partial.replace(path)
