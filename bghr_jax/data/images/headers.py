"""What an image file says of itself, and which library can decode it.

Pillow refuses large images, by a guard that belongs to the program which imports us. So sizes are
read first, and what would trip that guard goes to OpenCV or rasterio. Ours are in `limits`.
"""

import importlib
import math
import os
import struct
from typing import BinaryIO, Literal, NamedTuple

from PIL import ExifTags, Image, ImageFile
from PIL import TiffImagePlugin as tiff

from bghr_jax.data import files
from bghr_jax.data.images.orientation import turn_size

DEEP_MODES = ("I;16", "I;16B", "F")
_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "BMP": "Bmp", "WEBP": "WebP", "AVIF": "Avif"}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_SIGNATURES = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
_COMMON_CODECS = (1, 5, 7, 8)  # none, LZW, JPEG and Deflate
_OVERVIEW, _MASK = 1, 4  # bits of a TIFF's `NewSubfileType`
_MOST_PAGES = 1000  # that are counted


class Found(NamedTuple):
    """A file's header. Where `size` is None, only the decoder can tell it."""

    decoder: Literal["pillow", "opencv", "rasterio"]
    size: tuple[int, int] | None = None  # upright
    orientation: int = 1
    pages: int = 1
    image: ImageFile.ImageFile | None = None


def identify(file: BinaryIO, largest_whole_tiff: int) -> Found:
    start = file.read(16)
    if start.startswith(_TIFF_SIGNATURES):
        return _identify_tiff(file, start, min(largest_whole_tiff, _guard()))
    if start.startswith(_JPEG_2000_SIGNATURES):  # Pillow would cut deep colour to 8 bits
        return Found("rasterio")
    if start.startswith(b"\xff\xd8"):
        size, orientation = _jpeg_header(file)
        if math.prod(size) > _guard():
            return Found("opencv", turn_size(size, orientation), orientation)
    try:
        image = _open_with_plugin(file, start)
    except Image.DecompressionBombError:  # a WebP file
        return Found("opencv")
    # `getexif` would decode a whole PNG to look further.
    orientation = _orientation(image.getexif()) if "exif" in image.info else 1
    deep_colour = (
        image.format == "PNG" and image.mode != "I;16" and ";16" in str(image.tile[0].args)
    )
    guarded = image.format == "AVIF" and math.prod(image.size) > _guard() / 2
    return Found(
        "opencv" if deep_colour or guarded else "pillow",
        turn_size(image.size, orientation),
        orientation,
        1 if image.format == "MPO" else getattr(image, "n_frames", 1),  # a camera's previews
        image,
    )


def looks_cut_short(file: BinaryIO, found: Found) -> bool:
    """Whether a file lacks the mark that its format ends with."""
    if found.decoder == "rasterio" or found.size is None:
        return False
    mark = _END_MARKS.get(str(found.image.format) if found.image else "JPEG", b"")
    file.seek(max(file.seek(0, os.SEEK_END) - 16, 0))
    return mark not in file.read()


def _guard() -> float:
    return math.inf if Image.MAX_IMAGE_PIXELS is None else Image.MAX_IMAGE_PIXELS


def _orientation(tags: Image.Exif | tiff.ImageFileDirectory_v2) -> int:
    orientation = tags.get(ExifTags.Base.Orientation)
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def _open_with_plugin(file: BinaryIO, start: bytes) -> ImageFile.ImageFile:
    """As `Image.open` does, short of its guard."""
    for format, plugin in _PLUGINS.items():
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
        factory, accepts = Image.OPEN[format]
        if accepts and accepts(start) is True and (format != "AVIF" or b"ftypavi" in start):
            file.seek(0)
            return factory(file, "")
    raise ValueError(f"not a {files.IMAGE_FORMATS} file")


def _jpeg_header(file: BinaryIO) -> tuple[tuple[int, int], int]:
    """The stored size and the orientation. A size of (0, 0) leaves an odd file to Pillow."""
    exif = Image.Exif()
    file.seek(2)
    while len(segment := file.read(4)) == 4:
        mark, kind, length = struct.unpack(">BBH", segment)
        if mark != 0xFF or length < 2:
            break
        body = file.read(length - 2)
        if kind in _JPEG_FRAMES:
            height, width = struct.unpack_from(">xHH", body)
            return (width, height), _orientation(exif) if width * height > _guard() else 1
        if kind == 0xE1 and body.startswith(b"Exif\0"):
            exif.load(body)
    return (0, 0), 1


def _identify_tiff(file: BinaryIO, start: bytes, largest: float) -> Found:
    first, *others = _tiff_directories(file, start)
    kinds = [tags.get(ExifTags.Base.NewSubfileType, 0) for tags in others]
    pages = 1 + sum(not kind & (_OVERVIEW | _MASK) for kind in kinds)
    masked = any(kind & _MASK for kind in kinds) or os.path.exists(f"{file.name}.msk")  # noqa: PTH110
    small = first.get(tiff.IMAGEWIDTH, 0) * first.get(tiff.IMAGELENGTH, 0) <= largest
    if small and not masked and (image := _plain_tiff(file, first)):
        return Found("pillow", image.size, _orientation(image.getexif()), pages, image)
    return Found("rasterio", None, _orientation(first), pages)


def _tiff_directories(file: BinaryIO, start: bytes) -> list[tiff.ImageFileDirectory_v2]:
    header = start if b"+" in start[:4] else start[:8]
    found: dict[int, tiff.ImageFileDirectory_v2] = {}
    offset, end = tiff.ImageFileDirectory_v2(header).next, file.seek(0, os.SEEK_END)
    while 0 < offset < end and offset not in found and len(found) < _MOST_PAGES:
        tags = found[offset] = tiff.ImageFileDirectory_v2(header)
        file.seek(offset)
        tags.load(file)
        offset = tags.next
    if not found:
        raise ValueError("the TIFF file is cut short")
    return list(found.values())


def _plain_tiff(file: BinaryIO, tags: tiff.ImageFileDirectory_v2) -> ImageFile.ImageFile | None:
    """The image, if Pillow would decode it in full."""
    samples = tags.get(tiff.SAMPLESPERPIXEL, 1)
    sparse = 0 in tags.get(tiff.TILEBYTECOUNTS, tags.get(tiff.STRIPBYTECOUNTS, ()))
    codec = tags.get(tiff.COMPRESSION, 1)
    raw_ycbcr = codec == 1 and tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == 6  # often subsampled
    if sparse or raw_ycbcr or samples > 4 or codec not in _COMMON_CODECS:
        return None
    try:
        file.seek(0)
        image = tiff.TiffImageFile(file)
    except SyntaxError:  # as Pillow reports a kind of pixel that it lacks
        return None
    keeps_depth = max(tags.get(tiff.BITSPERSAMPLE, (1,))) <= 8 or image.mode in DEEP_MODES
    return image if keeps_depth and samples == len(image.getbands()) else None
