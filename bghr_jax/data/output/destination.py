"""An output folder in which nothing of the user's is ever replaced.

Only a file that still matches the ledger may be written again, and only for the images that it was
written for. So labels that were there before or were corrected since are safe, and so are the
results for other images.
"""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import filelock

from bghr_jax.data import files
from bghr_jax.data.atomic import discard_unfinished, write_whole
from bghr_jax.data.findings import abridge
from bghr_jax.data.output.ledger import LABELS, Entry, Ledger, Origin, digest
from bghr_jax.data.output.progress import Progress
from bghr_jax.data.records import Dataset
from bghr_jax.errors import InputError


class BusyError(InputError):
    """Another process holds the folder."""


class Destination:
    """Writes the results for some images, by paths relative to the folder.

    As a context manager it holds the folder for one process, and keeps that process's progress.
    """

    def __init__(self, folder: Path, kind: str, images: Iterable[Path] = ()) -> None:
        self.folder, self._kind, self.ledger = folder, kind, Ledger(folder, kind)
        self.origins = {image: _origin(image) for image in images}
        self._known = {mark for origin in self.origins.values() for mark in origin if mark}

    def check(self, names: Iterable[str]) -> None:
        """Raises unless all these files can be written, or removed, without loss."""
        nearest = next(path for path in (self.folder, *self.folder.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest}: is a file, where the output needs a folder")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest}: no permission to write here")
        present = {name: self.ledger.current(name) for name in names if self._exists(name)}
        if foreign := [name for name, entry in present.items() if not entry]:
            raise InputError(
                f"would overwrite {abridge([str(self.folder / name) for name in foreign], 3)}, "
                "which this command did not write or which changed since; choose another --out"
            )
        for name, entry in present.items():
            if entry and (others := self._strangers(entry)):
                whose = others[0].path or "one that release 0.1.0 did not note"
                raise InputError(
                    f"{self.folder / name}: holds the output for other images, such as {whose}; "
                    "choose another --out, or delete it"
                )

    def has_paths_of(self, entry: Entry) -> bool:
        """Whether a file is for images of ours, and not for copies of them elsewhere."""
        return bool(entry.images) and all(o.path in self._known for o in entry.images.values())

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self.folder / ".bghr-lock", blocking=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            who = "; stop it first, if it is `bghr review`" * (self._kind == LABELS)
            raise BusyError(f"{self.folder}: another process is writing here{who}") from None
        self.ledger.read()
        self.progress = Progress(self.folder / f"{self._kind}-progress")
        for name in self.ledger.names():
            discard_unfinished(self.folder / name)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                self.ledger.tidy()
                self.progress.tidy()
        finally:
            self._lock.release()

    def write(
        self,
        name: str,
        content: str | bytes | Path,
        images: Mapping[str, Path] = {},
        recipe: str = "",
    ) -> None:
        """Writes text, bytes, or a copy of a file. `images` are whose results it is."""
        data = files.encode(content) if isinstance(content, str) else content
        known = self.origins.get(data) if isinstance(data, Path) else None
        checksum = known.digest if known else digest(data)
        self.folder.mkdir(parents=True, exist_ok=True)
        entry = Entry(checksum, recipe, self._named(images))
        if self.ledger.current(name) != entry:
            self.check([name])  # the user may have been at work since the command began
            self.ledger.note(name, entry)
            write_whole(self.folder / name, data)

    def holds(self, name: str, images: Mapping[str, Path], recipe: str) -> bool:
        """Whether the file has already been made from these images by this recipe."""
        entry = self.ledger.current(name)
        return entry is not None and (entry.recipe, entry.images) == (recipe, self._named(images))

    def remove(self, names: Iterable[str]) -> None:
        """Removes earlier output, and any folder that this empties."""
        for name in sorted(names):
            self.check([name])
            (self.folder / name).unlink(missing_ok=True)
            for folder in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):
                    (self.folder / folder).rmdir()
            self.ledger.forget(name)

    def _strangers(self, entry: Entry) -> list[Origin]:
        return [origin for origin in entry.images.values() if self._known.isdisjoint(origin)]

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self.folder / name)

    def _named(self, images: Mapping[str, Path]) -> dict[str, Origin]:
        return {name: self.origins[image] for name, image in images.items()}


def check_outside(
    outputs: Iterable[Path], dataset: Dataset, inputs: Iterable[Path | str | None] = ()
) -> None:
    """Raises if an output lies where the data set was found, or is or lies in one of `inputs`."""
    images = {sample.image for split in dataset.splits.values() for sample in split}
    folders = {image.parent for image in images | {i.resolve() for i in images if i.is_symlink()}}
    protected = {
        files.absolute(path).resolve() for path in (*folders, *dataset.folders, *inputs) if path
    }

    @functools.cache
    def place(folder: Path) -> tuple[Path, set[Path]]:
        real = folder.resolve()
        return real, protected.intersection([real, *real.parents])

    for output in outputs:
        real, inside = place(output.parent)
        if inside := inside or protected.intersection([real / output.name]):
            raise InputError(
                f"{output}: lies inside the data ({min(inside)}), which is never written to; "
                "choose a place outside it"
            )


def _origin(image: Path) -> Origin:
    try:
        return Origin(str(image.resolve()), digest(image))
    except OSError:  # reported when the image is read
        return Origin(str(image.resolve()), "")
