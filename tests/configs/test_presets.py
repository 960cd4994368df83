import importlib
import statistics

import pytest

from bghr_jax.config import PRESETS, check, flatten, load_config
from bghr_jax.configs import table1
from bghr_jax.data.tiles import tiles_of
from bghr_jax.errors import InputError
from bghr_jax.supervision import build_method

ROWS = {
    path.stem: getattr(importlib.import_module(f"bghr_jax.configs.{path.stem}"), "ROWS", {})
    for path in sorted(PRESETS.glob("[!_]*.py"))
}


def names(preset):
    return [f"{preset}:{row}" for row in ROWS[preset]] or [preset]


@pytest.mark.parametrize("preset", ROWS)
def test_every_preset_and_row_is_a_valid_config_of_its_own(preset):
    configs = [load_config(name) for name in names(preset)]
    assert len(set(configs)) == len(configs)
    for config in configs:
        check(config)
        build_method(config.method)
        assert {*(config.method.angle_free or ())} <= {*config.data.classes}


@pytest.mark.parametrize("name", ["table5", "table5:nothing"])
def test_a_table_with_no_such_row_lists_its_rows(name):
    with pytest.raises(InputError, match="rows: no-ss, h2rbox"):
        load_config(name)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("table2:bghr", {}),
        ("table5:no-ss", {"method.name": "h2rbox", "method.consistency_weight": 0}),
        ("table5:eq13", {"method.name": "h2rbox", "method.form": "printed"}),
        ("table5:afsm", {"method.form": "h2rbox"}),
        ("table6:a1-b2", {}),
        ("table7:dota-ko", {"method.alpha": 0}),
        ("table8:none", {"method.radius": 0}),
    ],
)
def test_an_ablation_changes_only_what_it_studies(name, changes):
    assert flatten(load_config(name)) == flatten(load_config("dota")) | changes


@pytest.mark.parametrize(
    ("name", "sides_and_steps", "pixels"),
    [
        ("dota", {(1024, 824)}, 1024),
        ("table2:bghr-960", {(1024, 824)}, 960),
        ("dota_ms", {(2048, 1048), (1024, 524), (682, 349)}, 1024),
    ],
)
def test_dota_is_cut_into_the_published_windows(name, sides_and_steps, pixels):
    tiles = tiles_of((4000, 4000), load_config(name).tiling)
    firsts = [i for i, tile in enumerate(tiles) if tile.window[:2] == (0, 0)]
    assert {(tiles[i].window[2], tiles[i + 1].window[0]) for i in firsts} == sides_and_steps
    assert {tile.size for tile in tiles} == {(pixels, pixels)}


@pytest.mark.parametrize("row", table1.ROWS)
def test_table_1_s_classes_average_to_table_2_s_figure(row):
    paper = table1.ROWS[row].paper
    mean = statistics.fmean(value for key, value in paper.items() if "/" in key)
    misprinted = {"bghr-ms": 77.72}
    assert mean == pytest.approx(misprinted.get(row, paper["ap50"]), abs=0.011)
