"""What a person decided about refined boxes, kept in the output folder for good.

A decision belongs to an image and a horizontal label, not to a row, so it outlives changes to the
set. One whose label has gone stays in the file, and counts again if the label comes back.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bghr_jax.data.atomic import Journal
from bghr_jax.data.output.proposals import Image, Proposals

DECISIONS = ".bghr-decisions"
UNWRITTEN = ".bghr-unwritten"  # is there for as long as the label files may lack a decision
_TOLERANCE = 1.0  # pixels by which a label may move, as when a tool rounds it, and be the same one

Box = tuple[float, float, float, float, float]


class Decision(NamedTuple):
    kind: Literal["accepted", "corrected", "skipped"]
    box: Box


class Entry(NamedTuple):
    """A decision, with the label and the proposal that it was made on."""

    turn: int  # later ones win
    origin: str
    digest: str
    row: int
    hbox: Sequence[float]
    proposal: Box
    confidence: float
    decision: Decision | None  # None once it has been taken back

    @property
    def settled(self) -> Box | None:
        """The box that the person vouches for, if any."""
        return self.decision.box if self.decision and self.decision.kind != "skipped" else None


class Decisions:
    """`entries` are by a label's place in the whole set. `strays` counts those with no label."""

    def __init__(
        self,
        folder: Path,
        images: Sequence[Image],
        starts: Int[np.ndarray, " images+1"],
        hboxes: Float[np.ndarray, "n 4"],
    ) -> None:
        self._journal = Journal(folder / DECISIONS).intact()
        saved = sorted(map(_decode, self._journal.items.values()), key=lambda entry: entry.turn)
        self.turn = saved[-1].turn if saved else 0
        self.entries: dict[int, Entry] = {}
        self.strays = 0
        known = {mark: i for i, m in enumerate(images) for mark in _marks(m.origin, m.digest)}
        for entry in saved:
            marks = _marks(entry.origin, entry.digest)
            image = next((known[mark] for mark in marks if mark in known), None)
            own = hboxes[:0] if image is None else hboxes[starts[image] : starts[image + 1]]
            if image is not None and (row := _find(entry, own)) is not None:
                self.entries[int(starts[image]) + row] = entry
            else:
                self.strays += entry.settled is not None

    def get(self, index: int) -> Decision | None:
        entry = self.entries.get(index)
        return entry.decision if entry else None

    def put(self, decided: Mapping[int, Decision | None], proposals: Proposals) -> None:
        """All of them are on the disk when this returns, or none is."""
        entries = {}
        for turn, (index, decision) in enumerate(decided.items(), self.turn + 1):
            owner = proposals.owners[index]
            image, row = proposals.images[owner], int(index - proposals.starts[owner])
            seen = (c[index].tolist() for c in (proposals.hboxes, proposals.boxes))
            confidence = float(proposals.confidence[index])
            entries[index] = Entry(
                turn, image.origin, image.digest, row, *seen, confidence, decision
            )
        self._journal.path.with_name(UNWRITTEN).touch()
        self._journal.commit({f"{e.origin} {e.row} {e.hbox}": e for e in entries.values()})
        self.entries |= entries
        self.turn += len(entries)


def _marks(origin: str, digest: str) -> tuple[object, ...]:
    """An image is the same one if it has kept its place, or else its content."""
    return origin, (digest, Path(origin).name), digest


def _find(entry: Entry, hboxes: Float[np.ndarray, "n 4"]) -> int | None:
    """The row of the nearest label; among equals, that nearest to the row that it had."""
    if entry.row < len(hboxes) and hboxes[entry.row].tolist() == entry.hbox:
        return entry.row
    gaps = abs(hboxes - entry.hbox).max(axis=1)
    nearest = np.flatnonzero(gaps == gaps.min(initial=_TOLERANCE))
    return int(nearest[abs(nearest - entry.row).argmin()]) if len(nearest) else None


def _decode(fields: list) -> Entry:
    entry = Entry(*fields)
    decided = entry.decision
    return entry._replace(decision=decided and Decision(decided[0], tuple(decided[1])))
