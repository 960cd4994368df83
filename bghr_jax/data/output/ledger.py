"""The hidden list of what a command wrote in a folder, and for which images."""

import hashlib
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from bghr_jax.data.atomic import Journal

LABELS, DETECTIONS, EXPORTS = ".bghr-labels", ".bghr-detections", ".bghr-exports"
PICTURES = "pictures/"
_JOINED = {LABELS: (".bghr-review", ".bghr-pictures")}  # release 0.1.0 kept these apart


class Origin(NamedTuple):
    """An input image. It is the same one if it has kept either its place or its content."""

    path: str
    digest: str


class Entry(NamedTuple):
    """A file as it was written."""

    digest: str
    recipe: str  # a digest of what else it was made from, where that is worth knowing
    images: dict[str, Origin]  # whose results it holds, by their names in the output


class Ledger:
    """A file is noted before it is written, so a kill never leaves one that seems the user's."""

    def __init__(self, folder: Path, kind: str) -> None:
        self._folder, self._kind = folder, kind
        self._joined = [folder / name for name in _JOINED.get(kind, ())]
        self._digests: dict[tuple[str, int, int, int], str] = {}
        self.read()

    def read(self) -> None:
        self._journal = Journal(self._folder / self._kind)
        self._noted = {k: v for path in self._joined for k, v in Journal(path).items.items()}
        self._noted |= self._journal.items

    def names(self) -> list[str]:
        """The files that were written, whatever has become of them."""
        return [name for name, noted in self._noted.items() if noted is not None]

    def present(self) -> list[str]:
        """Those that are still there, changed or not."""
        return [name for name in self.names() if (self._folder / name).exists()]

    def latest(self, name: str) -> Entry | None:
        """The file's entry, even if it has been changed or deleted."""
        noted = self._noted.get(name)
        if isinstance(noted, list):
            return (self.current(name) if noted[1:] else None) or _decode(noted[0])
        return self.current(name)

    def current(self, name: str) -> Entry | None:
        """The file's entry, if it is there as it was written."""
        noted, path = self._noted.get(name), self._folder / name
        if noted is None or not path.is_file():
            return None
        if isinstance(noted, int):
            return self._from_checksum(name, noted)
        return next((e for e in map(_decode, noted) if e.digest == self._digest(name)), None)

    def note(self, name: str, entry: Entry) -> None:
        """Until the new file has taken its place, the old one is still ours."""
        self._noted[name] = [entry, *filter(None, [self.current(name)])]
        self._journal.add(name, self._noted[name])

    def forget(self, name: str) -> None:
        self._noted[name] = None
        self._journal.add(name, None)

    def tidy(self) -> None:
        latest = {name: self.latest(name) for name in self.names()}
        self._journal.rewrite({name: [entry] for name, entry in latest.items() if entry})
        for path in self._joined:
            path.unlink(missing_ok=True)

    def _digest(self, name: str) -> str:
        status = (self._folder / name).stat()
        key = name, status.st_ino, status.st_size, status.st_mtime_ns
        if key not in self._digests:
            self._digests[key] = digest(self._folder / name)
        return self._digests[key]

    def _from_checksum(self, name: str, checksum: int) -> Entry | None:
        """Release 0.1.0 noted an image's size or another file's CRC, and no origin."""
        path = self._folder / name
        if checksum != path.stat().st_size and checksum != zlib.crc32(path.read_bytes()):
            return None
        if path.parent.name == "images":
            return Entry(self._digest(name), "", {path.stem: Origin("", self._digest(name))})
        unknown = {path.stem: Origin("", "")} if self._kind == DETECTIONS else {}
        return Entry(self._digest(name), "", unknown)


def digest(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()[:32]
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def products(ledger: Path) -> set[Path]:
    """The detections and pictures that a ledger lists. One that a person changed is theirs."""
    listed = Ledger(ledger.parent, ledger.name)
    names = (n for n in listed.names() if ledger.name == DETECTIONS or n.startswith(PICTURES))
    return {ledger.parent / name for name in names if listed.current(name)}


def _decode(fields: list[Any]) -> Entry:
    content, recipe, images = fields
    return Entry(content, recipe, {name: Origin(*origin) for name, origin in images.items()})
