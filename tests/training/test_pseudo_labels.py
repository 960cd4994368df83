"""What a run learns from a mix of horizontal labels, people's rotated ones, and `refine`'s."""

import dataclasses
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bghr_jax import commands, geometry, refining
from bghr_jax.config import load_config, override
from bghr_jax.data.fingerprint import exactness
from bghr_jax.data.records import Objects, Sample
from bghr_jax.data.sources import Sources
from bghr_jax.refining import Refined
from bghr_jax.refining.class_model import Verdict
from bghr_jax.supervision import build_method
from bghr_jax.training import auto_settings, pseudo_labels
from bghr_jax.training.display import Silent
from bghr_jax.training.run import as_learnt

BOXES = np.array([[20.0 + 30 * i, 40, 24, 8, 0.5] for i in range(4)])
GUESS = np.array([0.0, 0, 9, 3, -1, 0.7])
METHOD = build_method(load_config("small").method)


def sample(rotated, confidence):
    quads, no = geometry.box_to_quad(BOXES), np.zeros(4, bool)
    shapes = np.where(np.array(rotated, bool)[:, None, None], quads, np.nan)
    objects = Objects(np.zeros(4, int), geometry.quad_to_hbox(quads), shapes, no, no)
    objects = dataclasses.replace(objects, confidence=np.array(confidence, float))
    return Sample("one", Path("one.png"), (160, 96), objects)


MIXED = sample([0, 1, 1, 1], [np.nan, np.nan, 0.9, 0.4])


@pytest.fixture
def learnt(monkeypatch):
    """The pseudo-labels of one sample, from a swarm that always answers `GUESS`."""
    found = Refined(np.tile(GUESS[:5], (4, 1)), np.full(4, GUESS[5]))
    monkeypatch.setattr(refining, "refine_samples", lambda *_, **__: [found])
    run = type("Run", (), {"scaling": None})

    def learn(one, preset):
        sources = as_learnt(Sources(("thing",), [one], []), load_config(preset))
        return pseudo_labels.first_pseudo_labels(METHOD, run, sources.train, Silent())

    return learn


def test_a_person_s_box_is_exact_and_refine_s_stands_if_it_is_the_more_confident(learnt):
    expected = [GUESS, [*BOXES[1], 1], [*BOXES[2], 0.9], GUESS]
    np.testing.assert_allclose(learnt(MIXED, "small"), expected, atol=1e-4)


@pytest.mark.parametrize("preset", ["demo", "dota", "dota_small", "hrsc", "dior"])
def test_the_demo_and_the_papers_presets_see_no_angle(learnt, preset):
    np.testing.assert_allclose(learnt(MIXED, preset), [GUESS] * 4, atol=1e-4)


def test_a_set_that_is_all_rotated_needs_no_swarm(learnt, monkeypatch):
    monkeypatch.delattr(refining, "refine_samples")
    rotated = sample([1] * 4, [np.nan] * 4)
    np.testing.assert_allclose(learnt(rotated, "small")[:, :5], BOXES, atol=1e-4)
    assert pseudo_labels.all_exact([rotated]) and not pseudo_labels.all_exact([MIXED])


def test_confirming_a_box_changes_the_set_s_identity():
    assert exactness([MIXED]) != exactness([sample([0, 1, 1, 1], [np.nan, np.nan, np.nan, 0.4])])


@pytest.mark.parametrize(("horizontal", "free"), [(True, [0]), (False, [])])
def test_a_round_class_has_an_angle_if_people_gave_it_one(horizontal, free):
    config = override(load_config("small"), {"data.horizontal": horizontal})
    sources = as_learnt(Sources(("thing",), [MIXED], []), config)
    models = {0: SimpleNamespace(verdict=Verdict.ROUND)}
    assert auto_settings.angle_free(models, sources.train) == free


def test_a_supervised_method_refuses_horizontal(capsys):
    assert commands.main(["train", "--method", "fcos", "--horizontal"]) == 2
    assert "fcos learns from rotated labels" in capsys.readouterr().err
