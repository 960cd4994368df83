import shutil
from pathlib import Path

import pytest
from PIL import Image

from bghr_jax.data.fingerprint import fingerprint
from bghr_jax.data.sources import DataConfig, read_sources

UPRIGHT, SLANTED = "2 2 30 2 30 30 2 30 ship 0\n", "2 8 8 2 30 24 24 30 ship 0\n"


def write(root, labels):
    """`labels` maps a split's label folder to the rows of its one image."""
    for shade, (folder, rows) in enumerate(labels.items()):
        split = folder.split("/")[0]
        for name in (folder, f"{split}/images"):
            (root / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64), (shade, 0, 0)).save(root / split / "images" / f"{split}.bmp")
        (root / folder / f"{split}.txt").write_text(rows)
    return root


def read(root, **settings):
    return read_sources(DataConfig(str(root), **settings), lambda warning: None)


def test_dont_care_is_a_region_and_no_class(tmp_path):
    rows = "40 40 60 40 60 60 40 60 DontCare 0\n" + UPRIGHT
    sources = read(write(tmp_path, {"train/labelTxt": rows, "val/labelTxt": rows}))
    assert sources.classes == ("ship",)
    for sample in (*sources.train, *sources.val):
        assert sample.objects.ignore.tolist() == [True, False]
    assert sources.train[0].objects.labels.max() == 0


def test_training_has_the_horizontal_labels_and_scoring_the_rotated_ones(tmp_path):
    only_horizontal = UPRIGHT + "40 40 60 40 60 50 40 50 ship 0\n"
    labels = {f"{split}/labelTxt": SLANTED for split in ("train", "val")}
    labels |= {f"{split}/labelTxt_hbb": only_horizontal for split in ("train", "val")}
    sources = read(write(tmp_path, labels))
    assert len(sources.train[0].objects) == 2
    assert sources.val[0].objects.rotated.tolist() == [True]


@pytest.mark.parametrize("train_split", [None, "train+val"])
def test_no_trained_image_is_validated_on(tmp_path, train_split):
    root = write(tmp_path, {"train/labelTxt": UPRIGHT, "val/labelTxt": UPRIGHT})
    assert len(read(root, train_split=train_split).val) == (train_split is None)


def test_the_fingerprint_follows_content_and_not_place(tmp_path):
    def identity(root):
        return fingerprint(*read(root)[:2])

    first = write(tmp_path / "first", {"train/labelTxt": UPRIGHT})
    second = shutil.copytree(first, tmp_path / "second", copy_function=shutil.copy)
    assert identity(first) == identity(second)
    Image.new("RGB", (64, 64), "white").save(second / "train/images/train.bmp")  # of the same size
    assert identity(first) != identity(second)


def test_a_run_folder_among_the_data_does_not_change_it(tmp_path):
    root = tmp_path
    Image.new("RGB", (64, 64)).save(root / "a.png")
    (root / "a.txt").write_text(UPRIGHT)
    before = fingerprint(*read(root)[:2])
    run = shutil.copytree(Path(__file__).parents[1] / "training/format_1/run", root / "runs/first")
    Image.new("RGB", (64, 64)).save(run / "detections.jpg")
    assert fingerprint(*read(root)[:2]) == before
