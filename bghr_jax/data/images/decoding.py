"""Image files as arrays of their own type, upright: whole, or by window with rasterio."""

import contextlib
import threading
import warnings
from collections.abc import Generator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Shaped
from PIL import Image

from bghr_jax.data import limits
from bghr_jax.data.images import headers
from bghr_jax.data.images.orientation import stored_points, turn_size, upright_pixels
from bghr_jax.errors import InputError

Window = tuple[int, int, int, int]  # x0, y0, x1, y1
Size = tuple[int, int]  # width, height
Pixels = Shaped[np.ndarray, "h w bands"]  # a masked array, if the file marks where it has no data

_WINDOWED_ABOVE = 2**26  # pixels
_GDAL_NODATA_TAG = 42113
_GDAL_CACHE_BYTES = 2**28
# They are named because others, such as VRT, follow links written in the file.
_GDAL_DRIVERS = ["GTiff", "JP2OpenJPEG", "JPEG", "PNG", "BMP"]
_TO_UPRIGHT = {  # by EXIF orientation; 5 to 8 swap width and height
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    size: Size  # upright
    orientation: int  # EXIF's: 1 if the pixels are stored upright
    pages: int  # or frames; only the first is read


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
    """A source that holds all its pixels. Band `alpha`, if any, is 0 where there is no data."""

    def __init__(
        self, pixels: np.ndarray, nodata: float | None = None, alpha: int | None = None
    ) -> None:
        self._pixels, self._alpha = np.atleast_3d(pixels), alpha
        height, width, self.bands = self._pixels.shape
        self.size, self.dtype, self.nodata = (width, height), pixels.dtype, nodata

    def read(self, bands: list[int], window: Window, size: Size) -> Pixels:
        x0, y0, x1, y1 = window
        pixels = self._pixels[y0:y1, x0:x1]
        chosen = pixels if bands == list(range(self.bands)) else pixels[..., bands]
        if self._alpha is None or self._alpha in bands:
            return chosen
        return _masked(chosen, _transparent(pixels[..., self._alpha]))

    def close(self) -> None:
        pass


class Windowed:
    """A TIFF or JPEG 2000 source that reads only what is asked for."""

    def __init__(self, path: Path, orientation: int) -> None:
        self._path, self._file, self._lock = path, open_geotiff(path), threading.Lock()
        self._orientation, self.nodata = orientation, self._file.nodata
        self.size = turn_size((self._file.width, self._file.height), orientation)
        self.bands, self._palette = self._file.count, None
        _check_pixels(path, self.size, limits.IMAGE_PIXELS)
        if "complex" in self._file.dtypes[0]:
            raise InputError(f"{path}: the pixels are complex numbers; save their amplitude")
        self.dtype = np.dtype(self._file.dtypes[0])
        roles = [role.name for role in self._file.colorinterp]
        if roles[0] == "palette":
            self._palette = np.array(list(self._file.colormap(1).values()), np.uint8)
            self.bands, self.dtype = 3, self._palette.dtype
        self._alpha = roles.index("alpha") if "alpha" in roles else None
        self._has_mask = [flag.name for flag in self._file.mask_flag_enums[0]] == ["per_dataset"]

    def read(self, bands: list[int], window: Window, size: Size) -> Pixels:
        shrunk = min(size[0], window[2] - window[0]), min(size[1], window[3] - window[1])
        corners = stored_points(np.reshape(window, (2, 2)), self._orientation, self.size)
        xs, ys = np.sort(corners, axis=0).T.tolist()
        where = {"window": (ys, xs), "out_shape": turn_size(shrunk, self._orientation)[::-1]}
        with self._lock, _readable(self._path):
            return upright_pixels(self._read_stored(bands, where), self._orientation)

    def close(self) -> None:
        self._file.close()

    def _read_stored(self, bands: list[int], where: dict[str, Any]) -> Pixels:
        from rasterio.enums import Resampling

        if self._palette is not None:
            pixels = self._palette[:, bands][self._file.read(1, **where)]
        else:
            indexes = [band + 1 for band in bands]
            pixels = np.dstack(self._file.read(indexes, resampling=Resampling.average, **where))
        if self._has_mask:
            return _masked(pixels, self._file.read_masks(1, **where) == 0)
        if self._alpha is not None and self._alpha not in bands:
            return _masked(pixels, _transparent(self._file.read(self._alpha + 1, **where)))
        return pixels


def open_source(path: Path) -> Source:
    with _identified(path) as (_, found):
        if found.decoder == "rasterio":
            return Windowed(path, found.orientation)
        if found.decoder == "opencv":
            return InMemory(_decode_with_opencv(path, found))
        return _decode_with_pillow(found)


def read_header(path: Path, *, verify: bool = False) -> Header:
    """To `verify` costs little: only a file that does not end as it should is decoded."""
    with _identified(path) as (file, found):
        size = found.size
        if size is None or (verify and headers.looks_cut_short(file, found)):
            with contextlib.closing(open_source(path)) as source:
                size = source.size
        return Header(size, found.orientation, found.pages)


def may_be_deep(path: Path) -> bool:
    """False where the header alone shows that the image has 8 bits to a band."""
    with _identified(path) as (_, found):
        if found.image is None:
            return found.decoder == "rasterio"
        return found.decoder == "opencv" or found.image.mode in headers.DEEP_MODES


def open_geotiff(path: Path) -> Any:
    """The file as a rasterio data set."""
    try:
        import rasterio
    except ImportError:
        raise InputError(
            f"{path}: this needs the `geo` extra: pip install rasterio, or add "
            "`--with rasterio` to `uv tool install`"
        ) from None
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", _GDAL_CACHE_BYTES)  # or it takes 5% of memory
    with _readable(path), rasterio.Env(), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.io.DatasetReader(path.absolute(), driver=_GDAL_DRIVERS)


@contextlib.contextmanager
def _readable(path: Path) -> Generator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # decoders raise errors of every type on damaged files
        cause = getattr(error, "strerror", None) or error.__cause__ or error
        raise InputError(f"{path}: cannot read the image: {cause}") from None


@contextlib.contextmanager
def _identified(path: Path) -> Generator[tuple[BinaryIO, headers.Found]]:
    with _readable(path), path.open("rb") as file:
        found = headers.identify(file, _WINDOWED_ABOVE)
        if found.size:
            _check_pixels(path, found.size, limits.DECODED_PIXELS)
        yield file, found


def _decode_with_pillow(found: headers.Found) -> InMemory:
    image: Any = found.image
    is_tiff = image.format == "TIFF"
    nodata = image.tag_v2.get(_GDAL_NODATA_TAG) if is_tiff else None
    has_alpha = is_tiff and image.mode in ("RGBA", "LA", "PA")
    if found.orientation != 1 and not is_tiff:  # Pillow turns a TIFF by itself
        image = image.transpose(_TO_UPRIGHT[found.orientation])
    if image.mode not in ("L", "RGB", "RGBA", *headers.DEEP_MODES):
        image = image.convert("RGBA" if has_alpha or image.mode in ("P", "PA") else "RGB")
    return InMemory(
        np.asarray(image), None if nodata is None else float(nodata), 3 if has_alpha else None
    )


def _decode_with_opencv(path: Path, found: headers.Found) -> Pixels:
    import cv2

    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    if found.size:  # otherwise the orientation is unknown too, and OpenCV applies it
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    if pixels is None:
        raise ValueError("the data is damaged or cut short")
    return upright_pixels(np.atleast_3d(pixels)[..., ::-1], found.orientation)


def _transparent(alpha: Shaped[np.ndarray, "h w"]) -> Bool[np.ndarray, "h w"]:
    """Where alpha is 0, unless it is a measurement: GDAL calls a fourth band alpha by default."""
    clear = alpha == 0
    return clear & ((clear | (alpha == alpha.max())).mean() > 0.5)


def _masked(pixels: Pixels, no_data: Bool[np.ndarray, "h w"]) -> Pixels:
    if not no_data.any():
        return pixels
    return np.ma.masked_array(pixels, np.broadcast_to(no_data[..., None], pixels.shape))


def _check_pixels(path: Path, size: Size, limit: int) -> None:
    if size[0] * size[1] > limit:
        advice = "cut it up" if limit == limits.IMAGE_PIXELS else "save it as a tiled TIFF"
        raise InputError(
            f"{path}: {size[0]} x {size[1]} pixels is over the limit of {limit:,}; {advice}"
        )
