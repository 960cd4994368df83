"""Find which horizontal boxes touch, without trying every pair. NumPy only."""

import functools
import math
import operator
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

Indices = Int[np.ndarray, " pairs"]

_LEVEL_RATIO = 3  # boxes within this factor in size share a grid
_DEEPEST_LEVEL = 12
_BANDS = 255
_BATCH = 1 << 13  # candidate pairs handled at once: bounds memory, and stays in cache


def overlapping_pairs(
    a: Float[np.ndarray, "n 4"],
    b: Float[np.ndarray, "m 4"],
    groups: tuple[Int[np.ndarray, " n"], Int[np.ndarray, " m"]] | None = None,
) -> tuple[Indices, Indices]:
    """Every (i, j), once and in no set order, for which the hboxes `a[i]` and `b[j]` touch.

    `groups` gives each box of `a` and of `b` an integer, such as its class, that a pair must share.
    A box that is not finite touches nothing. The cost is near linear in the boxes plus the pairs.
    """
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    groups = groups or (np.zeros(len(a), int), np.zeros(len(b), int))
    group_a, group_b = (np.asarray(group, np.int64) for group in groups)
    rows_a, rows_b = (np.flatnonzero(np.isfinite(x).all(axis=1)) for x in (a, b))
    batches = pair_batches(
        a[rows_a].T.copy(), b[rows_b].T.copy(), group_a[rows_a], group_b[rows_b], math.inf
    )
    i, j = np.concatenate([np.zeros((2, 0), int), *batches], axis=1)
    return rows_a[i], rows_b[j]


def near_pairs(
    hboxes: Float[np.ndarray, "4 all"], count: int, most: float
) -> tuple[Indices, Indices] | None:
    """Each of the first `count` hboxes with each of the rest that it touches or nearly does.

    None if that is over `most` pairs. It takes a bit for every pair, and for thousands of boxes is
    the faster way: a table gives, as a row of bits, the boxes that reach past each band of an axis.
    """
    low = hboxes[:2].min(axis=1, keepdims=True)
    extent = hboxes[2:].max(axis=1, keepdims=True) - low + 1e-30
    starts, ends = ((hboxes.reshape(2, 2, -1) - low) * (_BANDS / extent)).astype(int)
    # Ends are counted from the far side, so that all four tests are of one form.
    edges = np.concatenate([starts, _BANDS - ends])[:, count:]
    limits = np.concatenate([ends, _BANDS - starts])[:, :count]
    others = np.arange(edges.shape[1])
    tables = np.zeros((4, _BANDS + 1, len(others) // 64 + 1), "<i8")
    for table, edge in zip(tables, edges, strict=True):
        np.add.at(table.ravel(), edge * table.shape[1] + (others >> 6), 1 << (others & 63))
    np.bitwise_or.accumulate(tables, axis=1, out=tables)
    rows = (table.take(limit, axis=0) for table, limit in zip(tables, limits, strict=True))
    near = functools.reduce(operator.iand, rows)
    places = np.flatnonzero(near != 0)
    words = near.take(places).view(np.uint8)
    if np.bitwise_count(words).sum() > most:
        return None
    bits = np.flatnonzero(np.unpackbits(words, bitorder="little").view(bool))
    return np.divmod(places[bits >> 6] << 6 | bits & 63, 64 * near.shape[1])


def pair_batches(
    a: Float[np.ndarray, "4 n"],
    b: Float[np.ndarray, "4 m"],
    group_a: Int[np.ndarray, " n"],
    group_b: Int[np.ndarray, " m"],
    size_ratio: float,
) -> Iterator[tuple[Indices, Indices]]:
    """The touching pairs of finite hboxes, a batch at a time.

    Pairs whose longer sides differ by more than `size_ratio` may be left out.
    """
    if len(group_a) * len(group_b) <= 4 * _BATCH:  # too few to repay building a grid
        touch = _touch(a[..., None], b) & (group_a[:, None] == group_b)
        yield np.divmod(np.flatnonzero(touch), len(group_b))
        return
    size_a, size_b = (np.maximum(x[2] - x[0], x[3] - x[1]) + 1e-30 for x in (a, b))
    levels = np.log(size_b.max() / size_b) / math.log(_LEVEL_RATIO)
    levels = np.minimum(levels, _DEEPEST_LEVEL).astype(int)
    for level in np.flatnonzero(np.bincount(levels)):
        rows_b = np.flatnonzero(levels == level)
        sizes = size_b[rows_b]
        comparable = (size_a >= sizes.min() / size_ratio) & (size_a <= sizes.max() * size_ratio)
        rows_a = np.flatnonzero(comparable)
        on_grid = _grid_pairs(
            a.take(rows_a, axis=1), b.take(rows_b, axis=1), group_a[rows_a], group_b[rows_b]
        )
        for i, j in on_grid:
            yield rows_a[i], rows_b[j]


def _grid_pairs(
    a: Float[np.ndarray, "4 n"],
    b: Float[np.ndarray, "4 m"],
    group_a: Int[np.ndarray, " n"],
    group_b: Int[np.ndarray, " m"],
) -> Iterator[tuple[Indices, Indices]]:
    """Touching pairs, for boxes `b` of similar size.

    `b` is sorted by group, then by the grid row and column of its top left corner. What a box of
    `a` can touch in one row is then one run of that order. Empty cells cost nothing.
    """
    reach = np.nextafter((b[2:] - b[:2]).max(axis=1, keepdims=True), math.inf)
    origin = b[:2].min(axis=1, keepdims=True)
    extent = b[:2].max(axis=1, keepdims=True) - origin + 1e-30
    stride = math.isqrt((1 << 62) // (int(max(group_b.max(), -group_b.min())) + 1))
    # Columns are free, but each row is a search: tall queries must not meet millions of them.
    tallest = (a[3] - a[1]).max(initial=0)
    cell = np.maximum([[0], [max(reach[1, 0] / 2, tallest / 256)]], extent / (stride - 2))

    def cells(points: np.ndarray) -> np.ndarray:
        return (np.minimum(np.maximum(points - origin, 0), extent) / cell).astype(np.int64)

    column, row = cells(b[:2])
    keys = (group_b.astype(np.int64) * stride + row) * stride + column
    order = np.argsort(keys)
    keys, b = keys[order], b.take(order, axis=1)

    (left, top), (right, bottom) = cells(a[:2] - reach), cells(a[2:])
    rows = np.maximum(bottom - top + 1, 0) * (group_a >= group_b.min()) * (group_a <= group_b.max())
    lines = group_a.astype(np.int64) * stride + top
    queries = np.argsort(lines * stride + left)  # searches in order are several times faster
    for query, line in _runs(queries, lines[queries], rows[queries]):
        start = np.searchsorted(keys, line * stride + left[query])
        stop = np.searchsorted(keys, line * stride + right[query], side="right")
        for i, j in _runs(query, start, np.maximum(stop - start, 0)):
            found = np.flatnonzero(_touch(a.take(i, axis=1), b.take(j, axis=1)))
            yield i[found], order[j[found]]


def _touch(a: Float[np.ndarray, "4 ..."], b: Float[np.ndarray, "4 ..."]) -> Bool[np.ndarray, "..."]:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


def _runs(
    owners: Int[np.ndarray, " n"], starts: Int[np.ndarray, " n"], lengths: Int[np.ndarray, " n"]
) -> Iterator[tuple[Indices, Indices]]:
    """Pair each owner with each of `range(start, start + length)`, in batches."""
    ends = np.cumsum(lengths)
    shifts = starts - (ends - lengths)
    first, done = 0, 0
    while first < len(ends):
        last = max(int(np.searchsorted(ends, done + _BATCH, side="right")), first + 1)
        counts = lengths[first:last]
        values = np.arange(done, ends[last - 1]) + shifts[first:last].repeat(counts)
        yield owners[first:last].repeat(counts), values
        first, done = last, ends[last - 1]
