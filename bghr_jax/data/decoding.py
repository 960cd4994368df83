"""Image files as arrays of their own type, upright: whole by Pillow, or by window with rasterio."""

import contextlib
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Shaped
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from bghr_jax.data import limits
from bghr_jax.errors import InputError

Window = tuple[int, int, int, int]  # x0, y0, x1, y1
Size = tuple[int, int]  # width, height
Pixels = Shaped[np.ndarray, "h w bands"]

Image.MAX_IMAGE_PIXELS = None  # aerial scenes pass Pillow's limit; ours are in `limits`
TiffImagePlugin.READ_LIBTIFF = True  # Pillow's own decoder fails on band-interleaved files
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)  # it logs multi-band files

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_MODES = ("I;16", "I;16B", "F")
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_WINDOWED_ABOVE = 2**26  # pixels
_GDAL_NODATA_TAG = 42113
_GDAL_CACHE_BYTES = 2**28
_TO_UPRIGHT = {  # by EXIF orientation; 5 to 8 swap width and height
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Source(Protocol):
    """An open image."""

    size: Size
    bands: int
    dtype: np.dtype
    nodata: float | None

    def read(self, bands: list[int], window: Window, size: Size) -> Pixels:
        """The window's pixels. A source that can shrink them to `size` as it reads does so."""

    def close(self) -> None: ...


class InMemory:
    """A source that holds all its pixels."""

    def __init__(self, pixels: np.ndarray, nodata: float | None = None) -> None:
        self._pixels = np.atleast_3d(pixels)
        height, width, self.bands = self._pixels.shape
        self.size, self.dtype, self.nodata = (width, height), pixels.dtype, nodata

    def read(self, bands: list[int], window: Window, size: Size) -> Pixels:
        x0, y0, x1, y1 = window
        pixels = self._pixels[y0:y1, x0:x1]
        return pixels if bands == list(range(self.bands)) else pixels[..., bands]

    def close(self) -> None:
        pass


class WindowedTiff:
    """A source that reads only what is asked for."""

    def __init__(self, path: Path) -> None:
        self._path, self._file, self._lock = path, open_geotiff(path), threading.Lock()
        self.size, self.nodata = (self._file.width, self._file.height), self._file.nodata
        self.bands, self._palette = self._file.count, None
        _check_pixels(path, self.size, limits.IMAGE_PIXELS)
        if "complex" in self._file.dtypes[0]:
            raise InputError(f"{path}: the pixels are complex numbers; save their amplitude")
        self.dtype = np.dtype(self._file.dtypes[0])
        if self._file.colorinterp[0].name == "palette":
            self._palette = np.array(list(self._file.colormap(1).values()), np.uint8)
            self.bands, self.dtype = 3, self._palette.dtype

    def read(self, bands: list[int], window: Window, size: Size) -> Pixels:
        from rasterio.enums import Resampling

        x0, y0, x1, y1 = window
        shape = min(size[1], y1 - y0), min(size[0], x1 - x0)
        where = {"window": ((y0, y1), (x0, x1)), "out_shape": shape}
        with self._lock, _readable(self._path):
            if self._palette is not None:
                return self._palette[:, bands][self._file.read(1, **where)]
            indexes = [band + 1 for band in bands]
            return np.dstack(self._file.read(indexes, resampling=Resampling.average, **where))

    def close(self) -> None:
        self._file.close()


def open_source(path: Path) -> Source:
    with _readable(path), _open_with_pillow(path) as image:
        if image is None:
            return WindowedTiff(path)
        if _is_deep_colour_png(image):
            return InMemory(_decode_deep_colour_png(path))
        nodata = getattr(image, "tag_v2", {}).get(_GDAL_NODATA_TAG)
        turn = _TO_UPRIGHT.get(_orientation(image))
        upright = image if turn is None else image.transpose(turn)
        if upright.mode not in ("L", "RGB", "RGBA", *_DEEP_MODES):
            upright = upright.convert("RGBA" if upright.mode in ("P", "PA") else "RGB")
        return InMemory(np.asarray(upright), None if nodata is None else float(nodata))


def read_header(path: Path, *, verify: bool = False) -> tuple[Size, bool]:
    """An image's upright size, and whether that is a quarter turn from how it is stored.

    To `verify` costs little: only a file that does not end as it should is decoded.
    """
    with _readable(path), _open_with_pillow(path) as image:
        if image is None:
            with contextlib.closing(WindowedTiff(path)) as tiff:
                return tiff.size, False
        turned = _orientation(image) >= 5
        if verify and _looks_cut_short(image):
            image.load()
        return (image.height, image.width) if turned else image.size, turned


def may_be_deep(path: Path) -> bool:
    """False where the header alone shows that the image has 8 bits to a band."""
    with _readable(path), _open_with_pillow(path) as image:
        return image is None or image.mode in _DEEP_MODES or _is_deep_colour_png(image)


def open_geotiff(path: Path) -> Any:
    """The file as a rasterio data set."""
    try:
        import rasterio
    except ImportError:
        raise InputError(
            f"{path}: this needs the `geo` extra; install it with: pip install rasterio"
        ) from None
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE_BYTES)  # or it takes 5% of memory
    with _readable(path), rasterio.Env(), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        # Drivers are named because others, such as VRT, follow links written in the file.
        return rasterio.io.DatasetReader(path.absolute(), driver=["GTiff", "JPEG", "PNG", "BMP"])


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # decoders raise errors of every type on damaged files
        cause = getattr(error, "strerror", None) or error.__cause__ or error
        raise InputError(f"{path}: cannot read the image: {cause}") from None


@contextlib.contextmanager
def _open_with_pillow(path: Path) -> Iterator[ImageFile.ImageFile | None]:
    """Yields None for a TIFF that is large, or that Pillow would not decode in full."""
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            file.seek(0)
            if file.read(4) not in _TIFF_SIGNATURES:
                raise ValueError("not a JPEG, PNG, BMP, WebP or TIFF file") from None
            image = None
        if isinstance(image, TiffImagePlugin.TiffImageFile) and not _is_plain_tiff(image):
            image = None
        if image is not None:
            _check_pixels(path, image.size, limits.DECODED_PIXELS)
        yield image


def _looks_cut_short(image: ImageFile.ImageFile) -> bool:
    if image.format not in _END_MARKS or image.fp is None:
        return False
    image.fp.seek(max(image.fp.seek(0, os.SEEK_END) - 16, 0))
    return _END_MARKS[image.format] not in image.fp.read()


def _is_plain_tiff(image: TiffImagePlugin.TiffImageFile) -> bool:
    bits = image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))
    samples = image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    keeps_depth = max(bits) <= 8 or image.mode in _DEEP_MODES
    keeps_bands = samples == len(image.getbands())
    common_codec = image.info["compression"] in ("raw", "tiff_lzw", "tiff_adobe_deflate", "jpeg")
    small = image.width * image.height <= _WINDOWED_ABOVE
    return keeps_depth and keeps_bands and common_codec and small


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation still to be applied. Pillow applies a TIFF's by itself."""
    if "exif" not in image.info:  # `getexif` would decode a whole PNG to look further
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _TO_UPRIGHT else 1


def _is_deep_colour_png(image: ImageFile.ImageFile) -> bool:
    return image.format == "PNG" and image.mode != "I;16" and ";16" in str(image.tile[0].args)


def _decode_deep_colour_png(path: Path) -> Pixels:
    """Pillow would keep only the high byte."""
    import cv2

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise ValueError("the PNG data is damaged")
    return pixels[..., ::-1]


def _check_pixels(path: Path, size: Size, limit: int) -> None:
    if size[0] * size[1] > limit:
        advice = "cut it up" if limit == limits.IMAGE_PIXELS else "save it as a tiled TIFF"
        raise InputError(
            f"{path}: {size[0]} x {size[1]} pixels is over the limit of {limit:,}; {advice}"
        )
