"""Two sets with equal hulls and unrelated rotated labels differ only to a rotated method.

The labels take the way that they take in training: from files, through refining, tiling, the loader
and augmentation.
"""

import chex
import cv2
import jax
import numpy as np
import pytest

from bghr_jax.config import load_config, override
from bghr_jax.data import scenes
from bghr_jax.data.sources import read_sources
from bghr_jax.data.tiles import training_tiles
from bghr_jax.supervision import build_method, method_names
from bghr_jax.supervision.augment import augment
from bghr_jax.training import auto_settings, pseudo_labels
from bghr_jax.training.display import Silent
from bghr_jax.training.input.loader import Loader
from bghr_jax.training.run import as_learnt, train
from tests.supervision.scenery import TINY_SETTINGS, weights

SIDE = 96
IMAGE, OBJECTS = scenes.generate(3, SIDE)
SETTINGS = TINY_SETTINGS | {
    "tiling.size": SIDE,
    "tiling.overlap": 0,
    "augment.crop": 64,
    "method.angle_free": (),
}

augmented = jax.jit(augment, static_argnums=(4, 5))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    quads = OBJECTS.quads.round()
    (left, top), (right, bottom) = quads.min(1).T, quads.max(1).T
    shares = np.random.default_rng(0).uniform(0.1, 0.9, (2, len(quads)))
    x, y = np.round(shares * [right - left, bottom - top])  # each corner lies anywhere on its side
    corners = [(left + x, top), (right, top + y), (right - x, bottom), (left, bottom - y)]
    unrelated = np.transpose(corners, (2, 0, 1))
    made = []
    for shapes in (quads, unrelated):
        made.append(folder := tmp_path_factory.mktemp("labels"))
        for name in ("images", "labelTxt"):
            (folder / name).mkdir()
        cv2.imwrite(str(folder / "images" / "scene.png"), IMAGE[..., ::-1])
        rows = (" ".join(map(str, quad.ravel())) + " thing 0\n" for quad in shapes)
        (folder / "labelTxt" / "scene.txt").write_text("".join(rows))
    return made


def first_batch(config):
    sources = read_sources(config.data, print)
    method = build_method(config.method)
    sources = as_learnt(sources, config)
    run = auto_settings.new_run(config, sources, "")
    seeds = pseudo_labels.first_pseudo_labels(method, run, sources.train, Silent())
    objects = pseudo_labels.targets_of(method, run, sources.train, seeds)
    tiles = training_tiles(sources.train, run.config.tiling)
    loader = Loader(tiles, lambda _: IMAGE, (SIDE, SIDE), 1, 0)
    (one,) = loader.batches(objects, 0, 1, lambda batch: jax.tree.map(lambda x: x[0], batch))
    changed = augmented(
        jax.random.key(0), *one[:3], run.config.augment, method.any_angle, one.focus
    )
    return jax.tree.map(lambda x: np.asarray(x)[None], changed)


@pytest.mark.parametrize("name", sorted({*method_names()} - {"true-seeds"}))
def test_only_a_rotated_method_notices_the_rotated_labels(name, folders):
    config = override(load_config("demo"), SETTINGS | {"method.name": name})
    method = build_method(config.method)
    network, rng = method.network(config.network, 1), np.random.default_rng(0)
    variables = weights(network, lambda shape: rng.normal(0, 0.1, shape) + (len(shape) == 1) / 2)

    @jax.jit
    def terms(variables, images, targets):
        keys = jax.random.split(jax.random.key(0))
        return method.terms(network, variables, images, targets, keys[0], keys[1:], 0.5)

    batches = (first_batch(override(config, {"data.path": str(path)})) for path in folders)
    given, other = (jax.device_get(terms(variables, *batch)) for batch in batches)
    assert np.isfinite(list(given.values())).all() and given["loss/box"] > 0
    if name == "fcos":
        assert given["loss/box"] != pytest.approx(other["loss/box"], rel=1e-3)
    else:
        assert given == other


def test_the_default_s_whole_run_gives_equal_weights_and_settings(folders, tmp_path):
    changes = TINY_SETTINGS | {"augment.crop": 64, "train.batch_size": 2, "train.steps": 5}
    config = override(load_config("small"), changes)  # it refines again after two steps
    config = override(config, {"data.horizontal": True})
    first, second = (
        train(override(config, {"data.path": str(path)}), tmp_path / path.name, Silent())[0]
        for path in folders
    )
    chex.assert_trees_all_equal(first.variables, second.variables)
    assert override(first.config, {"data.path": second.config.data.path}) == second.config
