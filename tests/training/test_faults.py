import re
import shutil

import jax
import numpy as np
import pytest

from benchmarks import kills
from bghr_jax import load, runs
from bghr_jax.errors import InputError
from bghr_jax.training import loop, pseudo_labels
from bghr_jax.training.checkpoints import Checkpoints, Recorder, Snapshot


def saved_steps(workdir):
    return [path.name for path in workdir.glob("checkpoints/*[0-9]")]  # finished ones


def test_a_full_disk_leaves_the_last_checkpoint(train, halfway, unbroken, full_disk, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", full_disk(Checkpoints.save))
        status, said = train()
    assert status == 2 and "is the disk full?" in said and saved_steps(halfway) == ["15"]
    assert train()[0] == 0
    assert kills.outcome(halfway) == kills.outcome(unbroken)


def test_a_damaged_newest_checkpoint_is_passed_over(train, finished, unbroken):
    (finished / runs.WEIGHTS).unlink()
    (finished / "checkpoints/30/manifest.ocdbt").write_bytes(b"")
    status, said = train()
    assert status == 0 and "checkpoints/30: damaged" in said
    assert kills.outcome(finished) == kills.outcome(unbroken)


def test_damaged_weights_are_written_again(train, finished, unbroken):
    weights = finished / runs.WEIGHTS
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="repeat the run's `bghr train` command"):
        load(finished)
    assert train()[0] == 0
    assert kills.outcome(finished) == kills.outcome(unbroken)


def test_weights_with_no_checkpoint_are_never_trained_over(train, finished):
    runs.write_weights(finished, runs.read_weights(finished), finished=False)
    shutil.rmtree(finished / runs.CHECKPOINTS)
    before = (finished / runs.WEIGHTS).read_bytes()
    status, said = train()
    assert status == 2 and "no sound checkpoint" in said and "--start-from" in said
    assert (finished / runs.WEIGHTS).read_bytes() == before


def test_an_image_that_goes_missing_in_training_is_named(train, halfway, data, monkeypatch):
    image, reseed = data / "train/images/train_00003.png", pseudo_labels.better_pseudo_labels
    monkeypatch.setattr(
        pseudo_labels, "better_pseudo_labels", lambda *a: image.unlink() or reseed(*a)
    )
    status, said = train()
    assert status == 2 and str(image) in said and saved_steps(halfway) == ["15"]


def test_a_loss_that_is_not_finite_names_its_term_and_images(train, halfway, monkeypatch):
    def with_a_bad_seed(*args):
        seeds = reseed(*args)
        seeds[0, 5] = np.nan
        return seeds

    reseed = pseudo_labels.better_pseudo_labels
    monkeypatch.setattr(pseudo_labels, "better_pseudo_labels", with_a_bad_seed)
    status, said = train()
    assert status == 2 and re.search(r"not finite: .*loss/box.*train_00000\.png", said), said
    assert saved_steps(halfway) == ["15"]


def test_weights_that_are_not_finite_are_never_saved(halfway):
    _, arrays = Checkpoints(halfway / runs.CHECKPOINTS).restore(print)
    arrays["state.params.head.box.bias"] = arrays["state.params.head.box.bias"] * np.inf
    recorder = Recorder(halfway, 15, 30, 600)
    with pytest.raises(InputError, match=r"head\.box\.bias is not finite"):
        recorder.save(16, Snapshot.of(arrays, runs.read_run(halfway).config, 30))
        recorder.wait()
    recorder.close()
    assert saved_steps(halfway) == ["15"]


def test_running_out_of_memory_names_the_settings(train, halfway, monkeypatch):
    def too_large(*args):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(loop, "build_step", lambda *args: too_large)
    status, said = train()
    assert status == 2 and "out of memory" in said and "train.accumulate" in said


def test_a_failed_start_does_not_hold_the_folder(train, halfway):
    shutil.rmtree(halfway / runs.CHECKPOINTS)
    status, said = train("--config.network.weights=absent.safetensors")
    assert status == 2 and "absent.safetensors" in said and "another run" not in said


def test_labels_that_all_lie_outside_their_images(train, data):
    for label in data.glob("train/labelTxt/*"):
        label.write_text("100 100 120 100 120 110 100 110 bus 0\n")
    status, said = train()
    assert status == 2 and "error:" in said
