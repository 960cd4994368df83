"""Rare classes and large objects get their share of the crops."""

import collections
from pathlib import Path

import numpy as np

from bghr_jax.data.records import Objects, Sample
from bghr_jax.data.tiles import Tiling, training_tiles
from bghr_jax.supervision.records import Targets
from bghr_jax.training.input.loader import Loader
from bghr_jax.training.input.sampling import balanced_visits

TILING = Tiling(512, 0, empty_share=1, mind_seams=True)


def sample(*objects):
    """Each object is a class, the x of its left side, and its length."""
    hboxes = np.array([(x, 10, x + side, 20) for _, x, side in objects], float).reshape(-1, 4)
    labels, no = np.array([o[0] for o in objects], int), np.zeros(len(objects), bool)
    columns = labels, hboxes, np.full((len(no), 4, 2), np.nan), no, no
    return Sample("a", Path("a.png"), (512, 512), Objects(*columns))


def sought(samples, tiling, balance=0.5):
    """How often each scale and set of rows is visited."""
    tiles = training_tiles(samples, tiling)
    return collections.Counter(
        (tiles[tile].tile.scale, *tiles[tile].rows[focus].tolist())
        for tile, focus in balanced_visits(samples, tiles, 192, balance)
    )


def test_a_class_in_a_sixteenth_of_the_tiles_is_sought_four_times_in_each():
    samples = [sample((0, 0, 40), (1, 100, 40), (0, 200, 40)), *[sample((0, 0, 40))] * 15, sample()]
    common = {(1, row): 1 for row in range(3, 18)}
    assert sought(samples, TILING) == {(1, 0, 2): 1, (1, 1): 4, (1,): 1} | common
    assert sought(samples, TILING, balance=1)[1, 1] == 16


def test_no_crop_seeks_an_object_that_is_mostly_off_the_image():
    assert sought([sample((0, -30, 40), (0, -10, 40))], TILING) == {(1, 1): 1}


def test_each_object_is_sought_at_one_scale_and_small_ones_are_ignored_at_the_coarser():
    tiling = Tiling(512, 0, scales=(1, 0.5), least_side=36)
    samples = [sample((0, 0, 40), (0, 50, 100), (0, 200, 300))]
    assert sought(samples, tiling) == {(1, 0, 1): 1, (0.5, 2): 1}
    fine, coarse = training_tiles(samples, tiling)
    assert (fine.cut.tolist(), coarse.cut.tolist()) == ([False] * 3, [True, False, False])


def test_a_batch_carries_the_focus_of_each_visit():
    samples = [sample((0, 0, 40), (1, 100, 40), (0, 200, 40))]
    tiles, no = training_tiles(samples, TILING), np.zeros(3, bool)
    visits = balanced_visits(samples, tiles, 192, 0.5)
    loader = Loader(tiles, lambda _: np.zeros((4, 4, 3), np.uint8), (4, 4), 2, 0, visits=visits)
    objects = Targets(np.ones((3, 5)), samples[0].objects.labels, np.ones(3), no, no)
    (batch,) = loader.batches(objects, 0, 1, lambda batch: batch)
    seen = [
        row[focus].tolist() for row, focus in zip(batch.targets.labels, batch.focus, strict=True)
    ]
    assert sorted(seen) == [[0, 0], [1]] and loader.tile_numbers(0).tolist() == [0, 0]
