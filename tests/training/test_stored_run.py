"""A run folder of format 1, stopped a few steps from its end. Never make it again: every later
release must open it, detect with it and finish it."""

import json
import shutil
from pathlib import Path

import numpy as np

from bghr_jax import load, runs
from bghr_jax.config import override
from bghr_jax.training.display import Silent
from bghr_jax.training.run import train

STORED = Path(__file__).with_name("format_1")


def test_it_detects_what_it_did():
    expected = json.loads((STORED / "expected.json").read_text())
    found = load(STORED / "run").predict(STORED / expected["image"], min_score=0)
    np.testing.assert_allclose(found.boxes[0], expected["box"], atol=0.05)
    np.testing.assert_allclose(found.scores[0], expected["score"], atol=1e-3)
    assert found.labels[0] == expected["label"]


def test_it_resumes(tmp_path):
    workdir = shutil.copytree(STORED / "run", tmp_path / "run")
    config = override(runs.read_run(workdir).config, {"data.path": str(STORED / "data")})
    before = runs.read_history(workdir)
    train(config, workdir, Silent())
    after = runs.read_history(workdir)
    assert runs.has_finished(workdir) and after[: len(before)] == before
    assert after[-1]["step"] == config.train.steps > before[-1]["step"]
    assert after[-1]["loss"] < 1.5 * max(row["loss"] for row in before)
