"""Images of any depth and any number of bands, as the 8-bit RGB that the rest of the code sees."""

import dataclasses
import functools
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, UInt8

from bghr_jax.data import files
from bghr_jax.data.findings import SEVERAL_PAGES, Findings
from bghr_jax.data.images.decoding import (
    InMemory,
    Pixels,
    Size,
    Source,
    Window,
    may_be_deep,
    open_source,
    read_header,
)
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import Array

_IMAGES_FITTED = 16
_USUAL_BANDS = 16
_PERCENTILES = (0.5, 99.5)
_USUAL_WHITES = (1.0, 255.0, 65535.0)
_PATCH, _PATCHES_ACROSS = 64, 8  # an image's values are sampled from a grid of patches


@dataclasses.dataclass(frozen=True)
class PixelScaling:
    """Which bands become red, green and blue, and which of their values become 0 and 255.

    8-bit images are never stretched. A deeper image, given no range, is stretched to its own.
    """

    bands: tuple[int, ...] = ()  # one or three, counted from 1; by default the first three
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()


class Raster:
    """An open image, from which windows can be read."""

    def __init__(self, source: Source, scaling: PixelScaling, name: object) -> None:
        self._source, self._scaling, self.size = source, scaling, source.size
        chosen = scaling.bands or ((1, 2, 3) if source.bands >= 3 else (1,))
        if len(chosen) not in (1, 3) or not all(1 <= band <= source.bands for band in chosen):
            source.close()
            raise InputError(
                f"{name}: cannot use bands {', '.join(map(str, chosen))}; "
                f"choose one or three of its bands, 1 to {source.bands}"
            )
        self._bands = [band - 1 for band in chosen]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def read(
        self, window: Window | None = None, size: Size | None = None
    ) -> UInt8[np.ndarray, "h w 3"]:
        """A window (x0, y0, x1, y1) inside the image, resized to (width, height) if given."""
        x0, y0, x1, y1 = map(int, (0, 0, *self.size) if window is None else window)
        width, height = map(int, (x1 - x0, y1 - y0) if size is None else size)
        pixels = self._source.read(self._bands, (x0, y0, x1, y1), (width, height))
        if pixels.dtype != np.uint8:
            pixels = self._stretch(pixels)
        pixels = np.ma.filled(pixels, 0)
        if pixels.shape[:2] != (height, width):
            pixels = np.atleast_3d(resize(pixels, (width, height)))
        if pixels.shape[2] == 1:
            return np.dstack([pixels] * 3)
        return pixels if pixels.flags.owndata and pixels.flags.c_contiguous else pixels.copy()

    def deep_values(self) -> Float[np.ndarray, "n 3"]:
        """A sample of the pixels that hold data; none if the image is 8-bit."""
        if self._source.dtype == np.uint8:
            return np.zeros((0, 3))
        width, height = (min(side, _PATCH) for side in self.size)
        xs = np.unique(np.linspace(0, self.size[0] - width, _PATCHES_ACROSS, dtype=int))
        ys = np.unique(np.linspace(0, self.size[1] - height, _PATCHES_ACROSS, dtype=int))
        windows = [(x, y, x + width, y + height) for y in ys.tolist() for x in xs.tolist()]
        patches = (self._source.read(self._bands, window, (width, height)) for window in windows)
        values = np.concatenate(
            [np.asarray(patch, float)[self._has_data(patch).all(axis=-1)] for patch in patches]
        )
        return np.broadcast_to(values, (len(values), 3))

    @functools.cached_property
    def _range(self) -> tuple[Sequence[float], Sequence[float]]:
        given = self._scaling
        return (given.low, given.high) if given.low else _fit_range(self.deep_values())

    def _has_data(self, pixels: Pixels) -> Bool[np.ndarray, "h w bands"]:
        values, nodata = np.asarray(pixels), self._source.nodata
        valid = np.isfinite(values) & ~np.ma.getmask(pixels)
        return valid if nodata is None else valid & (values != nodata)

    def _stretch(self, pixels: Pixels) -> UInt8[np.ndarray, "h w bands"]:
        low, high = np.array(self._range, np.float32)
        if (low == low[0]).all() and (high == high[0]).all():
            low, high = low[:1], high[:1]  # keeps a grey image to one band
        values = np.where(self._has_data(pixels), pixels, low)
        return stretch(values, low, high).astype(np.uint8, order="C")


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Shrinks by area, and enlarges bilinearly."""
    import cv2

    shrinks = size[0] * size[1] < pixels.shape[0] * pixels.shape[1]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def stretch(values: Array, low: np.ndarray, high: np.ndarray) -> Array:
    """Whole numbers from 0 at `low` to 255 at `high`. Takes NumPy or JAX arrays."""
    return ((values.clip(low, high) - low) * (255 / (high - low))).round()


def open_image(image: Path | str | np.ndarray, scaling: PixelScaling) -> Raster:
    """Opens a file, upright by its orientation, or an array [h, w], [h, w, c] or [c, h, w]."""
    if isinstance(image, Path | str):
        return Raster(open_source(Path(image)), scaling, image)
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "buif":
        raise InputError(
            "an image array holds numbers as [height, width] or [height, width, bands], "
            f"not {pixels.dtype} as {list(pixels.shape)}"
        )
    if _has_bands_first(pixels.shape):
        pixels = np.moveaxis(pixels, 0, -1)
    return Raster(InMemory(pixels), scaling, "the image array")


def read_image(path: Path | str, scaling: PixelScaling) -> UInt8[np.ndarray, "h w 3"]:
    with open_image(path, scaling) as raster:
        return raster.read()


def fit_scaling(paths: Iterable[Path], bands: Sequence[int] | None = None) -> PixelScaling:
    """One scaling for a set of images, from an even sample of them."""
    paths, scaling = list(map(Path, paths)), PixelScaling(tuple(bands or ()))
    values = [np.zeros((0, 3))]
    for path in filter(may_be_deep, paths[:: len(paths) // _IMAGES_FITTED + 1]):
        with open_image(path, scaling) as raster:
            values.append(raster.deep_values())
    if not any(map(len, values)):
        return scaling
    return PixelScaling(scaling.bands, *_fit_range(np.concatenate(values)))


def find_images(paths: Iterable[Path | str], skip: Container[Path] = ()) -> dict[str, Path]:
    """The files given, and the images under the folders given, each under a name of its own."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        images = list(filter(files.is_image, files.walk(path))) if path.is_dir() else [path]
        if not images:
            raise InputError(f"{path}: holds no {files.IMAGE_FORMATS} image")
        found |= {files.absolute(image): image for image in images}
    found = {place: image for place, image in found.items() if place not in skip}
    return dict(zip(files.unique_names(list(found)), found.values(), strict=True))


def page_warnings(paths: Iterable[Path]) -> tuple[str, ...]:
    findings = Findings()
    for path in paths:
        with findings.collecting():  # an unreadable image is reported when it is read
            if (pages := read_header(path).pages) > 1:
                findings.warn(SEVERAL_PAGES, f"{path} has {pages}")
    return findings.warnings


def _has_bands_first(shape: tuple[int, ...]) -> bool:
    """As PyTorch and rasterio have them: the first axis is too short for a height, the last not."""
    if len(shape) != 3 or shape[2] <= 4:
        return False
    return shape[0] < min(shape[1:]) and (
        shape[0] <= _USUAL_BANDS or 4 * shape[0] <= min(shape[1:])
    )


def _fit_range(values: Float[np.ndarray, "n 3"]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A usual range if the values fill it, as a converted photograph's do; else percentiles."""
    if not len(values):
        return (0.0,) * 3, (1.0,) * 3
    low, high = np.percentile(values, _PERCENTILES, axis=0)
    for white in _USUAL_WHITES:
        if values.min() >= 0 and values.max() <= white and (high - low).max() > white / 3:
            return (0.0,) * 3, (white,) * 3
    flat = high - low <= 1e-6 * np.abs(low)
    high = np.where(flat, low + np.maximum(np.abs(low), 1), high)
    return tuple(low.tolist()), tuple(high.tolist())
