import dataclasses
import json
import zipfile

import numpy as np
import pytest
import rasterio
import yaml
from rasterio.control import GroundControlPoint

from bghr_jax.data.formats import task1
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.records import Detections, Sample
from bghr_jax.data.writing import (
    LABEL_FORMATS,
    check_labels_output,
    detections_to_objects,
    write_detections,
    write_labels,
)
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import quad_to_box
from tests.data import label_files as lf
from tests.data.label_files import counts, lay_out, only_objects

CLASSES = ("big ship", "voiture é/船", "unseen")
FOUND = Detections(
    np.array([lf.BOX, (140, 50, 40, 20, -1.2)]), np.array([0.87654321, 0.25]), np.array([1, 0])
)


@pytest.fixture
def dataset(tmp_path):
    text = lf.voc(
        "<difficult>1</difficult>" + lf.dior_box(lf.QUADS[0]),
        *map(lf.dior_box, [[[5, 5], [5, 5], [5, 9], [5, 9]], [[-4, 3], [9, -2], [12, 8], [0, 13]]]),
        names=[*CLASSES[:2], "DontCare"],
    )
    tree = {"images/a.jpg": None, "images/b.PNG": None, "images/c d.jpg": None}
    tree |= {"images/e.jpg": None, "labels/a.xml": text, "labels/c d.xml": text}
    lists = {"train": "a\nb", "test": "c d\ne", "test_inshore": "e"}
    tree |= {f"ImageSets/{name}.txt": entries for name, entries in lists.items()}
    return read_dataset(lay_out(tmp_path / "in", tree | {"classes.txt": "\n".join(CLASSES)}))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def detected(image):
    return Sample(image.stem, image, lf.SIZE, detections_to_objects(FOUND))


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_labels_round_trip(dataset, tmp_path, format):
    write_labels(dataset, tmp_path / "out", format)
    again = read_dataset(tmp_path / "out")
    assert (again.format, again.classes) == (format, dataset.classes)
    assert counts(again) == counts(dataset)
    assert len(list((tmp_path / "out").glob("*/images/*"))) == 4
    for split, samples in dataset.splits.items():
        for before, after in zip(samples, again.splits[split], strict=True):
            assert after.image.read_bytes() == before.image.read_bytes()
            flags = ["ignore"] if format == "yolo-obb" else ["ignore", "difficult"]
            for column in ("labels", "hboxes", "quads", *flags):
                a, b = (getattr(sample.objects, column) for sample in (before, after))
                np.testing.assert_allclose(a, b, atol=1e-4)


def test_dota_output_suits_mmrotate(dataset, tmp_path):
    write_labels(dataset, tmp_path / "out", "dota")
    rows = (tmp_path / "out/train/labelTxt/a.txt").read_text().splitlines()
    assert rows[0] == "30.0 10.0 90.0 55.0 80.0 68.3333 20.0 23.3333 big_ship 1"
    assert {path.suffix for path in (tmp_path / "out/train/images").iterdir()} == {".jpg"}
    with pytest.raises(InputError, match="cannot tell the classes"):
        write_labels(dataclasses.replace(dataset, classes=("a b", "a_b")), tmp_path / "x", "dota")


def test_yolo_output_suits_ultralytics(tmp_path):
    huge = np.array(lf.QUADS[0]) * 3 - (0, 60)
    data = lf.lay_out_format(tmp_path / "in", "dota", f"{lf.joined(huge)} ship 0")
    write_labels(read_dataset(data), tmp_path / "out", "yolo-obb")
    described = yaml.safe_load((tmp_path / "out/data.yaml").read_text())
    assert described["train"] == described["val"] == "images"
    again = read_dataset(tmp_path / "out")
    assert list(again.splits) == ["all"]
    [(_, y0, _, y1)], [box] = only_objects(again).hboxes, quad_to_box(only_objects(again).quads)
    assert 100 < y1 - y0 < 101 and box[4] == pytest.approx(lf.BOX[4])


@pytest.mark.parametrize("out", ["in", "in/images/new", "in/new", "link/new"])
def test_nothing_is_written_into_the_data(dataset, tmp_path, out):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(InputError, match="inside the data"):
        check_labels_output(dataset, tmp_path / out, "dota", [tmp_path / "in", None])


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_input_labels_are_never_overwritten(tmp_path, format):
    before = snapshot(lf.lay_out_format(tmp_path, "dota"))
    with pytest.raises(InputError, match="inside the data"):
        write_labels(read_dataset(tmp_path), tmp_path, format)
    with pytest.raises(InputError, match=r"would overwrite labelTxt/a\.txt"):
        write_detections([detected(tmp_path / "images/a.png")], CLASSES, tmp_path, "dota")
    assert snapshot(tmp_path) == before


def test_earlier_output_is_replaced_unless_it_was_corrected(dataset, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        write_labels(dataset, out, "dota")
    fewer = dataclasses.replace(dataset, splits={"train": dataset.splits["train"]})
    with pytest.raises(InputError, match="output for other images"):
        write_labels(fewer, out, "dota")
    before = snapshot(lay_out(out, {"train/labelTxt/b.txt": lf.DOTA}))
    with pytest.raises(InputError, match=r"would overwrite train/labelTxt/b\.txt"):
        write_labels(dataset, out, "dota")
    assert snapshot(out) == before


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_detections_round_trip(tmp_path, format):
    image = lay_out(tmp_path / "in", {"a.png": None}) / "a.png"
    write_detections([detected(image)], CLASSES, tmp_path / "out", format)
    again = read_dataset(tmp_path / "out", images=image.parent)
    objects = only_objects(again)
    np.testing.assert_allclose(quad_to_box(objects.quads), FOUND.boxes, atol=1e-3)
    assert again.classes[objects.labels[0]].replace("_", " ") == CLASSES[1]
    assert any(b"0.87654" in data for data in snapshot(tmp_path / "out").values())


@pytest.mark.parametrize("stem", ["a", "two words"])
def test_task1_round_trips_and_its_zip_is_flat(tmp_path, stem):
    write_detections([detected(tmp_path / f"{stem}.png")], CLASSES, tmp_path, "task1")
    none, found = task1.read_results(tmp_path, ["other", stem], CLASSES)
    assert none.quads.shape == (0, 4, 2)
    np.testing.assert_allclose(quad_to_box(found.quads), FOUND.boxes, atol=1e-3)
    assert (found.scores.tolist(), found.labels.tolist()) == (FOUND.scores.tolist(), [1, 0])
    with zipfile.ZipFile(tmp_path / "Task1.zip") as archive:
        assert {tmp_path / name: archive.read(name) for name in archive.namelist()} == {
            path: path.read_bytes() for path in tmp_path.glob("*.txt")
        }
        assert len(archive.namelist()) == len(CLASSES)


def test_task1_corners_stay_as_written(tmp_path):
    lay_out(tmp_path, {"Task1_ship.txt": "a .5 0 0 9 1 7 5 2 3\nb .5 0 0 1 0 1 1 0 1"})
    warnings = []
    [found] = task1.read_results(tmp_path, ["a"], ["ship"], warnings.append)
    assert warnings == ["results for images with no labels (1): b"]
    assert found.quads.ravel().tolist() == [0, 0, 9, 1, 7, 5, 2, 3]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Task1_ship.txt", "a .5 1 2 3 4 5 6 7 8\n\na .5 1 2", r"ship.txt:3: expected an image"),
        ("Task1_ship.txt", "a .5 1 012 2 3 4 5 6 7 8", "ship.txt:1: .* found 11 fields"),
        ("Task1_ship.txt", "a nan 1 2 3 4 5 6 7 8", r"ship.txt:1: 'nan' is not a number"),
        ("Task1_ship.txt", "b .5 1 2 3 4 5 6 7 8", "results are for images such as 'b'"),
        ("Task1_car.txt", "", "holds none of Task1_ship.txt"),
    ],
)
def test_bad_task1_results(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        task1.read_results(lay_out(tmp_path, {name: text}), ["a"], ["ship"])


@pytest.mark.parametrize("by_control_points", [False, True])
def test_geojson_is_in_longitude_and_latitude(tmp_path, by_control_points):
    place = rasterio.Affine(2, 0, 1e6, 0, -2, 5e6)  # Web Mercator, which has a closed form
    points = [
        GroundControlPoint(y, x, 1e6 + 2 * x, 5e6 - 2 * y) for x in (0, 200) for y in (0, 100)
    ]
    reference = {"gcps": points} if by_control_points else {"transform": place}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 200, 100, 1, "EPSG:3857", dtype="uint8", **reference
    ):
        pass
    samples = [detected(lay_out(tmp_path, {"b.png": None}) / "b.png"), detected(tmp_path / "a.tif")]
    with pytest.raises(InputError, match=r"b\.png: GeoJSON needs a georeferenced image"):
        write_detections(samples, CLASSES, tmp_path / "out", "geojson")
    feature = json.loads((tmp_path / "out/a.geojson").read_text())["features"][0]
    x, y = (np.array(lf.QUADS[0])[[0, 3, 2, 1, 0]] * (2, -2) + (1e6, 5e6)).T / 6378137
    anticlockwise = np.degrees([x, np.arctan(np.sinh(y))]).T
    np.testing.assert_allclose(feature["geometry"]["coordinates"], [anticlockwise], 0, 1e-8)
    assert feature["properties"] == {"class": CLASSES[1], "score": 0.87654321, "image": "a"}
