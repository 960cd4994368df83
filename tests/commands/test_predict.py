import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

from bghr_jax import load
from bghr_jax.commands import COMMANDS, main
from bghr_jax.data import scenes
from bghr_jax.data.images import decoding
from bghr_jax.data.reading import read_dataset
from bghr_jax.errors import InputError
from bghr_jax.geometry import box_to_quad
from tests.data.label_files import only_objects

PICTURE = scenes.generate(7, 128)[0]


@pytest.fixture(scope="module")
def detector(tiny_run):
    return load(tiny_run)


@pytest.fixture(scope="module")
def expected(detector):
    found = detector.predict(PICTURE, min_score=0)
    assert len(found.scores) >= 3
    return found


@pytest.fixture
def predict(tiny_run, tmp_path, monkeypatch):
    """Runs the command on the folder `in`, which holds `a.png`, and writes to `out`."""
    monkeypatch.chdir(tmp_path)
    save("in/a.png")
    start = ["predict", "--workdir", str(tiny_run), "in", "--out", "out", "--min-score", "0"]
    return lambda *more: main([*start, *more])


def save(name, pixels=PICTURE):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


def rows(name):
    return [line.split() for line in Path(name).read_text().splitlines()]


def test_python_takes_a_path_or_an_array(detector, expected, tmp_path):
    save(tmp_path / "a.png")
    for image in (tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(PICTURE)):
        np.testing.assert_array_equal(detector.predict(image, 0).boxes, expected.boxes)
    _, _, w, h, angle = expected.boxes.T
    assert (w >= h).all() and (-np.pi / 2 <= angle).all() and (angle < np.pi / 2).all()
    middle = expected.scores[2]
    assert detector.predict(PICTURE, middle).scores.tolist() == expected.scores[:3].tolist()
    with pytest.raises(InputError, match="image array"):
        detector.predict(PICTURE[None])


def test_an_image_of_any_shape_has_an_answer(detector):
    for image in (np.zeros((1, 700), np.uint8), np.ones((300, 129, 4), np.float32)):
        boxes, scores, labels = detector.predict(image)
        assert boxes.shape == (len(scores), 5) and labels.shape == scores.shape


def test_dota_rows_end_in_class_and_score(predict, detector, expected):
    assert predict("--draw") == 0
    written = rows("out/labelTxt/a.txt")
    assert [row[8] for row in written] == [detector.classes[label] for label in expected.labels]
    values = np.array([row[:8] + row[9:] for row in written], float)
    np.testing.assert_allclose(values[:, :8], box_to_quad(expected.boxes).reshape(-1, 8), atol=1e-3)
    np.testing.assert_allclose(values[:, 8], expected.scores, atol=1e-5)
    assert Image.open("out/pictures/a.jpg").size == (128, 128)


@pytest.mark.parametrize("format", ["yolo-obb", "coco"])
def test_other_formats_read_back_as_the_same_boxes(predict, detector, expected, format):
    assert predict("--format", format) == 0
    dataset = read_dataset("out", images="in")
    objects = only_objects(dataset)
    assert dataset.classes == detector.classes and (objects.labels == expected.labels).all()
    np.testing.assert_allclose(objects.quads, box_to_quad(expected.boxes), atol=1e-3)


def test_the_task1_zip_has_every_class_and_box(predict, detector, expected):
    assert predict("--format", "task1") == 0
    with zipfile.ZipFile("out/Task1.zip") as archive:
        counts = [archive.read(f"Task1_{name}.txt").count(b"\n") for name in detector.classes]
    assert counts == np.bincount(expected.labels, minlength=len(counts)).tolist()


def test_a_scene_read_by_window_lands_on_the_map(predict, detector, monkeypatch, capsys):
    scene = np.tile(PICTURE, (4, 5, 1))
    place = rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 50)
    with rasterio.open("in/b.tif", "w", "GTiff", 640, 512, 3, "EPSG:4326", place, "uint8") as file:
        file.write(scene.transpose(2, 0, 1))
    monkeypatch.setattr(decoding, "_WINDOWED_ABOVE", 0)
    assert predict("--format", "geojson") == 2
    out, err = capsys.readouterr()
    assert "a.png: GeoJSON needs a georeferenced image" in err and "in 1 images" in out
    features = json.loads(Path("out/b.geojson").read_text())["features"]
    centres = np.array([f["geometry"]["coordinates"][0][:4] for f in features]).mean(1)
    pixels = (centres - (10, 50)) / (1e-5, -1e-5)
    np.testing.assert_allclose(pixels, detector.predict(scene, 0).boxes[:, :2], atol=1e-2)


@pytest.mark.parametrize("length", [0, 20, 2000])
def test_an_unreadable_image_costs_no_other_its_result(predict, expected, capsys, length):
    Path("in/b.png").write_bytes(Path("in/a.png").read_bytes()[:length])
    save("in/c.png")
    assert predict("--draw") == 2
    assert "b.png: cannot read the image" in capsys.readouterr().err
    counts = {path.stem: len(rows(path)) for path in Path("out/labelTxt").iterdir()}
    assert counts == dict.fromkeys("ac", len(expected.scores))


def test_further_pages_draw_a_warning(predict, capsys):
    page = Image.fromarray(PICTURE)
    page.save("in/b.tif", save_all=True, append_images=[page])
    assert predict() == 0 and "several pages" in capsys.readouterr().err


def test_images_with_one_stem_keep_their_own_results(predict):
    save("in/a.bmp", PICTURE[::-1])
    save("in/more/a.png", PICTURE[:, ::-1])
    assert predict("--draw") == 0
    assert len({path.read_text() for path in Path("out/labelTxt").iterdir()}) == 3
    assert len(list(Path("out/pictures").iterdir())) == 3


def test_a_second_call_into_the_input_folder_passes_over_its_own_pictures(predict):
    for _ in range(2):
        assert predict("--draw", "--out", "in/found") == 0
    assert [path.name for path in Path("in/found/labelTxt").iterdir()] == ["a.txt"]


def test_refining_moves_boxes_and_keeps_scores(predict, expected):
    assert predict("--refine", "none") == 0
    values = np.array([row[:8] + row[9:] for row in rows("out/labelTxt/a.txt")], float)
    np.testing.assert_allclose(values[:, 8], expected.scores, atol=1e-5)
    assert abs(values[:, :8] - box_to_quad(expected.boxes).reshape(-1, 8)).max() > 0.1


def test_an_image_far_larger_than_any_in_training_is_not_shrunk_to_fit(predict, capsys):
    save("in/b.png", np.tile(PICTURE, (3, 3, 1)))
    assert predict("--config.tiling.fit=128") == 0
    assert "tiled as scenes: b." in capsys.readouterr().err
    as_a_scene = len(rows("out/labelTxt/b.txt"))
    assert predict("--config.tiling.fit=128", "--config.tiling.image_sides=") == 0
    assert not capsys.readouterr().err
    assert len(rows("out/labelTxt/b.txt")) != as_a_scene
    assert predict() == 0 and "add --config.tiling.fit=128" in capsys.readouterr().err


def test_the_newest_run_is_the_default(predict, tiny_run, capsys):
    assert main(["predict", "in", "--out", "out"]) == 2
    shutil.copytree(tiny_run, "runs/mine")
    assert main(["predict", "in", "--out", "out"]) == 0
    assert str(Path("runs/mine")) in capsys.readouterr().out
    assert all(float(row[-1]) >= 0.3 for row in rows("out/labelTxt/a.txt"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workdir", "in"], "not a run folder"),
        (["--out", "in/a.png"], "is a file"),
        (["--refine", "best"], "detect.refine"),
        (["--config.network.width=32"], "fixed by training"),
        (["--config.tiling.overlap=999"], "tiling.overlap must be"),
    ],
)
def test_a_bad_call_names_its_cause(predict, capsys, options, message):
    assert predict(*options) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_score_in_percent_is_refused(predict, capsys):
    with pytest.raises(SystemExit, match="2"):
        predict("--min-score", "50")
    assert "from 0 to 1" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    script = (
        "import contextlib, sys; from bghr_jax.commands import main\n"
        f"for command in [[]] + {[[name] for name in COMMANDS]}:\n"
        "    with contextlib.suppress(SystemExit): main([*command, '--help'])\n"
        "sys.exit(' '.join({'jax', 'numpy', 'rich'} & set(sys.modules)) or 0)"
    )
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert printed.count(b"usage: bghr") == len(COMMANDS) + 1
