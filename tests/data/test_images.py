import subprocess
import sys

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps

from bghr_jax.data import limits
from bghr_jax.data.images import (
    PixelScaling,
    decoding,
    find_images,
    fit_scaling,
    open_image,
    read_image,
)
from bghr_jax.data.images import orientation as turns
from bghr_jax.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

RGB = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)
GREY = RGB[..., [0, 0, 0]]
PLAIN = PixelScaling()


def write_tiff(path, pixels, colormap=None, **options):
    height, width, count = pixels.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **options
    ) as f:
        f.write(pixels.transpose(2, 0, 1))
        if colormap:
            f.write_colormap(1, colormap)
    return path


@pytest.mark.parametrize("suffix", ["png", "BMP", "webp", "tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_8_bit_images_keep_their_values(tmp_path, suffix, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(path := tmp_path / f"é 船.{suffix}", lossless=True)
    pixels = read_image(path, PixelScaling(low=(9, 9, 9), high=(99, 99, 99)))
    np.testing.assert_array_equal(pixels, image.convert("RGB"), strict=True)
    assert pixels.flags.writeable and pixels.flags.c_contiguous
    assert fit_scaling([path]) == PLAIN


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_is_applied_to_pixels_and_size_alike(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(read_image(path, PLAIN), upright)
    assert decoding.read_header(path)[0] == ((40, 60) if orientation > 4 else (60, 40))


def test_deep_copies_of_a_photograph_read_as_the_photograph(tmp_path):
    deep = RGB.astype(np.uint16) * 257
    cv2.imwrite(tmp_path / "colour.png", deep[..., ::-1])
    cv2.imwrite(tmp_path / "grey.png", deep[..., 0])
    write_tiff(tmp_path / "colour.tif", deep, photometric="RGB")
    write_tiff(tmp_path / "colour float.tif", RGB / 255)
    write_tiff(tmp_path / "grey.tif", RGB[..., :1].astype(np.float32), interleave="band")
    for path in tmp_path.iterdir():
        for scaling in (PLAIN, fit_scaling([path])):
            expected = GREY if "grey" in path.name else RGB
            np.testing.assert_array_equal(read_image(path, scaling), expected, path.name)


def test_the_low_byte_of_a_16_bit_colour_png_is_kept(tmp_path):
    cv2.imwrite(path := tmp_path / "a.png", RGB[..., ::-1].astype(np.uint16) + 1024)
    scaling = PixelScaling(low=(1024,) * 3, high=(1279,) * 3)
    np.testing.assert_array_equal(read_image(path, scaling), RGB)


@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 65535), ("int16", -9999), ("f4", np.nan)])
def test_no_data_is_black_and_does_not_sway_the_scaling(tmp_path, dtype, nodata):
    pixels = RGB[..., :1].astype(dtype) + 1000
    pixels[:20] = nodata
    path = write_tiff(tmp_path / "a.tif", pixels, nodata=nodata)
    scaling = fit_scaling([path])
    np.testing.assert_allclose([scaling.low, scaling.high], [[1000] * 3, [1255] * 3], atol=4)
    image = read_image(path, scaling)
    assert not image[:20].any()
    np.testing.assert_allclose(image[20:], GREY[20:].astype(int), atol=4)


@pytest.mark.parametrize("count", [4, 7])
def test_bands_are_chosen(tmp_path, count):
    pixels = np.random.default_rng(1).integers(256, size=(8, 9, count), dtype=np.uint8)
    path = write_tiff(tmp_path / "a.tif", pixels, photometric="MINISBLACK")
    np.testing.assert_array_equal(read_image(path, PLAIN), pixels[..., :3])
    for bands, indices in [((4, 1, 2), [3, 0, 1]), ((4,), [3, 3, 3])]:
        scaling = fit_scaling([path], bands)
        np.testing.assert_array_equal(read_image(path, scaling), pixels[..., indices])
    with pytest.raises(InputError, match=f"bands, 1 to {count}"):
        read_image(path, PixelScaling((1, 2, 8)))


@pytest.mark.parametrize("windowed", [False, True])
def test_windows_agree_with_the_whole_image(tmp_path, monkeypatch, windowed):
    monkeypatch.setattr(decoding, "_WINDOWED_ABOVE", 0 if windowed else 10**6)
    ramp = np.arange(2400, dtype=np.uint16).reshape(40, 60, 1)
    colours = {index: (index, 255 - index, 7, 255) for index in range(256)}
    paths = [write_tiff(tmp_path / "rgb.tif", RGB), write_tiff(tmp_path / "ramp.tif", ramp)]
    for path in paths:
        with open_image(path, PLAIN) as raster:
            whole, window = raster.read(), (10, 4, 50, 24)
            assert raster.size == (60, 40) and raster.read(window, (80, 30)).shape == (30, 80, 3)
            np.testing.assert_array_equal(raster.read(window), whole[4:24, 10:50])
            means = whole[4:24, 10:50].reshape(10, 2, 20, 2, 3).mean(axis=(1, 3))
            np.testing.assert_allclose(raster.read(window, (20, 10)), means, atol=1)
    path = write_tiff(tmp_path / "palette.tif", RGB[..., :1], colours, photometric="PALETTE")
    np.testing.assert_array_equal(read_image(path, PLAIN)[..., 1], 255 - RGB[..., 0])


def test_arrays():
    for array, expected in [(RGB, RGB), (RGB[..., 0], GREY), (RGB / 255, RGB)]:
        with open_image(array, PLAIN) as raster:
            np.testing.assert_array_equal(raster.read(), expected)
    with open_image(np.full((3, 3), 7.0), PLAIN) as raster:
        assert not raster.read().any()
    with pytest.raises(InputError, match="an image array"):
        open_image(RGB[None], PLAIN)


def test_unreadable_images_are_named(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:900])
    (tmp_path / "text.tif").write_text("<VRTDataset/>")
    (tmp_path / "header.tif").write_bytes(b"II*\0\xff\xff")
    monkeypatch.setattr(limits, "DECODED_PIXELS", 2400)
    for name in ("cut.png", "text.tif", "header.tif", "missing.png"):
        with pytest.raises(InputError, match=f"{name}: cannot read the image"):
            read_image(tmp_path / name, PLAIN)
    monkeypatch.setattr(limits, "DECODED_PIXELS", 2399)
    with pytest.raises(InputError, match="60 x 40 pixels is over the limit"):
        read_image(tmp_path / "whole.png", PLAIN)


def test_only_files_that_need_rasterio_ask_for_it(tmp_path, monkeypatch):
    plain = write_tiff(tmp_path / "plain.tif", RGB, compress="lzw")
    deep = write_tiff(tmp_path / "deep.tif", RGB.astype(np.uint16))
    monkeypatch.setitem(sys.modules, "rasterio", None)
    np.testing.assert_array_equal(read_image(plain, PLAIN), RGB)
    with pytest.raises(InputError, match="pip install rasterio"):
        read_image(deep, PLAIN)


def test_found_images_get_names_of_their_own(tmp_path):
    for name in ("x/a.png", "y/a.png", "x_a.png", "b.jpg", "b.PNG", "c.txt", ".d.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_images([tmp_path, tmp_path / "b.jpg"])
    names = {name: path.relative_to(tmp_path).as_posix() for name, path in found.items()}
    assert names == {
        "x_a": "x_a.png",
        "x_a_2": "x/a.png",
        "y_a": "y/a.png",
        "b_jpg": "b.jpg",
        "b_PNG": "b.PNG",
    }
    with pytest.raises(InputError, match="no such file"):
        find_images([tmp_path / "z"])


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_read_by_window_is_upright_too(tmp_path, monkeypatch, orientation):
    Image.fromarray(RGB).save(path := tmp_path / "a.tif", exif=exif_of(orientation))
    upright = read_image(path, PLAIN)
    monkeypatch.setattr(decoding, "_WINDOWED_ABOVE", 0)
    assert decoding.read_header(path) == (upright.shape[1::-1], orientation, 1)
    with open_image(path, PLAIN) as raster:
        np.testing.assert_array_equal(raster.read((3, 8, 33, 28)), upright[8:28, 3:33])
        means = upright[8:28, 3:33].reshape(10, 2, 15, 2, 3).mean(axis=(1, 3))
        np.testing.assert_allclose(raster.read((3, 8, 33, 28), (15, 10)), means, atol=1)
        x, y = turns.upright_points(np.array([7.5, 2.5]), orientation, raster.size).astype(int)
    assert upright[y, x].tolist() == RGB[2, 7].tolist()


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("guard", [100, 2000])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "avif", "tif"])
def test_images_past_pillows_guard_are_read(tmp_path, monkeypatch, suffix, orientation, guard):
    smooth = Image.fromarray(RGB[:2, :3]).resize((60, 40), Image.BILINEAR)
    smooth.save(path := tmp_path / f"a.{suffix}", exif=exif_of(orientation))
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", guard)
    assert decoding.read_header(path, verify=True).size == upright.size
    np.testing.assert_allclose(read_image(path, PLAIN), np.asarray(upright, int), atol=3)
    assert guard == Image.MAX_IMAGE_PIXELS


def test_a_large_jpeg_that_is_cut_short_is_refused(tmp_path, monkeypatch):
    Image.fromarray(RGB).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[:-500])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(InputError, match="cut short"):
        decoding.read_header(path, verify=True)


def test_importing_leaves_pillow_as_it_was():
    code = """
import logging
from PIL import Image, TiffImagePlugin as tiff
state = lambda: (Image.MAX_IMAGE_PIXELS, tiff.READ_LIBTIFF, logging.getLogger(tiff.__name__).level)
before = state()
import bghr_jax.data.images
assert state() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("endianness", ["little", "big"])
@pytest.mark.parametrize(
    ("dtype", "count"), [("u1", 1), ("u1", 2), ("u1", 3), ("u1", 4), ("u2", 1), ("f4", 1)]
)
def test_band_interleaved_tiffs(tmp_path, dtype, count, endianness, tiled):
    pixels = np.dstack([RGB, RGB | 1])[..., :count].astype(dtype)
    options = {"tiled": tiled, "blockxsize": 16, "blockysize": 16, "endianness": endianness}
    path = write_tiff(tmp_path / "a.tif", pixels, interleave="band", **options)
    scaling = PixelScaling(low=(0,) * 3, high=(255,) * 3)
    np.testing.assert_array_equal(read_image(path, scaling), RGB if count > 2 else GREY)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("marked_by", ["alpha", "mask", "mask file"])
def test_alpha_and_mask_bands_mark_no_data(tmp_path, dtype, marked_by):
    pixels = RGB.astype(dtype) + (1000 if dtype == "uint16" else 0)
    white, valid = np.iinfo(dtype).max, np.indices((40, 60))[0] >= 20
    pixels[~valid] = white
    if marked_by == "alpha":
        pixels = np.dstack([pixels, (valid * white).astype(dtype)])
        path = write_tiff(tmp_path / "a.tif", pixels, photometric="RGB", alpha="yes")
    else:
        path = write_tiff(tmp_path / "a.tif", pixels)
        inside = rasterio.Env(GDAL_TIFF_INTERNAL_MASK=marked_by == "mask")
        with inside, rasterio.open(path, "r+") as file:
            file.write_mask(valid)
    image = read_image(path, fit_scaling([path]))
    assert type(image) is np.ndarray and not image[:20].any()
    np.testing.assert_allclose(image[20:], RGB[20:].astype(int), atol=4)
    assert decoding.read_header(path).pages == 1


def test_infrared_that_is_tagged_as_alpha_masks_nothing(tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.dstack([RGB, RGB[..., :1] // 8]))
    np.testing.assert_array_equal(read_image(path, PLAIN), RGB)


@pytest.mark.parametrize("options", [{}, {"compress": "lzw", "tiled": True, "blockxsize": 16}])
def test_the_missing_blocks_of_a_sparse_tiff_are_black(tmp_path, options):
    pixels = RGB * (np.indices((40, 60, 1))[0] >= 16)
    path = write_tiff(tmp_path / "a.tif", pixels, sparse_ok=True, blockysize=16, **options)
    np.testing.assert_array_equal(read_image(path, PLAIN), pixels)


def test_avif_and_jpeg_2000(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.avif", quality=100, subsampling="4:4:4")
    for name in ("b.jp2", "c.j2k"):
        Image.fromarray(RGB).save(tmp_path / name)
    found = find_images([tmp_path])
    assert list(found) == ["a", "b", "c"]
    for path in found.values():
        np.testing.assert_allclose(read_image(path, PLAIN), RGB.astype(int), atol=3)


def test_pages_are_counted_and_overviews_are_not(tmp_path):
    image = Image.fromarray(RGB)
    for suffix in ("tif", "png"):
        image.save(path := tmp_path / f"a.{suffix}", append_images=[image.rotate(9)], save_all=True)
        assert decoding.read_header(path).pages == 2
    with rasterio.open(path := write_tiff(tmp_path / "b.tif", RGB), "r+") as file:
        file.build_overviews([2, 4])
    assert decoding.read_header(path).pages == 1


@pytest.mark.parametrize("bands", [1, 3, 4, 13])
def test_arrays_may_have_their_bands_first(bands):
    pixels = np.tile(RGB, 5)[..., :bands]
    with open_image(pixels.transpose(2, 0, 1).copy(), PLAIN) as raster:
        np.testing.assert_array_equal(raster.read(), RGB if bands > 1 else GREY)
