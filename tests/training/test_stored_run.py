"""A run folder of format 1, stopped a few steps from its end. Never make it again: every later
release must open it, detect with it and finish it."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bghr_jax import load, runs
from bghr_jax.config import load_config, override
from bghr_jax.data.sources import DataConfig, read_sources
from bghr_jax.errors import InputError
from bghr_jax.training.display import Silent
from bghr_jax.training.run import begun_run, train

STORED = Path(__file__).with_name("format_1")
RECORD = STORED / "run" / "run.json"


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


def test_its_own_command_resumes_it_now_that_more_settings_are_automatic():
    run = runs.read_run(STORED / "run")
    automatic = set(load_config("small").auto) - {"train.learning_rate"}
    given = {
        name for name, v in json.loads(RECORD.read_text())["requested"].items() if v != "automatic"
    }
    newly = {"train.optimiser", "train.pretrained_rate", "train.warmup_steps"}
    command = dataclasses.replace(run.config, auto=tuple(automatic - (given - newly)))
    command = override(command, {"data.horizontal": load_config("small").data.horizontal})
    assert {"augment.balance", *newly} <= set(command.auto)
    sources = read_sources(DataConfig(str(STORED / "data")), print)
    begun = begun_run(STORED / "run", command, sources, run.fingerprint)
    assert (begun.config.train, begun.config.augment) == (run.config.train, run.config.augment)
    assert begun.config.data.horizontal and not command.data.horizontal
    with pytest.raises(InputError, match=r"train\.optimiser was adamw and is now muon"):
        other = override(command, {"train.optimiser": "muon"})
        begun_run(STORED / "run", other, sources, run.fingerprint)


@pytest.mark.parametrize(("form", "kept"), [(None, "printed"), ("direct", "direct")])
def test_a_bghr_run_keeps_the_loss_that_it_began_with(form, kept):
    record = json.loads(RECORD.read_text())
    record["config"]["method"] |= {"name": "bghr", "form": form}
    run = runs.decode_run(json.dumps(record))
    assert run.config.method.form == kept and runs.decode_run(runs.encode_run(run)) == run
