"""Windows of the set's images, as JPEG for the page."""

import collections
import threading
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from bghr_jax.data.images import Raster, open_image
from bghr_jax.data.images.decoding import Window
from bghr_jax.data.output.proposals import Proposals
from bghr_jax.report.draw import encode

_CONTEXT, _LEAST_SIDE = 2.6, 48  # of a close-up: over its label's longer side, and in pixels
_KEPT_IMAGES, _KEPT_PIXELS = 32, 2**27


class Pixels:
    """Keeps the latest images open: a sheet's close-ups often share a large one."""

    def __init__(self, folder: Path, proposals: Proposals) -> None:
        self._folder, self._proposals = folder, proposals
        self._open: dict[int, Raster] = {}  # the least recently used first
        self._lock, self._opening = threading.Lock(), collections.defaultdict(threading.Lock)

    def window_of(self, box: int) -> Window:
        """The part of its image that lies in a square round a box's label."""
        hbox, image = (
            self._proposals.hboxes[box],
            self._proposals.images[self._proposals.owners[box]],
        )
        centre = (hbox[:2] + hbox[2:]) / 2
        reach = max(_CONTEXT * max(hbox[2:] - hbox[:2]), _LEAST_SIDE) / 2
        corners = np.floor(centre - reach), np.ceil(centre + reach)
        x0, y0, x1, y1 = (
            np.clip(corners, 0, (image.width, image.height)).astype(int).ravel().tolist()
        )
        return x0, y0, x1, y1

    def read(self, image: int, window: Window) -> UInt8[np.ndarray, "h w 3"]:
        return self._raster(image).read(window)

    def jpeg(self, image: int, window: Window, side: int) -> bytes:
        """With its longer side `side`. It is enlarged here, since browsers do that poorly."""
        sides = np.subtract(window[2:], window[:2])
        width, height = np.maximum(sides * side / sides.max(), 1).round().astype(int).tolist()
        pixels = self._raster(image).read(window, (width, height) if side < sides.max() else None)
        return encode(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC), ".jpg")

    def _raster(self, image: int) -> Raster:
        with self._opening[image]:
            path = self._folder / self._proposals.images[image].file
            raster = self._open.get(image) or open_image(path, self._proposals.scaling)
            with self._lock:
                self._open.pop(image, None)
                while self._open and self._full():
                    del self._open[next(iter(self._open))]  # closed once no thread is reading it
                self._open[image] = raster
        return raster

    def _full(self) -> bool:
        pixels = sum(raster.size[0] * raster.size[1] for raster in self._open.values())
        return len(self._open) >= _KEPT_IMAGES or pixels > _KEPT_PIXELS
