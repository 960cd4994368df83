import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bghr_jax import load
from bghr_jax.commands import main
from bghr_jax.data import scenes
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.videos import open_video, video_writer
from bghr_jax.geometry import box_to_quad
from bghr_jax.inference.crops import straightened
from bghr_jax.inference.detector import Detector

PICTURES = [scenes.generate(seed, 128)[0] for seed in (7, 8, 9, 10)]


@pytest.fixture
def predict(tiny_run, tmp_path, monkeypatch):
    """In a folder with `in/clip.mp4`, writing to `out`."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    with video_writer(Path("in/clip.mp4"), 10) as add:
        list(map(add, PICTURES))
    return lambda words: main(["predict", f"--workdir={tiny_run}", "--out=out", *words.split()])


def frames(path):
    with open_video(Path(path)) as video:
        return [frame for _, frame in video.frames], video.rate


def table():
    return list(csv.DictReader(Path("out/videos/clip.csv").read_text().splitlines()))


def crops():
    return sorted(path.as_posix() for path in Path("out").glob("crops/**/*.png"))


def test_a_video_gets_each_frames_boxes_a_drawn_copy_and_crops(predict, tiny_run):
    assert predict("in --draw --crops --min-score 0.2") == 0
    detector, (seen, _) = load(tiny_run), frames("in/clip.mp4")
    assert abs(np.subtract(seen, PICTURES, dtype=int)).mean() < 8  # in order, and in RGB
    drawn, rate = frames("out/pictures/clip.mp4")
    assert np.shape(drawn) == np.shape(seen) and rate == 10
    names = []
    for number, found in enumerate(detector.predict_many(seen, 0.2)):
        rows = [list(row.values())[1:] for row in table() if row["frame"] == str(number)]
        assert [row[1] for row in rows] == [detector.classes[label] for label in found.labels]
        corners = box_to_quad(found.boxes).reshape(-1, 8)
        expected = np.column_stack([[number / 10] * len(rows), found.scores, found.boxes, corners])
        np.testing.assert_allclose(np.delete(rows, 1, axis=1).astype(float), expected, atol=0.01)
        x, y = corners[0, :2].astype(int).clip(1, 126)
        assert (
            abs(drawn[number].astype(int) - seen[number])[y - 1 : y + 2, x - 1 : x + 2].max() > 30
        )
        names += [f"out/crops/{row[1]}/clip/{number:06}_{i}.png" for i, row in enumerate(rows)]
    assert crops() == sorted(names)


def test_a_stopped_video_goes_on_from_its_last_frame(predict, monkeypatch):
    stream, asked = Detector.stream, []

    def two_frames(self, images, min_score):
        for index, found in stream(self, images, min_score):
            if index == 2:
                raise KeyboardInterrupt
            yield index, asked.append(found) or found

    with monkeypatch.context() as patch:
        patch.setattr(Detector, "stream", two_frames)
        assert predict("in/clip.mp4 --min-score 0") == 130 and not Path("out/videos").exists()
        assert predict("in/clip.mp4 --min-score 0") == 0 and len(asked) == 4
    resumed = table()
    Path("out").rename("resumed")
    assert predict("in/clip.mp4 --min-score 0") == 0 and table() == resumed


def test_a_bad_video_is_named_and_the_others_are_done(predict, capsys):
    Path("in/bad.avi").write_text("no video")
    assert predict("in missing.mp4") == 2 and "missing.mp4: no such file" in capsys.readouterr().err
    assert predict("in") == 2 and "bad.avi: cannot read the video" in capsys.readouterr().err
    Path("out/videos/clip.csv").write_text("mine")
    assert predict("in/clip.mp4") == 2 and Path("out/videos/clip.csv").read_text() == "mine"


def test_a_video_among_images_is_read_only_if_named(predict, capsys):
    Image.fromarray(PICTURES[0]).save("in/a.png")
    assert predict("in") == 0 and "clip.mp4" in capsys.readouterr().err
    assert not Path("out/videos").exists()
    assert predict("in in/clip.mp4") == 0 and "clip.mp4" not in capsys.readouterr().err
    assert Path("out/videos/clip.csv").exists() and Path("out/labelTxt/a.txt").exists()


def test_crops_follow_the_rows_of_the_latest_results(predict):
    Image.fromarray(PICTURES[0]).save("in/a_1.png")
    counts = []
    for options in ("--crops --min-score 0", "--min-score 0.2"):
        assert predict(f". {options}") == 0  # its own crops are not taken for images
        rows = [row.split() for row in Path("out/labelTxt/a_1.txt").read_text().splitlines()]
        assert crops() == sorted(f"out/crops/{r[8]}/a_1_{i}.png" for i, r in enumerate(rows))
        counts.append(len(rows))
    assert counts[0] > counts[1] > 0


@pytest.mark.parametrize("angle", [0, 0.5, -1.2, -np.pi / 2])
def test_a_crop_is_the_object_upright_and_not_mirrored(angle):
    ramps = np.uint8(np.dstack([*np.mgrid[:200, :200][::-1], np.full((200, 200), 255)]))
    box = np.array([90.0, 110, 60, 20, angle])
    crop = straightened(open_image(ramps, PixelScaling()), box)
    assert crop.shape == (20, 60, 3)
    centres = box_to_quad(box - [0, 0, 1, 1, 0]) - 0.5  # of the corner pixels, as indices
    np.testing.assert_allclose(crop[[0, 0, -1, -1], [0, -1, -1, 0], :2], centres, atol=0.55)


def test_a_crop_is_black_outside_the_image():
    white = open_image(np.full((50, 50, 3), 255, np.uint8), PixelScaling())
    crop = straightened(white, np.array([50.0, 25, 20, 10, 0]))
    assert (crop[:, :10] == 255).all() and not crop[:, 10:].any()
    assert not straightened(white, np.array([90.0, -30, 20, 10, 1])).any()
