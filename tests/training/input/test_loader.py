import dataclasses

import chex
import jax
import numpy as np
import pytest

from bghr_jax.data.tiles import LabelledTile, Tile
from bghr_jax.supervision.records import Targets
from bghr_jax.training.input.loader import Loader

COUNTS = [0, 1, 2, 3, 5, 8, 13, 21, 34, 2000]
ROWS = np.split(np.arange(sum(COUNTS)), np.cumsum(COUNTS)[:-1])
NO = np.zeros(sum(COUNTS), bool)
OBJECTS = Targets(np.ones((len(NO), 5)), np.arange(len(NO)), np.ones(len(NO)), NO, NO)


@pytest.fixture
def loader():
    tiles = [LabelledTile(0, Tile((0, 0, 4, 3), (4, 3)), rows, NO[rows]) for rows in ROWS]
    return Loader(tiles, lambda number: np.full((3, 4, 3), number, np.uint8), (8, 8), 4, seed=1)


def load(loader, start, stop):
    return list(loader.batches(OBJECTS, start, stop, lambda batch: batch))


def test_each_epoch_has_every_tile_once_with_all_its_labels(loader):
    batches = load(loader, 0, 5)
    numbers = np.concatenate([batch.images[:, 0, 0, 0] for batch in batches]).tolist()
    assert sorted(numbers[:10]) == sorted(numbers[10:]) == list(range(10))
    assert numbers[:10] != numbers[10:]
    labels = [row for batch in batches for row in batch.targets.labels]
    for number, row in zip(numbers, labels, strict=True):
        np.testing.assert_array_equal(row[row >= 0], ROWS[number])
    assert {len(row) for row in labels} == {250, 2000}


def test_a_batch_depends_only_on_the_seed_and_its_number(loader):
    chex.assert_trees_all_equal(load(loader, 0, 7)[3:], load(loader, 3, 7))
    other = dataclasses.replace(loader, seed=2)
    assert (load(loader, 0, 1)[0].images != load(other, 0, 1)[0].images).any()


def test_hosts_read_only_their_share_and_agree_on_the_padding(loader):
    read = []
    hosts = [dataclasses.replace(loader, host=host, hosts=2) for host in (0, 1)]
    shares = [load(host, 0, 5) for host in hosts]
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *shares)
    chex.assert_trees_all_equal(joined, load(loader, 0, 5))
    load(dataclasses.replace(hosts[1], pixels=lambda n: read.append(n) or loader.pixels(n)), 0, 1)
    assert read == loader.tile_numbers(0)[2:].tolist()
