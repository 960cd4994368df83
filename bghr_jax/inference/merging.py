"""One image's detections from those of its tiles.

NMS cannot mend an object that a seam cuts: a piece overlaps the whole too little. So two tiles'
boxes are of one object if they agree where both tiles can see. A tile gives an object at most one
box, which keeps ships that lie side by side apart.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from bghr_jax.config import Config
from bghr_jax.data.records import Detections
from bghr_jax.data.tiles import Tile, least_sides
from bghr_jax.geometry import boxes, overlapping_pairs, rotated_nms
from bghr_jax.geometry.overlap import polygon_intersection

_SEAM_MARGIN = 0.4  # of the overlap; just under half, so that neighbouring tiles' shares overlap

_AGREEMENT = 0.5  # the IoU, within the shared view, of two boxes of one object
_NEAR_SEAM = 0.1  # a box that ends within this share of its extent from a seam may be a piece
CREDIBLE = 0.5  # a box with under this share of its object's best score has no say in the shape


def merge(
    parts: Sequence[tuple[Tile, Detections]], image_size: tuple[int, int], config: Config
) -> Detections:
    """`parts` are in their tiles' own pixels."""
    margin = _SEAM_MARGIN * config.tiling.overlap if config.tiling.mind_seams else -np.inf
    placed = []
    shortest = least_sides([tile for tile, _ in parts], config.tiling)
    for (tile, found), least in zip(parts, shortest, strict=True):
        large = found.boxes[:, 2] >= least * tile.scale
        own = found.take(large & _clear_of_seams(found.boxes[:, :2], tile, image_size, margin))
        placed.append(own._replace(boxes=tile.boxes_to_image(own.boxes)))
    found = Detections(*map(np.concatenate, zip(*placed, strict=True)))
    if len(parts) > 1:
        if config.tiling.mind_seams:
            windows = np.array([tile.window for tile, _ in parts], float)
            owners = np.arange(len(parts)).repeat([len(own.scores) for own in placed])
            found = mend(found, owners, windows, image_size)
        found = found.take(
            rotated_nms(found.boxes, found.scores, config.detect.nms_iou, found.labels)
        )
    return found.take(np.argsort(-found.scores, kind="stable"))


def _clear_of_seams(
    centres: Float[np.ndarray, "n 2"], tile: Tile, image_size: tuple[int, int], margin: float
) -> Bool[np.ndarray, " n"]:
    """Whatever is centred near a seam, the next tile sees too, with more of its surroundings."""
    low = np.where(np.greater(tile.window[:2], 0), margin, -np.inf)
    high = np.where(np.less(tile.window[2:], image_size), np.subtract(tile.size, margin), np.inf)
    return np.all((centres >= low) & (centres <= high), axis=-1)


def mend(
    found: Detections,
    tiles: Int[np.ndarray, " n"],
    windows: Float[np.ndarray, "tiles 4"],
    image_size: tuple[int, int],
) -> Detections:
    """Each cut object's boxes become one: a tile's that saw it whole, or else the pieces joined."""
    hulls, views = boxes.box_to_hbox(found.boxes), windows[tiles]
    cut = _reaches_seam(hulls, views, image_size)
    pieces = np.flatnonzero(cut)
    i, j = overlapping_pairs(hulls[pieces], hulls, (found.labels[pieces], found.labels))
    pairs = np.column_stack([pieces[i], j])
    pairs = pairs[tiles[pairs[:, 0]] != tiles[pairs[:, 1]]]
    agreement = _iou_in_shared_view(boxes.box_to_quad(found.boxes[pairs]), views[pairs])
    pairs = pairs[np.argsort(-agreement)[: (agreement > _AGREEMENT).sum()]]

    mended, keep = found.boxes.copy(), np.ones(len(tiles), bool)
    for rows in _objects(pairs, tiles):
        best, *others = rows = rows[np.argsort(-found.scores[rows])]
        rows = rows[found.scores[rows] >= CREDIBLE * found.scores[best]]
        if cut[rows].all():
            mended[best] = boxes.quad_to_box(boxes.box_to_quad(found.boxes[rows]).reshape(-1, 2))
        else:
            mended[best] = found.boxes[rows[~cut[rows]][0]]
        keep[others] = False
    return found._replace(boxes=mended).take(keep)


def _reaches_seam(
    hulls: Float[np.ndarray, "n 4"], views: Float[np.ndarray, "n 4"], image_size: tuple[int, int]
) -> Bool[np.ndarray, " n"]:
    slack = _NEAR_SEAM * (hulls[:, 2:] - hulls[:, :2])
    before = (views[:, :2] > 0) & (hulls[:, :2] - slack < views[:, :2])
    after = (views[:, 2:] < image_size) & (hulls[:, 2:] + slack > views[:, 2:])
    return (before | after).any(-1)


def _iou_in_shared_view(
    quads: Float[np.ndarray, "pairs 2 4 2"], views: Float[np.ndarray, "pairs 2 4"]
) -> Float[np.ndarray, " pairs"]:
    low, high = views[..., :2].max(1), views[..., 2:].min(1)
    view = boxes.box_to_quad(boxes.hbox_to_box(np.hstack([low, np.maximum(low, high)])))
    seen = polygon_intersection(quads, view[:, None])
    shared = np.minimum(polygon_intersection(quads[:, 0], quads[:, 1]), seen.min(1))
    return boxes.divide_or_zero(shared, seen.sum(1) - shared)


def _objects(
    pairs: Int[np.ndarray, "pairs 2"], tiles: Int[np.ndarray, " n"]
) -> list[Int[np.ndarray, " boxes"]]:
    """The rows that the pairs link. A pair that would give an object two of one tile's is void."""
    objects: dict[int, frozenset[int]] = {}
    for pair in pairs.tolist():
        rows = frozenset(pair).union(*(objects.get(row, ()) for row in pair))
        if len({tiles[row] for row in rows}) == len(rows):
            objects |= dict.fromkeys(rows, rows)
    return [np.array(sorted(rows)) for rows in set(objects.values())]
