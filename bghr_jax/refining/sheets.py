"""Gives the labels in doubt a segmenter's masks.

Such a model takes as long over an image of one object as of many. So close-ups from any number of
images are laid side by side on one sheet, which also shows it each object at a size that suits it.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from bghr_jax.data.formats.rle import EDGE_MIDDLES
from bghr_jax.data.images import PixelScaling, Raster, open_image
from bghr_jax.data.output.progress import Progress, recipe
from bghr_jax.data.records import Sample
from bghr_jax.refining import Hints, learn_classes, refine_samples
from bghr_jax.refining.class_model import Steering, Verdict
from bghr_jax.refining.masks import extreme_points
from bghr_jax.refining.segmenter import Logits, Segmenter

_ACROSS, _CELL = 8, 128  # close-ups to a sheet's side; pixels to a close-up's
_CONTEXT, _MARGIN = 1.5, 16  # a close-up spans its label's longer side times one, plus the other
_SURE = 0.9  # the confidence above which a mask is no help
_SHARE, _FEW = 0.7, _ACROSS**2  # of the labels, the most that get a mask, if that is over a sheet


class _CloseUp(NamedTuple):
    pixels: UInt8[np.ndarray, "cell cell 3"]
    prompt: Float[np.ndarray, " 4"]  # the label, in those pixels
    origin: Float[np.ndarray, " 2"]  # of the close-up, in the image
    scale: Float[np.ndarray, " 2"]  # image pixels to one of its own


def in_doubt(
    samples: Sequence[Sample],
    scaling: PixelScaling,
    hints: Hints | None = None,
    steering: Steering = Steering(),  # noqa: B008
    on_progress: Callable[[int], object] | None = None,
) -> list[Bool[np.ndarray, " n"]]:
    """The labels of which a search is least sure, but for those with a mask, or in a class that
    has been found or told to stay horizontal."""
    models = learn_classes(samples, scaling, hints, steering)
    results = refine_samples(samples, scaling, hints, on_progress, models=models)
    undecided = [c for c, m in models.items() if m.verdict.turned or m.verdict is Verdict.UNCLEAR]
    confidence = np.concatenate([result.confidence for result in results])
    labels = np.concatenate([sample.objects.labels for sample in samples])
    bare = np.array([p is None for sample in samples for p in sample.objects.polygons], bool)
    rows = np.flatnonzero(
        (confidence > 0) & (confidence < _SURE) & bare & np.isin(labels, undecided)
    )
    most = max(round(_SHARE * np.sum((confidence > 0) & (confidence < 1))), _FEW)
    chosen = np.zeros(len(labels), bool)
    chosen[rows[np.argsort(confidence[rows], kind="stable")[:most]]] = True
    return np.split(chosen, np.cumsum([len(sample.objects) for sample in samples])[:-1])


def with_masks(
    samples: Sequence[Sample],
    chosen: Sequence[Bool[np.ndarray, " n"]],
    scaling: PixelScaling,
    segmenter: Segmenter,
    progress: Progress | None = None,
    on_progress: Callable[[int], object] = lambda labels: None,
) -> list[Sample]:
    """The samples with the `polygons` and `scores` of the chosen labels' masks.

    `progress` keeps each sheet's, so that a repeated command need not find them again.
    """

    def found() -> Iterator[tuple[Float[np.ndarray, "k 2"], float]]:
        sheets = itertools.batched(_close_ups(samples, chosen, scaling), _ACROSS**2)
        for number, sheet in enumerate(sheets):
            name, made_by = f"masks/{number}", recipe(segmenter.identity, *itertools.chain(*sheet))
            if not (kept := progress.get(name, made_by) if progress else None):
                kept = list(map(np.array, zip(*_segment(sheet, segmenter), strict=True)))
                if progress:
                    progress.put(name, made_by, kept)
            on_progress(len(sheet))
            yield from zip(*kept, strict=True)

    def masked(sample: Sample, rows: Bool[np.ndarray, " n"]) -> Sample:
        polygons, scores = sample.objects.polygons.copy(), np.full(len(rows), np.nan)
        for row in np.flatnonzero(rows):
            polygon, score = next(masks)
            if score > 0:
                polygons[row], scores[row] = polygon, score
        objects = dataclasses.replace(sample.objects, polygons=polygons, scores=scores)
        return dataclasses.replace(sample, objects=objects)

    masks = found()
    return list(itertools.starmap(masked, zip(samples, chosen, strict=True)))


def outline(logits: Logits, size: tuple[int, int]) -> Float[np.ndarray, "k 2"] | None:
    """Points round a mask, drawn at that width and height, without its specks; if it has any."""
    mask = (cv2.resize(logits, size) > 0).astype(np.uint8)
    parts = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not parts:
        return None
    areas = [cv2.contourArea(part) for part in parts]
    large = [part for part, area in zip(parts, areas, strict=True) if area >= max(areas) / 4]
    return (np.concatenate(large) + EDGE_MIDDLES).reshape(-1, 2)


def _close_ups(
    samples: Sequence[Sample], chosen: Sequence[Bool[np.ndarray, " n"]], scaling: PixelScaling
) -> Iterator[_CloseUp]:
    for sample, rows in zip(samples, chosen, strict=True):
        if rows.any():
            with open_image(sample.image, scaling) as raster:
                yield from (_close_up(raster, hbox) for hbox in sample.objects.hboxes[rows])


def _close_up(raster: Raster, hbox: Float[np.ndarray, " 4"]) -> _CloseUp:
    """Past the image's border, its last pixels are repeated."""
    corners = np.clip(hbox.reshape(2, 2), 0, raster.size)
    side = _CONTEXT * np.ptp(corners, axis=0).max() + _MARGIN
    start = np.round(corners.mean(axis=0) - side / 2)
    low, high = np.maximum(start, 0), np.minimum(start + round(side), raster.size)
    first, last = np.round((np.stack([low, high]) - start) * _CELL / round(side)).astype(int)
    first = np.minimum(first, _CELL - 1)
    size = np.maximum(last - first, 1)
    pixels = raster.read((*low, *high), tuple(np.minimum(size, high - low)))
    pixels = cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_CUBIC)
    (left, top), (right, bottom) = first, _CELL - first - size
    pixels = np.pad(pixels, ((top, bottom), (left, right), (0, 0)), "edge")
    scale = (high - low) / size
    origin = low - first * scale
    return _CloseUp(pixels, ((corners - origin) / scale).ravel(), origin, scale)


def _segment(
    close_ups: Sequence[_CloseUp], segmenter: Segmenter
) -> Iterator[tuple[Float[np.ndarray, "k 2"], float]]:
    """Each one's mask, in its own image, and its score; 0 for an empty mask."""
    cells = [divmod(index, _ACROSS) for index in range(len(close_ups))]
    sheet = np.zeros((_ACROSS, _CELL, _ACROSS, _CELL, 3), np.uint8)
    for (y, x), one in zip(cells, close_ups, strict=True):
        sheet[y, :, x] = one.pixels
    corners = np.tile(np.fliplr(cells), 2)
    prompts = np.array([one.prompt for one in close_ups]) + _CELL * corners
    windows = (corners + np.array([0, 0, 1, 1])) / _ACROSS
    found = segmenter.segment(sheet.reshape(_ACROSS * _CELL, -1, 3), prompts, windows)
    for one, (logits, score) in zip(close_ups, found, strict=True):
        points = outline(logits, (_CELL, _CELL))
        if points is None:
            points, score = np.zeros((1, 2)), 0
        yield extreme_points(one.origin + points * one.scale), score
