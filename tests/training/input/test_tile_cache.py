import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bghr_jax.data import scenes
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.tiles import Tiling, training_tiles
from bghr_jax.errors import InputError
from bghr_jax.training.input import piece_files, tile_cache

TILING = Tiling(64, 32, empty_share=99)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setenv("BGHR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tile_cache, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(tile_cache, "_SMALL", 0)
    monkeypatch.setattr(piece_files, "_PART_BYTES", 10 * 32 * 32 * 3)
    scenes.write_dataset(tmp_path / "data", {"train": 3}, 96)
    return read_dataset(tmp_path / "data").splits["train"]


def check_cache(samples, on_tiles=lambda count: None, tiling=TILING):
    """Compares every tile with the image itself, and returns the warnings."""
    tiles, warnings = training_tiles(samples, tiling), []
    cached = tile_cache.TileCache(samples, tiles, PixelScaling(), warnings.append)
    cached.fill(on_tiles)
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(cached.__getitem__, range(len(tiles)))
        for labelled, pixels in zip(tiles, read, strict=True):
            with open_image(samples[labelled.sample].image, PixelScaling()) as raster:
                np.testing.assert_array_equal(pixels, raster.read(*labelled.tile))
    return warnings


def records(tmp_path):
    return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.array_record*")}


@pytest.mark.parametrize("place", ["memory", "images", "disk"])
def test_tiles_are_the_same_wherever_they_come_from(samples, tmp_path, monkeypatch, place):
    monkeypatch.setattr(tile_cache, "_MEMORY_BYTES", 2**30 * (place == "memory"))
    monkeypatch.setattr(tile_cache, "_SMALL", 2**21 * (place == "images"))
    monkeypatch.setattr(piece_files, "_PART_BYTES", 2**30)
    grey = Image.open(samples[0].image).convert("L")
    grey.save(samples[0].image)
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 9).save(samples[1].image)
    tiling = Tiling(64, 20, scales=(0.5, 0.8, 1, 1.3, 2), empty_share=99)
    assert check_cache(samples, tiling=tiling) == []
    assert bool(records(tmp_path)) == (place == "disk")


def test_overlaps_and_larger_scales_take_no_more_room_than_the_images(samples, tmp_path):
    scenes.write_dataset(tmp_path / "large", {"train": 1}, 1024)
    samples = read_dataset(tmp_path / "large").splits["train"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piece_files, "_PART_BYTES", 2**30)
        check_cache(samples, tiling=Tiling(512, 256, scales=(1, 1.5), empty_share=99))
    size = sum(path.stat().st_size for path in records(tmp_path))
    assert 0 < size < 1.2 * samples[0].image.stat().st_size


def test_an_image_that_is_read_in_place_may_not_change(samples, monkeypatch):
    monkeypatch.setattr(tile_cache, "_SMALL", 2**21)
    cached = tile_cache.TileCache(samples, training_tiles(samples, TILING), PixelScaling(), print)
    Image.open(samples[0].image).rotate(90).save(samples[0].image)
    with pytest.raises(InputError, match=f"{samples[0].name}.*changed in training"):
        cached[0]


def test_without_array_record_tiles_come_from_their_images(samples, monkeypatch):
    monkeypatch.delitem(sys.modules, piece_files.__name__)
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    (warning,) = check_cache(samples)
    assert "WSL" in warning


def test_a_build_goes_on_from_its_finished_parts(samples, tmp_path):
    def interrupt(count):
        if records(tmp_path):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check_cache(samples, interrupt)
    first, counts = records(tmp_path), []
    assert check_cache(samples, counts.append) == [] and sum(counts) == pytest.approx(12)
    assert len(first) == 1 and first.items() < records(tmp_path).items()


def test_an_edited_image_is_cut_again(samples):
    check_cache(samples)
    path = samples[2].image
    Image.open(path).rotate(90).save(path)
    os.utime(path, ns=(1, 1))
    assert check_cache(samples) == []


@pytest.mark.parametrize("damage", ["changed", "cut short", "missing", "no description"])
def test_damaged_tiles_are_cut_again(samples, tmp_path, damage):
    check_cache(samples)
    path = min(records(tmp_path))
    content = path.read_bytes()
    if damage == "changed":
        path.write_bytes(content[:2000] + bytes(8) + content[2008:])
    elif damage == "cut short":
        path.write_bytes(content[:2000])
    else:
        (path if damage == "missing" else path.with_name("dataset_info.json")).unlink()
    (warning,) = check_cache(samples)
    assert "damaged tiles are being cut again" in warning


def test_a_full_disk_is_a_message_and_leaves_nothing_behind(samples, tmp_path, full_disk):
    with pytest.raises(InputError, match=r"disk full.*BGHR_CACHE"):
        full_disk(check_cache)(samples)
    assert not records(tmp_path)
    assert check_cache(samples) == []
