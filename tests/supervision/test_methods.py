"""Each method is put together as its paper says, and a new one needs only the manual's files."""

import math
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from bghr_jax import runs
from bghr_jax.config import Config, load_config, override
from bghr_jax.data import scenes
from bghr_jax.errors import InputError
from bghr_jax.inference.tile_detector import TileDetector
from bghr_jax.models.anchor_points import Grid
from bghr_jax.supervision import MethodConfig, assign, build_method, consistency, labels, mine
from bghr_jax.training.display import Silent
from bghr_jax.training.run import train
from tests.supervision.scenery import TINY_SETTINGS, places, targets, weights

MANUAL = Path(__file__).parents[2] / "docs" / "extending.md"


def test_bghr_is_h2rbox_with_afsm_and_the_long_side_form_of_eq_13():
    h2rbox, bghr = (build_method(MethodConfig(name)) for name in ("h2rbox", "bghr"))
    assert h2rbox.positives.func is assign.centre_sampling
    assert h2rbox.positives.keywords == {"radius": 1.5, "reach": 8}
    assert bghr.positives.func is mine.afsm
    assert bghr.positives.keywords == {"radius": 1.45, "reach": 8, "alpha": 1, "beta": 2}
    assert bghr.consistency_loss.func is consistency.long_side_consistency
    printed = build_method(MethodConfig("bghr", form="printed"))
    for method, form in ((h2rbox, "h2rbox"), (printed, "printed")):
        assert method.consistency_loss.keywords == {"form": form, "minimum": "batch", "weight": 0.4}


def test_a_switch_set_to_zero_is_not_taken_for_one_left_alone():
    method = build_method(MethodConfig("bghr", radius=0, consistency_weight=0))
    assert method.positives.keywords["radius"] == method.consistency_loss.keywords["weight"] == 0


def test_fcos_takes_rotated_labels_where_there_are_some_and_refuses_a_set_with_none():
    hboxes = np.float32([(0, 0, 7, 7), (0, 0, 2, 6)])
    quads = np.float32([[(1, 0), (7, 6), (6, 7), (0, 1)], np.full((4, 2), np.nan)])
    boxes, _ = labels.rotated(labels.Labels(hboxes, quads, None))
    expected = [(3.5, 3.5, 6 * 2**0.5, 2**0.5, math.pi / 4), (1, 3, 6, 2, -math.pi / 2)]
    np.testing.assert_allclose(boxes, expected, atol=1e-5)
    with pytest.raises(InputError, match="needs rotated labels"):
        labels.rotated(labels.Labels(hboxes[1:], quads[1:], None))


@pytest.mark.parametrize(
    ("name", "code", "size"),
    [
        ("bghr", [math.atan2(3, 4)], (17.6, 16)),  # the hull
        ("h2rbox-v2", np.cos(2 * math.atan2(3, 4) + np.radians([0, 120, 240])), (16, 8)),
    ],
)
def test_a_class_with_no_meaningful_angle_is_detected_as_a_level_box(name, code, size):
    settings = {"method.name": name, "method.angle_free": ["tank"], "detect.candidates": 32}
    config = override(Config(), TINY_SETTINGS | settings)
    variables = weights(build_method(config.method).network(config.network, 2), np.ones)
    head = variables["params"]["head"]
    head["box"]["kernel"][:] = head["class"]["kernel"][:] = 0
    head["box"]["bias"][:] = 1, 0.5, 1, 0.5, *code, 1  # 16 x 8 at every cell
    detect = jax.jit(TileDetector(config, ("ship", "tank")))
    boxes, scores, classes = jax.device_get(detect(variables, np.zeros((1, 32, 32, 3), np.uint8)))
    for label, shape in enumerate([(16, 8, math.atan2(3, 4)), (*size, 0)]):
        found = boxes[(scores > 0) & (classes == label), 2:]
        assert len(found) and np.allclose(found, shape, atol=1e-4)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """A user's folder on Python's path."""
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("bghr_method_")]:
        del sys.modules[name]


def test_the_manual_s_new_method_trains(own_folder):
    files = re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    for name, code in files:
        (own_folder / name).write_text(code)
    config = load_config(str(own_folder / "ellipse.py"))

    grid, label = Grid.of(32, (8,)), targets([(16, 16, 30, 30, 0)])
    owner = jax.jit(lambda t: build_method(config.method).positives(grid, None, t, 0))(label)
    assert places(grid, owner < 0) == {(x, y, 8) for x in (4, 28) for y in (4, 28)}

    scenes.write_dataset(own_folder / "data", {"train": 2}, 64)
    changes = {
        "data.path": str(own_folder / "data"),
        "augment.crop": 64,
        "method.angle_free": (),
        "train.batch_size": 1,
        "train.steps": 2,
    }
    train(override(config, TINY_SETTINGS | changes), workdir := own_folder / "run", Silent())
    assert runs.read_run(workdir).config.method.name == "ellipse"
    assert [row["loss/box"] > 0 for row in runs.read_history(workdir)] == [True, True]


def test_a_missing_or_unfinished_method_says_what_to_do(own_folder):
    with pytest.raises(InputError, match=r"h2rbox-v2.*bghr_method_my_own\.py"):
        build_method(MethodConfig("my-own"))
    (own_folder / "bghr_method_empty.py").write_text("")
    with pytest.raises(InputError, match="needs a function build"):
        build_method(MethodConfig("empty"))
