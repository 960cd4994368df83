from pathlib import Path

import numpy as np
import pytest

from bghr_jax.config import check, load_config, override
from bghr_jax.data.records import Objects, Sample
from bghr_jax.data.sources import read_sources
from bghr_jax.data.tiles import tiles_of, training_tiles
from bghr_jax.training import auto_settings
from bghr_jax.training.auto_settings import plan, upright_share


def labelled(size, sides, aspect=2, label=0):
    hboxes = np.array([[0, 0, side, side / aspect] for side in sides], float).reshape(-1, 4)
    no = np.zeros(len(hboxes), bool)
    objects = Objects(np.full(len(no), label), hboxes, np.full((len(no), 4, 2), np.nan), no, no)
    return Sample("a", Path("a.png"), size, objects)


def planned(samples, changes=(), accelerated=False, devices=1):
    config = plan(override(load_config("small"), dict(changes)), samples, accelerated, devices)
    config = auto_settings.fit_to_tiles(config, training_tiles(samples, config.tiling))
    check(config)
    return config


@pytest.mark.parametrize(("side", "scale"), [(6, 2), (24, 1.5), (50, 1), (144, 0.5), (900, 0.08)])
def test_labels_are_scaled_to_a_size_that_the_network_sees_well(side, scale):
    config = planned([labelled((2000, 2000), [side] * 10)])
    assert config.tiling.scales == (scale,)
    assert side * scale <= config.tiling.overlap < config.augment.crop


def test_thin_and_small_labels_are_not_shrunk_away():
    assert planned([labelled((2000, 2000), [900] * 10, aspect=22.5)]).tiling.scales == (0.2,)
    assert planned([labelled((2000, 2000), [600] * 6 + [32] * 4)]).tiling.scales == (0.5,)


def test_a_dense_tile_has_room_for_all_its_candidates():
    sparse, dense = (planned([labelled((512, 512), [40] * count)]) for count in (10, 256))
    assert sparse.detect.corrected_share < 0.2 and dense.detect.corrected_share > 0.6


def test_every_choice_that_the_labels_allow_is_made():
    assert planned([labelled((800, 800), [50])]).auto == (
        "augment.upright_share",
        "method.angle_free",
    )


def test_epochs_take_the_place_of_chosen_steps():
    assert planned([labelled((800, 800), [50])], {"train.epochs": 2}).train.steps is None


def test_an_image_a_little_larger_than_a_tile_is_left_whole():
    config = planned([labelled((640, 512), [50] * 10)])
    assert len(tiles_of((640, 512), config.tiling)) == 1
    assert config.tiling.usual_tile == (640, 512)


def test_photographs_are_fitted_to_one_size_and_maps_are_not():
    widths = (500, 1000, 4000)
    assert planned([labelled((w, w), [w / 5, w / 6]) for w in widths]).tiling.fit == 1000
    assert planned([labelled((w, w), [50, 60]) for w in widths]).tiling.fit is None


def test_a_given_setting_is_kept_and_later_choices_follow_it():
    samples = [labelled((800, 800), [50] * 600)]
    free, given = planned(samples), planned(samples, {"augment.crop": 320})
    assert given.augment.crop == 320 == 2 * free.augment.crop
    assert given.train.batch_size == round(free.train.batch_size / 4)


def test_a_class_too_large_for_the_crop_gets_a_second_scale_however_rare():
    cars, fields = labelled((512, 512), [40] * 600), labelled((512, 512), [300] * 9, label=1)
    alone, both = planned([cars]), planned([cars, fields])
    assert (alone.tiling.scales, alone.augment.ignore_cut, alone.tiling.least_side) == (
        (1,),
        True,
        0,
    )
    assert (both.tiling.scales, both.augment.ignore_cut) == ((1, 0.5), False)
    assert 0 < both.tiling.least_side < 300 / 2
    assert planned([cars, fields], {"tiling.scales": (1,)}).tiling.scales == (1,)


@pytest.mark.parametrize(("rare", "balance"), [(300, 0), (30, 0.5)])
def test_only_a_lopsided_set_is_balanced(rare, balance):
    config = planned([labelled((512, 512), [40] * n, label=c) for c, n in enumerate((600, rare))])
    assert config.augment.balance == config.method.balance == balance


def test_muon_and_its_rates_are_chosen_where_the_batch_repays_it():
    samples = [labelled((800, 800), [50] * 600)]
    free, small = planned(samples).train, planned(samples, {"train.batch_size": 2}).train
    assert (free.optimiser, small.optimiser) == ("muon", "adamw")
    adamw = planned(samples, {"train.optimiser": "adamw"}).train
    assert adamw.learning_rate == small.learning_rate < free.learning_rate


def test_an_accelerator_gets_a_larger_network_and_many_labels_a_longer_run():
    few, many = [labelled((800, 800), [50] * 600)], [labelled((800, 800), [50] * 200_000)]
    assert planned(many).network == planned(few).network != planned(few, accelerated=True).network
    assert planned(many).train.steps > 1.9 * planned(few).train.steps


def test_the_batch_divides_among_the_devices():
    assert planned([labelled((800, 800), [50])], devices=7).train.batch_size % 7 == 0


def test_turns_are_held_back_as_far_as_objects_keep_to_the_axes():
    def share(angles):
        return upright_share(np.outer(angles, [0, 0, 0, 0, 1]))

    assert share(np.linspace(-np.pi / 2, np.pi / 2, 900)) < 0.02
    assert share([0, 0.05, -np.pi / 2]) == 0.9


@pytest.mark.parametrize(
    ("preset", "in_hardware", "precision"),
    [("dota", True, "bfloat16"), ("dota", False, "auto"), ("small", True, "auto")],
)
def test_a_wide_network_takes_bfloat16_if_the_cpu_has_it(
    preset, in_hardware, precision, tiny_config, monkeypatch
):
    monkeypatch.setitem(auto_settings.__cpu_features__, "AVX512BF16", in_hardware)
    config = override(load_config(preset), {"method.angle_free": ()})
    run = auto_settings.new_run(config, read_sources(tiny_config.data, print), "")
    assert (run.config.network.precision, run.requested["network.precision"]) == (precision, "auto")


@pytest.mark.parametrize(
    ("preset", "amx", "given", "precision"),
    [
        ("small", True, "auto", "bfloat16"),
        ("small", True, "float32", None),
        ("small", False, "auto", None),
        ("demo", True, "auto", None),
    ],
)
def test_with_amx_a_narrow_network_takes_bfloat16_for_training_alone(
    preset, amx, given, precision, tiny_config, monkeypatch
):
    monkeypatch.setitem(auto_settings.__cpu_features__, "AVX512_SPR", amx)
    config = override(load_config(preset), {"method.angle_free": (), "network.precision": given})
    chosen = auto_settings.new_run(config, read_sources(tiny_config.data, print), "").config
    assert (chosen.train.precision, chosen.network.precision) == (precision, given)
