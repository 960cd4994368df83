"""The scores that `train` and `eval` give are of the data named, and of images not trained on."""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from bghr_jax import commands, runs
from bghr_jax.training import auto_settings

STORED = Path(__file__).with_name("format_1")
CONFIG = """
from pathlib import Path
from bghr_jax import runs
def get_config():
    return runs.read_run(Path({!r})).config
"""


@pytest.fixture
def here(tiny_run, tiny_config, tmp_path, monkeypatch):
    """A finished run, its validation split in `val`, and that with two copies in `leaky`."""
    monkeypatch.chdir(tmp_path)
    data = Path(tiny_config.data.path)
    shutil.copytree(tiny_run, "runs/tiny")
    shutil.copytree(shutil.copytree(data / "val", "val"), "leaky")
    for name, copy in [("train_00000", "a.png"), ("train_00001", "b.bmp")]:
        Image.open(data / f"train/images/{name}.png").save(f"leaky/images/{copy}")
        shutil.copy(data / f"train/labelTxt/{name}.txt", f"leaky/labelTxt/{copy[0]}.txt")
    Path("config.py").write_text(CONFIG.format(str(tiny_run)))


@pytest.fixture
def scores(here, capsys):
    """Runs `train` or `eval`. Returns the scores that it stored, and all that it printed."""

    def run(command, *options):
        own = "--config=config.py" if command == "train" else "--json=eval.json"
        assert commands.main([command, "--workdir=runs/tiny", own, *options]) == 0
        path = Path("runs/tiny/scores.json" if command == "train" else "eval.json")
        return json.loads(path.read_text()), "".join(capsys.readouterr())

    return run


def test_a_finished_run_is_scored_on_the_data_that_is_named(scores):
    before, _ = scores("train")
    for path in list(Path("val").glob("*/val_0000[0-3].*")):
        path.unlink()
    fewer, said = scores("train", "--val-data=val")
    assert fewer["ap"] == scores("eval", "--data=val")[0]["ap"] != before["ap"]
    assert f"{fewer['ap50']:.4f}" in said
    assert [r["val/ap"] for r in runs.read_history(Path("runs/tiny")) if "val/ap" in r] == [
        fewer["ap"]
    ]
    for path in Path("val/labelTxt").iterdir():  # every other object becomes difficult
        rows = path.read_text().splitlines()
        path.write_text("".join(f"{row[:-1]}{n % 2}\n" for n, row in enumerate(rows)))
    assert scores("train", "--val-data=val")[0]["ap"] != fewer["ap"]


def test_copies_of_training_images_are_named_and_left_out(scores):
    clean, said = scores("eval", "--data=val")
    assert "trained on" not in said and clean["copies"] == []
    for command, option in [("train", "--val-data=leaky"), ("eval", "--data=leaky")]:
        found, said = scores(command, option)
        assert "trained on 2 of the images" in said and "(a, b)" in said
        assert found["ap"] == pytest.approx(clean["ap"])
    assert found["copies"] == ["a", "b"] and found["with_copies"]["ap"] != found["ap"]
    assert "trained on 2" in Path("runs/tiny", runs.REPORT).read_text()


@pytest.mark.parametrize("lost", ["thumbnails", "data"])
def test_copies_are_found_by_the_run_s_thumbnails_or_by_its_data(scores, lost):
    run = runs.read_run(workdir := Path("runs/tiny"))
    if lost == "data":
        record = (workdir / runs.RECORD).read_text()
        (workdir / runs.RECORD).write_text(record.replace(run.config.data.path, "gone"))
    else:
        (workdir / runs.THUMBNAILS).unlink()
    assert scores("eval", "--data=leaky")[0]["copies"] == ["a", "b"]


def test_an_unfinished_run_is_the_default_only_if_no_other_is_there(here, capsys):
    def said():
        assert commands.main(["predict", "val/images/val_00000.png", "--out=out"]) == 0
        shutil.rmtree("out")
        return "".join(capsys.readouterr())

    stopped = shutil.copytree("runs/tiny", Path("runs/stopped"))
    runs.write_weights(stopped, runs.read_weights(stopped), finished=False)
    os.utime(Path("runs/tiny", runs.WEIGHTS), (0, 0))
    assert f"newest run, {Path('runs/tiny')}\nPassed over as unfinished: {stopped}" in said()
    shutil.rmtree("runs/tiny")
    assert f"{stopped} has not finished training" in said()


@pytest.mark.parametrize("setting", ["method.angle_free", "data.classes"])
def test_a_class_that_the_data_lacks_is_named(setting, tmp_path, monkeypatch, capsys):
    def stop(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(auto_settings, "new_run", stop)
    options = f"--data={STORED / 'data'}", f"--workdir={tmp_path}"
    commands.main(["train", *options, f"--config.{setting}=bus,truk,Solar Panel"])
    said = capsys.readouterr().err
    assert f"{setting} has no effect on 'truk' (did you mean 'truck'?), 'Solar Panel' (" in said
