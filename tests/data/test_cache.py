import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from bghr_jax.data import cache, scenes
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.tiles import Tiling, training_tiles
from bghr_jax.errors import InputError


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.setenv("BGHR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_PART_BYTES", 5 * 64 * 64 * 3)
    scenes.write_dataset(tmp_path / "data", {"train": 3}, 96)
    return read_dataset(tmp_path / "data").splits["train"]


def check_cache(samples, on_tiles=lambda count: None):
    """Compares every tile with the image itself, and returns the warnings."""
    tiles, warnings = training_tiles(samples, Tiling(64, 32, empty_share=99)), []
    cached = cache.TileCache(samples, tiles, PixelScaling(), warnings.append)
    cached.fill(on_tiles)
    with ThreadPoolExecutor(4) as pool:
        for labelled, pixels in zip(tiles, pool.map(cached.__getitem__, range(12)), strict=True):
            with open_image(samples[labelled.sample].image, PixelScaling()) as raster:
                np.testing.assert_array_equal(pixels, raster.read(*labelled.tile))
    return warnings


def records(tmp_path):
    return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.array_record*")}


def test_a_build_goes_on_from_its_finished_parts(samples, tmp_path):
    def interrupt(count):
        if records(tmp_path):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check_cache(samples, interrupt)
    first, counts = records(tmp_path), []
    assert check_cache(samples, counts.append) == [] and sum(counts) == 12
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
