"""Keeps a folder's label files in step with its decisions.

A decision is safe once it is in the journal. The files follow in a thread, since one of them may
hold the whole set; if that is cut short, the next command on the folder finishes it.
"""

import collections
import contextlib
import threading
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Bool

from bghr_jax.data import files
from bghr_jax.data.findings import abridge
from bghr_jax.data.output import ledger
from bghr_jax.data.output.decisions import UNWRITTEN
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.labels import save_labels
from bghr_jax.data.output.proposals import check_present
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError
from bghr_jax.reviewing.session import Session

_REST = 3  # times as long as the last writing took, so that the page is served meanwhile


class LabelFiles:
    """`problem` says why some decisions are not in the files."""

    def __init__(self, session: Session, destination: Destination) -> None:
        self._session, self._destination = session, destination
        self._folder = files.absolute(session.folder)
        unwritten = (self._folder / UNWRITTEN).exists()
        self._behind = set(session.decisions.entries if unwritten else ())
        self._seen = 0  # of the session's history
        self._samples: dict[Path, list[Sample]] = {}  # by image, which two files may share
        self._woken, self._closing = threading.Event(), threading.Event()
        self.problem: str | None = None

    def wake(self) -> None:
        if self._seen < len(self._session.history) or (self._behind and not self.problem):
            self._woken.set()

    @contextlib.contextmanager
    def following(self) -> Generator[None]:
        """Writes in a thread whenever it is woken, and once more at the end."""
        with ThreadPoolExecutor(1) as pool:
            follower = pool.submit(self._follow)
            try:
                yield
            finally:
                self._closing.set()
                self._woken.set()
        follower.result()

    def _follow(self) -> None:
        while self._woken.wait() and not self._closing.is_set():
            self._woken.clear()
            start = time.monotonic()
            self._catch_up()
            if self._closing.wait(_REST * (time.monotonic() - start)):
                break
        self._catch_up()

    def _catch_up(self) -> None:
        history, lock = self._session.history, self._session.lock
        with lock:
            self._behind.update(history[self._seen :])
            self._seen = len(history)
        try:
            self._write()
            self.problem = None
            with lock:
                if self._seen == len(history):
                    (self._folder / UNWRITTEN).unlink(missing_ok=True)
        except (InputError, OSError) as error:
            self.problem = f"the decisions are saved, but the labels lack some of them: {error}"

    def _write(self) -> None:
        """A file that has been changed elsewhere is left alone, and the others are written."""
        proposals, by_image = self._session.proposals, collections.defaultdict(list)
        for box in self._behind:
            if proposals.doubtful[box]:
                by_image[int(proposals.owners[box])].append(box)
        if by_image and not self._samples:
            for split in read_dataset(self._folder).splits.values():
                for sample in split:
                    self._samples.setdefault(sample.image, []).append(sample)
        changed, refused = [], {}
        for image, boxes in by_image.items():
            path = self._folder / proposals.images[image].file
            found, (shapes, confidence) = self._samples.get(path, []), self._session.current(image)
            wanted = np.isin(proposals.starts[image] + np.arange(len(shapes)), boxes)
            ours = [sample for sample in found if self._is_as_written(sample, image, wanted)]
            changed += [(sample, (shapes, confidence * wanted)) for sample in ours]
            if not ours:
                file = next((sample.source.file for sample in found if sample.source), path)
                refused |= dict.fromkeys(boxes, file)
        if changed:
            save_labels(changed, self._destination)
        self._behind = set(refused)
        if refused:
            self._samples = {}
            names = abridge(sorted(map(str, set(refused.values()))), 3)
            raise InputError(f"{names} changed since `bghr refine` wrote it, so it is left alone")

    def _is_as_written(self, sample: Sample, image: int, rows: Bool[np.ndarray, " n"]) -> bool:
        """Whether its file is unchanged, and was so when these rows were read."""
        proposals, source, read = self._session.proposals, sample.source, sample.objects.hboxes
        given = proposals.hboxes[proposals.rows(image)]
        if (
            not source
            or len(read) != len(given)
            or not np.allclose(read[rows], given[rows], atol=1)
        ):
            return False
        name = source.file.relative_to(self._folder).as_posix()
        return self._destination.ledger.current(name) is not None


@contextlib.contextmanager
def reviewing(folder: Path) -> Generator[tuple[Session, LabelFiles]]:
    """Holds the folder. At the end its labels show every decision, or this raises."""
    check_present(folder)
    with Destination(folder, ledger.LABELS) as destination:
        session = Session(folder)
        label_files = LabelFiles(session, destination)
        with label_files.following():
            yield session, label_files
    if label_files.problem:
        raise InputError(label_files.problem)
