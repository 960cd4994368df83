"""COCO's run-length masks: the lengths of runs of 0 and of 1 in turn, down each column."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

EDGE_MIDDLES = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])  # of a pixel


def border_points(counts: str | Sequence[int], height: int, width: int) -> Float[np.ndarray, "n 2"]:
    """Points whose convex hull is the mask's. The mask itself is never drawn."""
    lengths = _decompress(counts) if isinstance(counts, str) else counts
    if min([height - 1, width - 1, *lengths]) < 0 or sum(lengths) != height * width:
        raise ValueError(f"the mask's `counts` do not fill its `size`, {height} by {width}")
    bounds = np.cumsum(lengths[: len(lengths) // 2 * 2], dtype=np.int64).reshape(-1, 2)
    first, last = (bounds[bounds[:, 0] < bounds[:, 1]] - [0, 1]).T
    # A run that passes into other columns also touches the image's bottom and top.
    wraps = first // height < last // height
    tops = np.concatenate([first[wraps] // height + 1, last[wraps] // height]) * height
    x, y = np.divmod(np.concatenate([first, last, tops, tops - 1]), height)
    return (np.column_stack([x, y])[:, None] + EDGE_MIDDLES).reshape(-1, 2)


def _decompress(text: str) -> list[int]:
    """Signed numbers, five bits to a letter; from the fourth on, less the one two before."""
    lengths: list[int] = []
    value = shift = 0
    for code in (ord(letter) - ord("0") for letter in text):
        if not 0 <= code < 64 or shift > 60:
            raise ValueError("the mask's `counts` are not in COCO's compressed form")
        value, shift = value | (code & 0x1F) << shift, shift + 5
        if not code & 0x20:
            value -= 1 << shift if code & 0x10 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
