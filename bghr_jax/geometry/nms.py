"""Exact greedy non-maximum suppression of any number of boxes, in NumPy: nothing is compiled.

A keep mask is the greedy one exactly when no two kept boxes overlap and every other box overlaps a
better kept one. So only the overlaps of kept boxes are ever needed. Each round guesses which boxes
those are (the leaders), measures their overlaps, and works out what the known overlaps imply. It
ends when every box left standing is a leader. A bad guess costs time and never changes the answer.
"""

import itertools
import math

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import Array
from bghr_jax.geometry.overlap import Frame, frames_iou, shared_area_bound
from bghr_jax.geometry.pairs import pair_batches

Ranks = Int[np.ndarray, " k"]  # boxes by their place in the order of falling score
Edges = Int[np.ndarray, "2 edges"]  # the ranks of a better box and of a worse one that it overlaps

_CHEAP_PAIRS = 1024  # pairs that take about as long to measure as a round takes to set up
_PILE = 64  # boxes in one place


def rotated_nms(
    boxes: Float[Array, "n 5"],
    scores: Float[Array, " n"],
    iou_threshold: float,
    labels: Int[Array, " n"] | None = None,
) -> Bool[np.ndarray, " n"]:
    """Keep each box unless a better kept box of its label has an IoU above the threshold with it.

    Of equal scores the earlier is better. A box with no area, or not finite, overlaps nothing.
    """
    boxes, scores = np.asarray(boxes), np.asarray(scores, np.float64)
    labels = np.zeros(scores.shape, int) if labels is None else np.asarray(labels, int)
    keep = np.ones(scores.shape, bool)
    if not (boxes.size or scores.size):
        return keep
    if boxes.shape[1:] != (5,) or not scores.shape == labels.shape == boxes.shape[:1]:
        raise InputError(
            "rotated_nms needs boxes [N, 5], scores [N] and labels [N]; "
            f"got {boxes.shape}, {scores.shape} and {labels.shape}"
        )
    if not iou_threshold >= 0:
        raise InputError(f"the IoU threshold must be 0 or more; got {iou_threshold}")
    fields = np.ascontiguousarray(boxes.T, np.promote_types(boxes.dtype, np.float32))
    order = _best_first(scores)
    order = order[(np.isfinite(fields).all(axis=0) & fields[2:4].all(axis=0))[order]]
    if len(order) > 1:
        frames = np.array(Frame.of(fields.take(order, axis=1).T))
        keep[order] = _greedy(frames, labels[order], float(iou_threshold))
    return keep


def pairs_above(
    a: Float[np.ndarray, "n 5"],
    b: Float[np.ndarray, "m 5"],
    labels: tuple[Int[np.ndarray, " n"], Int[np.ndarray, " m"]],
    threshold: float,
) -> Int[np.ndarray, "2 pairs"]:
    """Each (i, j) of finite boxes with one label and an IoU above a positive threshold."""
    frames, shift = np.array(Frame.of(np.concatenate([a, b]))), np.array([[0], [len(a)]])
    hulls = np.split(Frame(*frames).hulls, [len(a)], axis=1)
    batches = pair_batches(hulls[0], hulls[1], *labels, 2 / threshold)
    found = (_overlaps(frames, np.array(pairs) + shift, threshold) - shift for pairs in batches)
    return np.concatenate([np.zeros((2, 0), int), *found], axis=1)


def _best_first(scores: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """A stable descending argsort, from two vectorised sorts: several times faster than NumPy's."""
    order = np.argsort(-scores)
    ranked = scores[order]
    tie_group = np.cumsum(ranked != np.concatenate([ranked[:1], ranked[:-1]]))
    return np.sort(tie_group << 32 | order) & 0xFFFFFFFF


def _greedy(
    frames: Float[np.ndarray, "6 n"], labels: Int[np.ndarray, " n"], threshold: float
) -> Bool[np.ndarray, " n"]:
    """The keep mask of boxes that are sorted best first."""
    hulls, places = Frame(*frames).hulls, _places(Frame(*frames), labels)
    # A box has at most 2 / ratio of its area in a hull that is `ratio` times shorter than its own.
    size_ratio = 2 / threshold if threshold else math.inf
    standing = np.ones(len(labels), bool)
    leads, gone, edges = ~standing, ~standing, np.zeros((2, 0), int)
    for turn in itertools.count():
        waiting = np.flatnonzero(standing & ~leads)
        if not len(waiting):
            break
        # Nothing before the first waiting box can change, so what those boxes suppress is gone.
        gone[edges[1].compress(standing[edges[0]] & (edges[0] < waiting[0]))] = True
        edges = edges.compress(~(gone[edges[0]] | gone[edges[1]]), axis=1)
        rivals = np.flatnonzero(~gone)

        new = _guess(waiting, places, max(_CHEAP_PAIRS, int(leads.sum())))
        if len(waiting) > _PILE * len(new):  # a wrong leader is dear here, so thin them out first
            new = new[_greedy(frames[:, new], labels[new], threshold)]
        if turn > 3:  # a deep pile or a long chain; this bounds the number of rounds by log n
            new = np.union1d(new, rivals[~leads[rivals]][: 2 ** (turn - 1)])

        found = [edges]
        a, b = hulls.take(new, axis=1), hulls.take(rivals, axis=1)
        for i, j in pair_batches(a, b, labels[new], labels[rivals], size_ratio):
            pairs = np.array([new[i], rivals[j]])
            found.append(_overlaps(frames, pairs.compress(pairs[0] < pairs[1], axis=1), threshold))
        edges, leads[new] = np.concatenate(found, axis=1), True
        standing = _standing(edges, leads) & ~gone
    return standing


def _places(box: Frame, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """A hash of label, size and position, which duplicates of one object are likely to share."""
    scale = np.log2(box.half_w) / 2 + np.log2(box.half_h) / 2
    octave = np.round(scale - scale.mean())
    cell = np.exp2(octave + scale.mean() + 1.5)
    x, y = (np.clip(v / cell, -1e9, 1e9).astype(int) for v in (box.x, box.y))
    return x * 73_856_093 + y * 19_349_663 + octave.astype(int) * 83_492_791 + labels * 49_979_687


def _guess(waiting: Ranks, places: Int[np.ndarray, " n"], cheap_pairs: int) -> Ranks:
    """The best box in each place, or all of them if that is cheaper than another round."""
    slots = places[waiting] & ((2 << len(waiting).bit_length()) - 1)
    crowds = np.bincount(slots)
    if crowds @ crowds <= cheap_pairs:
        return waiting
    best = np.full(len(crowds), len(places))
    np.minimum.at(best, slots, waiting)
    return waiting[best[slots] == waiting]


def _overlaps(frames: Float[np.ndarray, "6 n"], pairs: Edges, threshold: float) -> Edges:
    """Those of the pairs whose IoU is above the threshold."""
    fields = frames.take(pairs, axis=1)
    a, b = Frame(*fields[:, 0]), Frame(*fields[:, 1])
    most = shared_area_bound(a, b)
    possible = np.flatnonzero(most * (1.001 + threshold) > threshold * (a.area + b.area))
    if not len(possible):
        return pairs[:, :0]
    fields = fields.take(possible, axis=2)
    iou = frames_iou(Frame(*fields[:, 0]), Frame(*fields[:, 1]))
    return pairs.take(possible[iou > threshold], axis=1)


def _standing(edges: Edges, leads: Bool[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """What greedy suppression keeps if these are all the overlaps. Only leaders suppress."""
    among_leaders = edges.compress(leads[edges[1]], axis=1)
    fallen = set()
    for better, worse in zip(*among_leaders[:, np.argsort(among_leaders[0])].tolist(), strict=True):
        if better not in fallen:
            fallen.add(worse)
    standing = np.ones_like(leads)
    standing[list(fallen)] = False
    standing[edges[1].compress(standing[edges[0]])] = False
    return standing
