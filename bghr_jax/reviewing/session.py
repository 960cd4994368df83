"""A folder under review: which boxes to show next, what was decided, and how far the work is."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.data.output.decisions import Decision, Decisions
from bghr_jax.data.output.proposals import Proposals
from bghr_jax.geometry.overlap import host_iou
from bghr_jax.reviewing import outlook
from bghr_jax.reviewing.pixels import Pixels

View = Literal["doubtful", "random", "reviewed", "skipped"]
OPEN, SKIPPED, ACCEPTED, CORRECTED, BAD, FIXED = _STATES = range(6)  # FIXED is not up for review
_STATE_OF = {None: OPEN, "skipped": SKIPPED, "accepted": ACCEPTED, "corrected": CORRECTED}
_IN_VIEW = {"reviewed": (ACCEPTED, BAD), "skipped": (SKIPPED, SKIPPED)}  # first and last state


class Change(NamedTuple):
    box: int
    before: Decision | None  # as the page last saw it
    after: Decision | None


class Filter(NamedTuple):
    view: View = "doubtful"
    label: int | None = None
    image: int | None = None
    text: str = ""  # a part of the image's name


class Sheet(NamedTuple):
    boxes: list[int]
    cursor: float | None  # where the next sheet starts; None if this is the last


class Session:
    """Boxes are known by their place in the whole set. Any thread may call any method."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.proposals = folder, (proposals := Proposals.read(folder))
        self.decisions = Decisions(folder, proposals.images, proposals.starts, proposals.hboxes)
        self.pixels = Pixels(folder, proposals)
        self.lock = threading.RLock()
        self.history: list[int] = []  # the boxes decided since the start, in turn
        count = len(proposals.labels)
        self._states = np.where(proposals.doubtful, OPEN, FIXED).astype(np.int8)
        self._names = [image.name.casefold() for image in proposals.images]
        self._bins = outlook.bin_of(proposals.confidence)
        self._recency = np.zeros(count)
        self._ranks = {  # no two boxes of a view have the same
            "doubtful": proposals.confidence + np.arange(count) * 1e-14,
            "random": np.random.default_rng(0).random(count),
        }
        shape = len(_STATES), len(proposals.classes), outlook.BINS
        cells = np.ravel_multi_index((self._states, proposals.labels, self._bins), shape)
        self._counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        self._note([box for box in self.decisions.entries if proposals.doubtful[box]])

    def decide(self, changes: Iterable[Change]) -> list[int]:
        """Saves the changes, but for those to boxes that another page has changed meanwhile.

        Returns those boxes. To send the same changes again does no harm.
        """
        with self.lock:
            new = [change for change in changes if change.after != self.decisions.get(change.box)]
            fresh = {c.box: c.after for c in new if c.before == self.decisions.get(c.box)}
            if fresh:
                self.decisions.put(fresh, self.proposals)
                self._note(list(fresh))
                self.history += fresh
            return [change.box for change in new if change.box not in fresh]

    def sheet(self, filter: Filter, count: int, after: float = -np.inf) -> Sheet:
        with self.lock:
            ranks = self._ranks.get(filter.view, self._recency)
            boxes = np.flatnonzero(self._matching(filter) & (ranks > after))
            chosen = boxes[least(ranks[boxes], count)]
            return Sheet(chosen.tolist(), float(ranks[chosen[-1]]) if len(boxes) > count else None)

    def count(self, filter: Filter) -> int:
        return int(self._matching(filter).sum())

    def images(self, filter: Filter, count: int) -> list[tuple[int, int]]:
        """The images that have the most doubt in them, each with its number of matching boxes."""
        boxes = np.flatnonzero(self._matching(filter._replace(image=None)))
        owners, doubt = self.proposals.owners[boxes], (1 - self.proposals.confidence[boxes]) ** 4
        doubts, sizes = np.bincount(owners, doubt), np.bincount(owners)
        return [(int(i), int(sizes[i])) for i in least(-doubts, count) if sizes[i]]

    def counts(self) -> Int[np.ndarray, "states classes bins"]:
        with self.lock:
            return self._counts.copy()

    def current(self, image: int) -> tuple[Float[np.ndarray, "n 5"], Float[np.ndarray, " n"]]:
        """An image's boxes and their confidence, which is 1 where a person vouches for the box."""
        rows = self.proposals.rows(image)
        boxes, confidence = (
            self.proposals.boxes[rows].copy(),
            self.proposals.confidence[rows].copy(),
        )
        with self.lock:
            for row in np.flatnonzero(_among(self._states[rows], "reviewed")).tolist():
                boxes[row], confidence[row] = self.decisions.entries[rows.start + row].settled, 1
        return boxes, confidence

    def _matching(self, filter: Filter) -> Bool[np.ndarray, " n"]:
        proposals, mask = self.proposals, _among(self._states, filter.view)
        if filter.label is not None:
            mask &= proposals.labels == filter.label
        if filter.image is not None:
            mask &= proposals.owners == filter.image
        elif text := filter.text.casefold():
            mask &= np.array([text in name for name in self._names])[proposals.owners]
        return mask

    def _note(self, boxes: Sequence[int]) -> None:
        """Brings the states and counts up to date with these boxes' decisions."""
        if not boxes:
            return
        entries = [self.decisions.entries[box] for box in boxes]
        states = np.array([_STATE_OF[e.decision and e.decision.kind] for e in entries])
        pairs = np.array([(e.proposal, e.settled or e.proposal) for e in entries])
        states[host_iou(pairs[:, 0], pairs[:, 1]) < outlook.BAD_IOU] = BAD
        cells = self.proposals.labels[boxes], self._bins[boxes]
        np.subtract.at(self._counts, (self._states[boxes], *cells), 1)
        np.add.at(self._counts, (states, *cells), 1)
        self._states[boxes], self._recency[boxes] = states, [-entry.turn for entry in entries]


def _among(states: Int[np.ndarray, " n"], view: View) -> Bool[np.ndarray, " n"]:
    first, last = _IN_VIEW.get(view, (OPEN, OPEN))
    return (states >= first) & (states <= last)


def least(values: Float[np.ndarray, " n"], count: int) -> Int[np.ndarray, " m"]:
    """The places of the smallest values, in order."""
    some = np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))
    return some[np.argsort(values[some], kind="stable")]
