import dataclasses
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from bghr_jax import runs
from bghr_jax.commands import main
from bghr_jax.config import Config, override
from bghr_jax.data.formats import dota
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.records import Detections
from bghr_jax.geometry import box_to_hbox, box_to_quad, canonical, hbox_to_box
from bghr_jax.inference import evaluation
from bghr_jax.inference.detector import Detector
from tests.data import label_files as lf

KEYS = ("ap50", "ap75", "ap")
LEARNT = 0.9  # AP50; perfect horizontal boxes get under 0.4 against the rotated labels


@pytest.fixture
def here(tiny_run, tiny_config, tmp_path, monkeypatch):
    """A working directory with a run in `runs/`, and its validation split in `val`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, "runs/tiny", ignore=shutil.ignore_patterns("checkpoints"))
    shutil.copytree(Path(tiny_config.data.path, "val"), "val")


def scores(*options):
    assert main(["eval", *options, "--json", "new/scores.json"]) == 0
    return json.loads(Path("new/scores.json").read_text())


def relabel(change):
    dataset = read_dataset("val")
    for sample in next(iter(dataset.splits.values())):
        Path(f"val/labelTxt/{sample.name}.txt").write_text(change(sample.objects, dataset.classes))


def test_a_run_scores_as_its_task1_files_do(here, capsys):
    direct = scores()
    assert "split val" in (out := capsys.readouterr().out) and direct["protocol"] in out
    assert direct["ap50"] > LEARNT and direct["angle_error"] < 4 and not direct["on_hulls"]
    assert all(tuple(row) == KEYS for row in direct["per_class"].values())
    assert "Precision" in Path("runs/tiny/report-val.html").read_text()
    assert main(["predict", "val", "--out", "out", "--format", "task1"]) == 0
    shutil.rmtree("val/images")
    from_files = scores("--results", "out", "--data", "val")
    assert [from_files[key] for key in KEYS] == pytest.approx([direct[key] for key in KEYS])
    other = scores("--results", "out", "--data", "val", "--protocol", "mmrotate", "--ap", "area")
    assert other["ap"] != direct["ap"] and "mmrotate" in other["protocol"]


def test_classes_match_by_name(here):
    before = scores("--data", "val")["per_class"]
    extra = "0 0 9 0 9 9 0 9 aardvark 0\n"
    relabel(lambda objects, classes: dota.to_text(objects, classes).upper() + extra)
    assert scores("--data", "val")["per_class"] == before


def test_false_boxes_in_a_dont_care_region_cost_nothing(here):
    before = scores("--data", "val")
    everywhere = "-99 -99 299 -99 299 299 -99 299 DontCare 0\n"
    relabel(lambda objects, classes: dota.to_text(objects, classes) + everywhere)
    after = scores("--data", "val")
    assert after["per_class"].keys() == before["per_class"].keys()
    assert after["ap50"] > before["ap50"]


def test_horizontal_labels_score_hulls_and_say_so(here, capsys):
    relabel(
        lambda o, classes: dota.to_text(dataclasses.replace(o, quads=o.quads * np.nan), classes)
    )
    result = scores("--data", "val")
    assert result["on_hulls"] and result["angle_error"] is None and result["ap50"] > LEARNT
    out = capsys.readouterr().out
    assert "horizontal hulls" in out and f"{result['turn_error']:.1f}" in out
    assert "turned by 30" in next(Path("runs/tiny").glob("report-*.html")).read_text()


def test_rotated_labels_beside_horizontal_ones_are_the_truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (f"{lf.joined(quad)} ship 0\n" for quad in lf.QUADS)
    hull = lf.joined(box_to_quad(hbox_to_box(np.array(lf.HBOXES[0], float))))
    tree = {"data/images/a.png": None, "data/hbb/a.txt": f"{hull} ship 0"}
    tree |= {"data/obb/a.txt": first + second, "Task1_ship.txt": f"a 1 {lf.joined(lf.QUADS[0])}"}
    lf.lay_out(tmp_path, tree)
    assert scores("--results", ".", "--data", "data", "--ap", "area")["ap50"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--split", "nope"], "no split 'nope'"),
        (["--results", "val"], "--data"),
        (["--results", "val", "--data", "val"], "holds none of Task1_"),
        (["--data", "val", "--json", "val/labelTxt/val_00000.txt"], "exists"),
    ],
)
def test_a_bad_call_names_its_cause(here, capsys, options, message):
    assert main(["eval", *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("knows_angles", "error"), [(True, 0), (False, 30)])
def test_following_a_turn_tells_angles_from_hulls(tmp_path, monkeypatch, knows_angles, error):
    def see(image):
        centre, sides, degrees = cv2.minAreaRect(cv2.findNonZero(np.uint8(image[..., 0] > 127)))
        box = np.array([[*centre, *sides, np.radians(degrees)]])
        box = box if knows_angles else hbox_to_box(box_to_hbox(box))
        return Detections(canonical(box), np.ones(1), np.zeros(1, int))

    monkeypatch.setattr(Detector, "predict_many", lambda _, images: list(map(see, images)))
    [[sample]] = read_dataset(lf.lay_out_format(tmp_path, "dota")).splits.values()
    image = np.zeros((*lf.SIZE[::-1], 3), np.uint8)
    cv2.imwrite(str(sample.image), cv2.line(image, (80, 50), (130, 47), (255, 255, 255), 6))
    detector = Detector(Config(), ("ship",), PixelScaling(), {})
    assert evaluation.turn_error(detector, [sample]) == pytest.approx(error, abs=2)


def test_scoring_the_training_images_says_so(here, capsys):
    scores()
    assert "trained on" not in capsys.readouterr().err
    scores("--split", "train")
    assert "trained on 32 of the images" in capsys.readouterr().err


def with_stored_data(**changes):
    run = runs.read_run(workdir := Path("runs/tiny"))
    config = override(run.config, {f"data.{name}": value for name, value in changes.items()})
    runs.write_run(workdir, dataclasses.replace(run, config=config))


@pytest.mark.parametrize("train_split", [None, "train"])
def test_labels_of_held_out_images_alone_are_not_called_trained_on(
    here, tiny_config, capsys, train_split
):
    with_stored_data(train_split=train_split)
    assert scores("--labels", f"{tiny_config.data.path}/val/labelTxt")["ap50"] > LEARNT
    assert "trained on" not in capsys.readouterr().err


def test_moved_images_are_scored_on_the_run_s_own_labels(here):
    expected = scores("--data", "val")
    Path("val/labelTxt").rename("truth")
    Path("val/images").rename("moved")
    with_stored_data(path="val", labels="truth", images="val/images")
    assert scores("--images", "moved") == expected


def test_results_for_a_split_with_no_labels_get_no_score(tmp_path, capsys):
    row = lf.joined(lf.QUADS[0])
    tree = {"data/train/images/a.png": None, "data/train/labelTxt/a.txt": f"{row} ship 0"}
    tree |= {"data/test/images/b.png": None, "out/Task1_ship.txt": f"b 1 {row}"}
    lf.lay_out(tmp_path, tree)
    assert main(["eval", f"--results={tmp_path}/out", f"--data={tmp_path}/data"]) == 2
    assert "the split test has no labelled object" in capsys.readouterr().err


def test_the_run_s_own_scores_are_not_replaced(here):
    own = json.dumps({key: v for key, v in scores().items() if key != "turn_error"})
    (path := Path("runs/tiny", runs.SCORES)).write_text(own)
    assert main(["eval", "--json", str(path)]) == 2 and path.read_text() == own
