"""What `predict`, `refine` and `export` may do to a folder, and how they stop and go on."""

import contextlib
import errno
import json
import os
import random
import shutil
import signal
import sys
import threading
import time
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
import rasterio
from PIL import Image

from bghr_jax import load, refining, runs
from bghr_jax.commands import main
from bghr_jax.data import atomic, scenes
from bghr_jax.data.images.copies import thumbnails_of
from bghr_jax.data.output import ledger
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.reading import read_dataset
from bghr_jax.geometry import box_to_quad
from bghr_jax.inference import detector as detection
from tests.data.label_files import counts, lay_out

RUN = Path(__file__).parents[1] / "training/format_1/run"
FORMATS = ["dota", "yolo-obb", "coco", "task1"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Works beside `set`, which has four training images and three for validation."""
    monkeypatch.chdir(tmp_path)
    scenes.write_dataset(Path("set"), {"train": 4, "val": 3}, 96)


@pytest.fixture
def images_detected(monkeypatch):
    seen, stream = [], detection.Detector.stream

    def noting(self, images, *args):
        seen.extend(image.name for image in images)
        return stream(self, images, *args)

    monkeypatch.setattr(detection.Detector, "stream", noting)
    return seen


def bghr(line, *more):
    command, *words = line.split()
    run = ["--workdir", str(RUN)] if command in ("predict", "export") else []
    return main([command, *run, *["--min-score", "0"] * (command == "predict"), *words, *more])


def contents(folder, pattern="*"):
    paths = sorted(path for path in Path(folder).rglob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def save(name, seed):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scenes.generate(seed, 96)[0]).save(name, format="PNG")


@contextlib.contextmanager
def stopped_at(point, how):
    """Counts the writer's steps, and at one of them sends a signal or fills the disk."""
    steps, patch = [0], pytest.MonkeyPatch()
    write_bytes, append = Path.write_bytes, atomic.Journal.add

    def trace(frame, event, _):
        if Path(frame.f_code.co_filename).stem not in ("atomic", "destination"):
            return None
        steps[0] += event == "line"
        if event == "line" and steps[0] == point and how != "disk":
            signal.raise_signal(how)
        return trace

    def fail_if_full(path, scrap):
        if how == "disk" and steps[0] >= point:
            with path.open("ab") as file:
                file.write(scrap)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    patch.setattr(Path, "write_bytes", lambda p, b: fail_if_full(p, b[:9]) or write_bytes(p, b))
    patch.setattr(
        atomic.Journal, "add", lambda j, *a: fail_if_full(j.path, b'\n{"a": [') or append(j, *a)
    )
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield steps
    finally:
        sys.settrace(before)
        patch.undo()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("command", "earlier"),
    [
        ("predict set --draw", "--min-score 0.1"),
        ("predict set --format task1", "--min-score 0.1"),
        ("refine --data set --draw", "--format coco"),
        (f"refine --data set --format coco --workdir {RUN}", "--format dota"),
    ],
    ids=["predict", "predict task1", "refine", "refine coco"],
)
def test_repeating_a_stopped_command_gives_an_unbroken_run(command, earlier, monkeypatch, capsys):
    monkeypatch.setattr(refining, "_TASK", 8)
    monkeypatch.setattr(os, "fsync", lambda file: None)
    monkeypatch.setattr(refining.class_priors, "fit_models", once(refining.class_priors.fit_models))
    inputs, rng = contents("set"), random.Random(command.split(" --workdir")[0])
    assert bghr(f"{command} {earlier} --out earlier") == 0
    with stopped_at(np.inf, "disk") as steps:
        assert bghr(f"{command} --out unbroken") == 0
    statuses = {signal.SIGINT: 130, signal.SIGTERM: 143, "disk": 2}
    for trial, how in enumerate([*statuses] * 2):
        if trial % 2:
            shutil.copytree("earlier", str(trial))
        status = 0
        with stopped_at(rng.randrange(1, steps[0] * 9 // 10), how):
            try:
                status = bghr(f"{command} --out {trial}")
            except SystemExit as exit:
                status = exit.code
        assert status == statuses[how] and "epeat the command" in capsys.readouterr().err
        assert bghr(f"{command} --out {trial}") == 0
        assert contents(str(trial)) == contents("unbroken") and contents("set") == inputs


def once(function):
    """Every call here would give the same answer."""
    answers = []
    return lambda *args: (answers or answers.append(function(*args)) or answers)[0]


def test_no_batch_is_left_on_the_device_by_ctrl_c(monkeypatch):
    started, finished = [], []

    class Slow:
        """Like a result on the device, it is done only once somebody has waited for it."""

        def __array__(self, *_, **__):
            time.sleep(0.1)
            finished.append(self)
            return np.zeros((0, 5))

    def detect(*_):
        started.append(Slow())
        if len(started) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return started[-1], np.zeros(0), np.zeros(0)

    monkeypatch.setattr(detection, "_detect", detect)
    assert bghr("predict set --out out") == 130
    assert started and len(finished) == len(started)


def test_predict_goes_on_from_what_it_wrote_unless_something_changed(images_detected):
    assert bghr("predict set/val --out out") == 0

    def redone(*options):
        images_detected.clear()
        assert bghr("predict set --out out", *options) == 0
        return len(images_detected)

    assert [redone(), redone(), redone("--format", "coco")] == [4, 0, 0]
    image = Path("set/val/images/val_00000.png")
    times = image.stat().st_atime_ns, image.stat().st_mtime_ns
    save(image, 99)
    os.utime(image, ns=times)
    assert redone() == 1
    assert redone("--min-score", "0.2") == redone("--config.tiling.overlap=16") == redone() == 7
    other = Path(shutil.copytree(RUN, "other"))
    assert redone("--workdir", "other") == 0
    runs.write_weights(other, jax.tree.map(lambda w: w * 0.9, runs.read_weights(other)), True)
    assert redone("--workdir", "other") == 7


def test_refine_reuses_its_boxes_only_for_the_same_set(monkeypatch):
    assert bghr("refine --data set --out out --draw") == 0
    with monkeypatch.context() as patch:
        patch.setattr(refining, "_sample_classes", pytest.fail)
        assert bghr("refine --data set --out out --format yolo-obb") == 0
    assert not list(Path("out").rglob("labelTxt"))
    labels = Path("set/val/labelTxt/val_00000.txt")
    labels.write_text("10 10 60 10 60 40 10 40 bus 0\n")
    save("set/train/images/train_00001.png", 99)
    assert bghr("refine --data set --out out") == bghr("refine --data set --out new --draw") == 0
    assert contents("out") == contents("new")


def test_refine_shares_no_storage_with_its_input():
    before = contents("set")
    assert bghr("refine --data set --out out") == 0
    for image in Path("out").rglob("*.png"):
        Image.open(image).resize((9, 9)).save(image)
    assert contents("set") == before


def test_output_of_the_first_release_loses_its_links_and_nothing_else(capsys):
    text = "0 0 9 0 9 5 0 5 bus 0\n"
    lay_out(Path("out"), {"val/labelTxt/val_00000.txt": text, "review.html": text})
    lay_out(Path("found"), {"labelTxt/val_00000.txt": text})
    original, link = (Path(top, "val/images/val_00000.png") for top in ("set", "out"))
    link.parent.mkdir()
    link.hardlink_to(original)
    crc, size = zlib.crc32(text.encode()), link.stat().st_size
    for name, noted in {
        "out/.bghr-labels": {"val/labelTxt/val_00000.txt": crc, "val/images/val_00000.png": size},
        "out/.bghr-review": {"review.html": crc},
        "found/.bghr-detections": {"labelTxt/val_00000.txt": crc},
    }.items():
        Path(name).write_text(json.dumps(noted))
    assert bghr("refine --data set --out out --format coco") == 0
    assert not link.samefile(original) and not Path("out/val/labelTxt").exists()
    before = contents("found")
    assert bghr("predict set/val --out found") == 2 and contents("found") == before
    assert "0.1.0" in capsys.readouterr().err


@pytest.mark.parametrize("format", FORMATS)
def test_predict_keeps_the_results_of_another_image_of_the_same_name(format, capsys):
    save("port/001.png", 1)
    save("yard/001.png", 2)
    assert bghr(f"predict port --out out --format {format}") == 0
    before = contents("out")
    assert bghr(f"predict yard --out out --format {format}") == 2 and contents("out") == before
    assert str(Path("port/001.png")) in capsys.readouterr().err
    for out in ("out", "new"):
        assert bghr(f"predict port yard --out {out} --format {format}") == 0
    assert contents("out", "[!.]*") == contents("new", "[!.]*")


def test_a_picture_always_shows_the_results_beside_it():
    assert bghr("predict set/val --out out --draw") == 0
    assert bghr("predict set/val --out out --min-score 0.99") == 0
    assert bghr("predict set/val --out new --min-score 0.99 --draw") == 0
    assert contents("out") == contents("new")


def test_refine_keeps_the_output_of_another_set_with_the_same_names(capsys):
    assert bghr("refine --data set --out out") == 0
    shutil.copytree("set", "other")
    save("other/val/images/val_00000.png", 99)
    before = contents("out")
    assert bghr("refine --data other --out out") == 2 and contents("out") == before
    assert "other images" in capsys.readouterr().err


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("out", ["set", "set/val", "set/found", "set/val/images"])
def test_detections_never_pass_as_labels_nor_pictures_as_images(out, format, images_detected):
    save("set/val/images/background.png", 99)
    before, files = read_dataset("set"), contents("set")
    status = bghr(f"predict set --out {out} --format {format} --draw")
    assert status == 0 or (out != "set/found" and contents("set") == files)
    assert read_dataset("set").warnings == before.warnings
    assert counts(read_dataset("set")) == counts(before)
    images_detected.clear()
    assert bghr("predict set --out elsewhere") == 0 and len(images_detected) == 8


@pytest.mark.parametrize("out", ["set/new", "set/val/new"])
def test_refine_writes_nothing_into_a_set_given_by_its_data_yaml(out, capsys):
    text = "train: train/images\nval: val/images\n"
    lay_out(Path(), {"set/data.yaml": text, "mine.yaml": f"path: set\n{text}"})
    for data in ("set/data.yaml", "mine.yaml"):
        assert bghr(f"refine --data {data} --out {out}") == 2 and not Path(out).exists()
        assert "inside the data" in capsys.readouterr().err
    assert bghr("refine --data mine.yaml --out beside") == 0


def test_refine_refuses_a_set_with_nothing_to_refine(capsys):
    for text in ("", "0 0 9 0 9 5 0 5 DontCare 0"):
        for path in Path("set").rglob("*.txt"):
            path.write_text(text)
        assert bghr("refine --data set --out out") == 2 and not Path("out").exists()
        assert "nothing to refine" in capsys.readouterr().err


def test_refine_says_that_it_made_up_a_val_split(capsys):
    assert bghr("refine --data set/train --out out") == 0
    assert "holds out 1 of them as `val`" in capsys.readouterr().out


def test_one_process_writes_in_a_folder_at_a_time(capsys):
    with Destination(Path("out"), ledger.DETECTIONS):
        assert bghr("predict set --out out") == 2
    assert "another process" in capsys.readouterr().err


def test_export_replaces_only_its_own_file(monkeypatch):
    monkeypatch.setattr("bghr_jax.export.to_onnx", lambda *_, **__: os.urandom(8))
    assert bghr("export --out model.onnx") == bghr("export --out model.onnx") == 0
    Path("model.onnx").write_bytes(b"quantised")
    assert bghr("export --out model.onnx") == 2
    assert Path("model.onnx").read_bytes() == b"quantised"


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_predict_takes_the_bands_that_it_is_given():
    save("colour.png", 1)
    red, green, blue = np.asarray(Image.open("colour.png")).transpose(2, 0, 1)
    with rasterio.open("stack.tif", "w", "GTiff", 96, 96, 5, dtype="uint8") as file:
        file.write(np.stack([255 - red, blue, green, red, red // 2]))
    assert bghr("predict colour.png --out out") == 0
    colour, stack = Path("out/labelTxt/colour.txt"), Path("out/labelTxt/stack.txt")
    assert bghr("predict stack.tif --out out") == 0 and stack.read_text() != colour.read_text()
    assert bghr("predict stack.tif --bands 4 3 2 --out out") == 0
    assert stack.read_text() == colour.read_text() != ""


@pytest.mark.parametrize("format", FORMATS)
def test_eval_scores_what_predict_wrote_as_it_scores_the_run(format, capsys):
    detector, run = load(RUN), Path(shutil.copytree(RUN, "run"))
    for seed, name in enumerate(["train/1", "val/1", "val/#1", "val/my pic", "val/a,b  c"]):
        split, stem = name.split("/")
        save(image := f"odd/{split}/images/{stem}.png", seed)
        found = detector.predict(image, 0).take(np.arange(0, 3, 2))
        quads = box_to_quad(np.add(found.boxes, [0.4, 0.3, 0, 0, 0])).reshape(-1, 8)
        names = [detector.classes[label] for label in found.labels]
        rows = [f"{' '.join(map(str, q))} {n} 0\n" for q, n in zip(quads, names, strict=True)]
        text = "".join(rows) + "0 0 9 1 8 6 0 5 unknown-to-the-run 0\n"
        lay_out(Path("odd"), {f"{split}/labelTxt/{stem}.txt": text})

    seen = read_dataset("odd").splits["val"][-1:]
    runs.write_thumbnails(run, runs.read_run(run), thumbnails_of(seen, detector.scaling))

    def scores(*options):
        assert main(["eval", "--data", "odd", "--json", "scores.json", *options]) == 0
        figures = json.loads(Path("scores.json").read_text())
        assert figures["copies"] == ["my pic"] and "with_copies" in figures
        return {name: row["ap"] for name, row in figures["per_class"].items()}

    direct = scores("--workdir", "run")
    assert min(direct.values()) > 0
    for images in ("odd", "odd/val"):
        assert (
            bghr(f"predict {images} --workdir run --out out-{len(images)} --format {format}") == 0
        )
        assert scores("--results", f"out-{len(images)}") == pytest.approx(direct)
    assert bghr(f"predict odd/train --out other --format {format}") == 0
    assert main(["eval", "--data", "odd", "--results", "other"]) == 2
    assert "no results for 4 of the labelled images" in capsys.readouterr().err
