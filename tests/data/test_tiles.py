from pathlib import Path

import numpy as np
import pytest

from bghr_jax.data.records import Objects, Sample
from bghr_jax.data.tiles import Tile, Tiling, tiles_of, training_tiles


def test_dota_windows_step_by_824_and_end_at_the_border():
    windows = [tile.window for tile in tiles_of((2500, 700), Tiling())]
    assert windows == [(x, 0, x + 1024, 700) for x in (0, 824, 1476)]


@pytest.mark.parametrize("seed", range(10))
def test_every_label_of_any_size_is_learnt_from_some_tile(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(1, 900, 2).tolist())
    corners = np.sort(rng.uniform(0, size, (60, 2, 2)), axis=1).reshape(-1, 4)
    no = np.zeros(60, bool)
    objects = Objects(np.zeros(60, int), corners, np.full((60, 4, 2), np.nan), no, no)
    tiling = Tiling(128, 32, scales=(rng.uniform(0.3, 1.5),), mind_seams=bool(seed % 2))
    tiles = training_tiles([Sample("a", Path("a.png"), size, objects)] * 2, tiling)
    assert {row for tile in tiles for row in tile.rows[~tile.cut]} == set(range(120))
    assert max(max(tile.tile.size) for tile in tiles) <= 128


def test_an_upright_box_keeps_an_angle_in_range_when_it_is_widened():
    boxes = np.array([[5, 5, 4, 2, -np.pi / 2]], np.float32)
    assert Tile((0, 0, 9, 9), (9, 9)).boxes_to_image(boxes)[0, 4].item() == -np.pi / 2
