import json
import shutil
import signal
import struct
from functools import partial

import filelock
import pytest
from tensorboardX.proto.event_pb2 import Event

from benchmarks import kills
from bghr_jax import runs
from tests.training import probes


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("[!.]*") if p.is_file()}


def event_steps(workdir, tag):
    steps = []
    for path in workdir.glob("events/*"):
        rest = path.read_bytes()
        while rest:
            (length,) = struct.unpack("Q", rest[:8])
            event, rest = Event.FromString(rest[12 : 12 + length]), rest[16 + length :]
            steps += [event.step for value in event.summary.value if value.tag == tag]
    return steps


def test_kills_in_every_phase_change_nothing(unbroken, data, own_tiles, tmp_path):
    argv, output = kills.command(data, tmp_path / "run"), tmp_path / "output.txt"
    for function, call, number, status, said in [
        ("tensorflow_datasets.core:DatasetInfo.write_to_directory", 1, signal.SIGKILL, -9, ""),
        ("bghr_jax.training.checkpoints:Recorder.log", 4, signal.SIGTERM, 143, "Stopped at step 5"),
        ("orbax.checkpoint:PyTreeCheckpointHandler.finalize", 1, signal.SIGKILL, -9, "step 5:"),
        ("bghr_jax:refining.refine_samples", 1, signal.SIGINT, 130, "Resuming at step 5:"),
        (
            "bghr_jax.inference:evaluation.write_picture",
            1,
            signal.SIGKILL,
            -9,
            "Resuming at step 15:",
        ),
        ("bghr_jax.inference:evaluation.write_picture", 2, signal.SIGKILL, 0, "already finished"),
    ]:
        kill = partial(kills.signal_at_call, function, call, number)
        process = kills.start(argv, output, probes.keep_tiles_on_disk, kill)
        process.join()
        text = output.read_text()
        assert process.exitcode == status and said in text and "Traceback" not in text, text
    run = tmp_path / "run"
    assert kills.outcome(run) == kills.outcome(unbroken)
    assert event_steps(run, "loss") == list(range(1, 31))
    assert event_steps(run, "val/ap50") == [15, 30]
    assert (run / runs.PICTURE).read_bytes() == (unbroken / runs.PICTURE).read_bytes()
    assert all(path.name.isdecimal() for path in run.glob("checkpoints/*"))
    assert not list(own_tiles.glob("*.unfinished"))


def test_a_finished_run_says_so_and_only_notes_where_its_data_went(train, finished, data):
    shutil.rmtree(finished / runs.CHECKPOINTS)
    before = contents(finished)
    status, said = train()
    assert status == 0 and "already finished" in said and "AP50" in said
    assert [p.name for p, now in contents(finished).items() if now != before[p]] == [runs.RECORD]
    assert runs.read_run(finished).config.data.path == str(data)


def test_the_run_records_what_made_it(unbroken):
    record = json.loads((unbroken / runs.RECORD).read_text())
    assert record["format"] == 2 and record["config"]["seed"] == 0
    assert record["config"]["auto"] == [] and record["requested"]["tiling.fit"] == "automatic"
    assert len(record["fingerprint"]) == 64 and {"jax", "bghr-jax"} <= record["versions"].keys()
    rows = [row for row in runs.read_history(unbroken) if "loss" in row]
    assert all(0 < row["time/waiting"] < 1 and row["time/step"] > 0 for row in rows)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--seed=1", "seed was 0 and is now 1"),
        ("--steps=31", "train.steps was 30 and is now 31"),
        ("--method=h2rbox", "method.name was bghr-swarm and is now h2rbox"),
        ("--config.augment.upright_share=0.77", "augment.upright_share was"),
        ("--config.network.weights=other.safetensors", "network.weights was None"),
        ("--config.data.classes=truck", "the classes are different"),
    ],
)
def test_other_settings_are_refused(train, halfway, option, cause):
    before = contents(halfway)
    status, said = train(option)
    assert status == 2 and cause in said and contents(halfway) == before


def test_chosen_settings_may_be_spelt_out_and_the_pace_may_change(train, finished):
    chosen = runs.read_run(finished).config.augment.upright_share
    options = f"--config.augment.upright_share={chosen}", "--config.train.checkpoint_seconds=5"
    assert train(*options)[0] == 0
    assert runs.read_run(finished).config.train.checkpoint_seconds == 5


def test_a_setting_newer_than_the_run_had_its_default(train, finished):
    record = json.loads((finished / runs.RECORD).read_text())
    del record["config"]["train"]["accumulate"], record["requested"]["train.accumulate"]
    record["config"]["train"]["since_removed"] = record["requested"]["train.since_removed"] = 1
    (finished / runs.RECORD).write_text(json.dumps(record))
    assert train()[0] == 0
    assert "train.accumulate was 1 and is now 2" in train("--config.train.accumulate=2")[1]


@pytest.mark.parametrize("change", ["label", "image", "missing image"])
def test_other_data_is_refused(train, halfway, data, change):
    label, image = data / "train/labelTxt/train_00000.txt", data / "train/images/train_00000.png"
    if change == "label":
        label.write_text(label.read_text() + "1 1 9 1 9 5 1 5 bus 0\n")
    elif change == "image":
        shutil.copy(data / "val/images/val_00000.png", image)
    else:
        image.unlink()
    status, said = train()
    assert status == 2 and "training images or labels have changed" in said
    assert change != "missing image" or "train_00000" in said


def test_two_processes_cannot_train_in_one_folder(train, halfway):
    with filelock.FileLock(halfway / ".lock"):
        status, said = train()
    assert status == 2 and "another process is training" in said


@pytest.mark.parametrize("name", ["notes.txt", "checkpoints/100/model.pt", "run.json"])
def test_a_folder_of_other_files_is_left_alone(train, tmp_path, name):
    path = tmp_path / "run" / name
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    assert train()[0] == 2
    assert contents(tmp_path / "run") == {path: b"{}"}


def test_a_run_from_a_newer_release_is_refused(train, finished):
    record = json.loads((finished / runs.RECORD).read_text())
    (finished / runs.RECORD).write_text(json.dumps(record | {"format": runs.FORMAT + 1}))
    status, said = train()
    assert status == 2 and "newer release" in said
