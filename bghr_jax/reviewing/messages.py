"""What the server tells the page, as plain values."""

from typing import Any

import numpy as np

from bghr_jax.data.output.ledger import digest
from bghr_jax.report.draw import class_colour
from bghr_jax.reviewing import outlook
from bghr_jax.reviewing.session import ACCEPTED, BAD, CORRECTED, OPEN, SKIPPED, Session, least
from bghr_jax.reviewing.turning import turns


def about(session: Session) -> dict[str, Any]:
    proposals, folder = session.proposals, session.folder.resolve()
    return {
        "name": folder.name,
        # A box's number means the same for as long as this does.
        "edition": digest(b"".join([bytes(folder), proposals.starts.data, proposals.hboxes.data])),
        "refinement": digest(proposals.boxes.tobytes()),
        "classes": [(name, class_colour(label)) for label, name in enumerate(proposals.classes)],
        "boxes": int(proposals.doubtful.sum()),
        "images": len(proposals.images),
    }


def box(session: Session, index: int) -> dict[str, Any]:
    proposals = session.proposals
    owner, label = int(proposals.owners[index]), int(proposals.labels[index])
    image, hbox = proposals.images[owner], proposals.hboxes[index]
    return {
        "id": index,
        "image": owner,
        "name": image.name,
        "size": (image.width, image.height),
        "row": int(index - proposals.starts[owner]),
        "label": label,
        "hbox": hbox.tolist(),
        "proposal": proposals.boxes[index].tolist(),
        "confidence": float(proposals.confidence[index]),
        "decision": session.decisions.get(index),
        "window": session.pixels.window_of(index),
        "turns": turns(hbox, float(proposals.roundness[label])).round(4).tolist(),
    }


def neighbours(session: Session, index: int, count: int) -> list[tuple]:
    """The nearest boxes of the same image: number, shape, and state if it is under review."""
    proposals = session.proposals
    owner = proposals.owners[index]
    start, (boxes, _) = int(proposals.starts[owner]), session.current(owner)
    rows = least(np.linalg.norm(boxes[:, :2] - proposals.boxes[index, :2], axis=1), count)

    def state(box: int) -> str | None:
        decision = session.decisions.get(box)
        return (decision.kind if decision else "") if proposals.doubtful[box] else None

    return [
        (start + row, boxes[row].round(3).tolist(), state(start + row))
        for row in rows.tolist()
        if start + row != index
    ]


def progress(session: Session) -> dict[str, Any]:
    """Counts by class, and the bad boxes to expect: in all, and from the most doubtful up."""
    counts = session.counts()
    left, good = counts[OPEN] + counts[SKIPPED], counts[ACCEPTED] + counts[CORRECTED]
    bad, low, high = outlook.estimate(left, good, counts[BAD])
    columns = {
        "open": counts[OPEN],
        "skipped": counts[SKIPPED],
        "reviewed": good + counts[BAD],
        "corrected": counts[CORRECTED] + counts[BAD],
        "bad": bad,
    }
    return {
        "classes": {name: column.sum(axis=1).round(2).tolist() for name, column in columns.items()},
        "found": int(counts[BAD].sum()),
        "range": (low, high),
        "curve": np.column_stack([left.sum(axis=0), bad.sum(axis=0)]).cumsum(0).round(2).tolist(),
    }
