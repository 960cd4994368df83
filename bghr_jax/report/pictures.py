"""Small pictures for the pages: a window of an image as JPEG, under outlines that stay sharp."""

import base64
import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from bghr_jax.data.images import PixelScaling, Raster, open_image
from bghr_jax.data.images.decoding import Size, Window
from bghr_jax.data.records import Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import hbox_to_box, quad_to_hbox
from bghr_jax.report.draw import class_colour, encode

Quads = Float[np.ndarray, "n 4 2"]

GIVEN, MADE = "#ffd60a", "#00e5ff"  # the colours of a label, and of a box that we made

_CLOSE_UP_PIXELS = 192
_OVERVIEW_PIXELS = 560
_MAX_OVERVIEW_SIDE = 2048  # of a larger scene only a part is read
_MAX_OUTLINES = 1500


class Layer(NamedTuple):
    """Outlines of one style, in the image's pixels."""

    name: str
    quads: Quads
    colour: str
    dashed: bool = False


@dataclasses.dataclass
class Picture:
    """A window of an image, shown once for each panel of layers."""

    sample: Sample
    window: Window
    pixels: int  # the most that the embedded JPEG has along a side
    panels: Sequence[Sequence[Layer]]
    caption: str
    details: Sequence[str]
    uri: str = ""  # set by `embed`


def close_up(
    sample: Sample, panels: Sequence[Sequence[Layer]], caption: str, detail: str
) -> Picture:
    """A square round all the outlines, with some of their surroundings."""
    corners = np.concatenate([layer.quads for panel in panels for layer in panel])
    cx, cy, w, h, _ = hbox_to_box(quad_to_hbox(corners.reshape(-1, 2)))
    window = _window(sample.size, cx, cy, round(max(1.3 * w, 1.3 * h, 32)))
    return Picture(sample, window, _CLOSE_UP_PIXELS, panels, caption, [detail, sample.name])


def overview(
    sample: Sample, quads: Quads, labels: Int[np.ndarray, " n"], classes: Sequence[str], detail: str
) -> Picture:
    """The whole image with outlines by class; of a large scene, a part that has some."""
    cx, cy = quads[len(quads) // 2].mean(axis=0) if len(quads) else np.array(sample.size) / 2
    window = _window(sample.size, cx, cy, _MAX_OVERVIEW_SIDE)
    hulls = quad_to_hbox(quads)
    in_sight = ((hulls[:, 2:] >= window[:2]) & (hulls[:, :2] <= window[2:])).all(axis=1)
    rows = np.flatnonzero(in_sight)[:_MAX_OUTLINES]
    if in_sight.sum() > _MAX_OUTLINES or max(sample.size) > _MAX_OVERVIEW_SIDE:
        detail += " · shown in part"
    layers = [
        Layer(classes[label], quads[rows[labels[rows] == label]], class_colour(label))
        for label in np.unique(labels[rows])
    ]
    return Picture(sample, window, _OVERVIEW_PIXELS, [layers], sample.name, [detail])


def embed(pictures: Sequence[Picture], scaling: PixelScaling) -> None:
    """Fills in each `uri`, opening each image once. Labels and results can come without images."""
    by_image: dict[Path, list[Picture]] = defaultdict(list)
    for picture in pictures:
        by_image[picture.sample.image].append(picture)
    for path, group in by_image.items():
        # The page then shows the outlines alone, and says that the image could not be read.
        with contextlib.suppress(InputError), open_image(path, scaling) as raster:
            for picture in group:
                picture.uri = _jpeg_uri(raster, picture.window, picture.pixels)


def spread(count: int, most: int) -> Int[np.ndarray, " m"]:
    """At most `most` of `count` indices, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _window(size: Size, cx: float, cy: float, side: int) -> Window:
    """A square round the point, moved and cut to lie inside the image."""
    width, height = (min(side, limit) for limit in size)
    left = int(np.clip(round(cx - width / 2), 0, size[0] - width))
    top = int(np.clip(round(cy - height / 2), 0, size[1] - height))
    return left, top, left + width, top + height


def _jpeg_uri(raster: Raster, window: Window, pixels: int) -> str:
    width, height = window[2] - window[0], window[3] - window[1]
    scale = min(1, pixels / max(width, height))
    image = raster.read(window, (max(1, round(width * scale)), max(1, round(height * scale))))
    return "data:image/jpeg;base64," + base64.b64encode(encode(image, ".jpg")).decode()
