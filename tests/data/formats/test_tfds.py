import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from bghr_jax.data.reading import read_dataset
from bghr_jax.errors import InputError
from tests.data import label_files as lf

FEATURES = tfds.features.FeaturesDict(
    {
        "image": tfds.features.Image(),
        "objects": tfds.features.Sequence(
            {
                "bbox": tfds.features.BBoxFeature(),
                "label": tfds.features.ClassLabel(names=["car", "ship"]),
                "is_crowd": np.bool_,
            }
        ),
    }
)


def prepare(folder, image, file_format):
    """A set with one labelled image and one of background, as `tfds build` leaves it."""
    objects = [
        {
            "bbox": tfds.features.BBox(y0 / 100, x0 / 200, y1 / 100, x1 / 200),
            "label": name,
            "is_crowd": name == "car",
        }
        for (x0, y0, x1, y1), name in zip(lf.HBOXES, lf.NAMES, strict=True)
    ]
    records = [FEATURES.serialize_example({"image": image, "objects": o}) for o in (objects, [])]
    folder.mkdir(parents=True)
    shard = folder / f"boats-validation.{file_format}-00000-of-00001"
    if file_format == "tfrecord":  # only TensorFlow writes these; the checksums are left at zero
        shard.write_bytes(b"".join(struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records))
    else:
        adapter = tfds.core.file_adapters.ArrayRecordFileAdapter
        adapter.write_examples(shard, enumerate(records))
    split = tfds.core.SplitInfo("validation", shard_lengths=[2], num_bytes=0)
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=FEATURES, split_infos=[split], check_data=False
    )


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("BGHR_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_a_prepared_set_is_read(tmp_path, file_format):
    image = lf.lay_out(tmp_path, {"a.png": None}) / "a.png"
    prepare(tmp_path / "tfds/boats/1.0.0", image, file_format)
    dataset = read_dataset("tfds:boats")
    assert (dataset.format, dataset.classes) == ("tfds", ("car", "ship"))
    labelled, background = dataset.splits["val"]
    assert labelled.image.read_bytes() == image.read_bytes() and not len(background.objects)
    np.testing.assert_allclose(labelled.objects.hboxes, lf.HBOXES)
    assert labelled.objects.labels.tolist() == [1, 0]
    assert labelled.objects.ignore.tolist() == [False, True]
    assert read_dataset("tfds:boats").splits["val"][0].image == labelled.image


@pytest.mark.parametrize(("orientation", "first"), [(3, [110, 30, 180, 90]), (6, [30, 20, 90, 90])])
def test_boxes_turn_with_an_image_that_has_an_exif_orientation(tmp_path, orientation, first):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", lf.SIZE).save(tmp_path / "a.jpg", exif=exif)
    prepare(tmp_path / "tfds/boats/1.0.0", tmp_path / "a.jpg", "tfrecord")
    dataset = read_dataset("tfds:boats")
    np.testing.assert_allclose(dataset.splits["val"][0].objects.hboxes[0], first)
    assert "EXIF" not in str(dataset.warnings)


def test_a_set_that_is_not_prepared_is_refused():
    with pytest.raises(InputError, match="no prepared data set"):
        read_dataset("tfds:boats")
