import dataclasses
import json
import zipfile

import numpy as np
import pytest
import rasterio
import yaml
from rasterio.control import GroundControlPoint

from bghr_jax.data.files import unique_names
from bghr_jax.data.output import labels, ledger
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.output.detections import Maker, ResultWriter, detections_to_objects
from bghr_jax.data.output.labels import LABEL_FORMATS
from bghr_jax.data.reading import distinct_samples, read_dataset
from bghr_jax.data.reading.detections import read_results
from bghr_jax.data.records import Dataset, Detections, Sample
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import quad_to_box, quad_to_hbox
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


def unchanged(objects):
    return quad_to_box(objects.outlines), objects.exact.astype(float)


def write_labels(dataset, out, format, inputs=(), result_of=unchanged):
    samples = distinct_samples(dataset.splits.values())
    destination = Destination(out, ledger.LABELS, [sample.image for sample in samples])
    labels.check_labels_output(dataset, destination, format, inputs)
    with destination:
        results = ((sample.image, result_of(sample.objects)) for sample in samples)
        labels.write_labels(dataset, results, destination, format)


def write_detections(samples, classes, out, format):
    images = {sample.name: sample.image for sample in samples}
    destination = Destination(out, ledger.DETECTIONS, images.values())
    writer = ResultWriter(destination, images, Maker(list(classes)), format, "recipe")
    with destination:
        writer.start()
        for sample in samples:
            writer.add(sample)
        writer.finish(samples)


def read_task1(folder, paths, classes, warn=lambda message: None):
    """The results for labels that came without their images."""
    images = [folder / "nowhere" / f"{path}.png" for path in paths]
    samples = [
        Sample(n, i, (0, 0), None) for n, i in zip(unique_names(images), images, strict=True)
    ]
    return read_results(folder, Dataset("dota", tuple(classes), {"val": samples}), samples, warn)


def detected(image):
    return Sample(image.stem, image, lf.SIZE, detections_to_objects(FOUND))


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_labels_round_trip(dataset, tmp_path, format):
    write_labels(dataset, tmp_path / "out", format)
    again = read_dataset(tmp_path / "out")
    assert (again.format, again.classes) == (format, dataset.classes)
    assert counts(again) == counts(dataset) and "stray" not in str(again.warnings)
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
    assert described["train"] == "images" and "val" not in described
    again = read_dataset(tmp_path / "out")
    assert list(again.splits) == ["all"]
    [quad] = only_objects(again).quads
    (_, y0, _, y1), box = quad_to_hbox(quad), quad_to_box(quad)
    assert 100 < y1 - y0 < 101 and box[4] == pytest.approx(lf.BOX[4])


@pytest.mark.parametrize("out", ["in", "in/images/new", "in/new", "link/new"])
def test_nothing_is_written_into_the_data(dataset, tmp_path, out):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(InputError, match="inside the data"):
        write_labels(dataset, tmp_path / out, "dota", [tmp_path / "in", None])


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_input_labels_are_never_overwritten(tmp_path, format):
    before = snapshot(lf.lay_out_format(tmp_path, "dota"))
    with pytest.raises(InputError, match="inside the data"):
        write_labels(read_dataset(tmp_path), tmp_path, format)
    with pytest.raises(InputError, match=r"would overwrite .*labelTxt/a\.txt"):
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
    with pytest.raises(InputError, match=r"would overwrite .*train/labelTxt/b\.txt"):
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


@pytest.mark.parametrize(
    "stem", ["a", "two words", "#1", "a,b;c", '"q"', " x  y ", "other 2", "l\nm", "\udce9"]
)
def test_task1_round_trips_and_its_zip_is_flat(tmp_path, stem):
    write_detections([detected(tmp_path / f"{stem}.png")], CLASSES, tmp_path, "task1")
    none, found = read_task1(tmp_path, ["other", stem], CLASSES)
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
    [found] = read_task1(tmp_path, ["a"], ["ship"], warnings.append)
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
        read_task1(lay_out(tmp_path, {name: text}), ["a"], ["ship"])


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
    samples = [detected(tmp_path / "a.tif"), detected(lay_out(tmp_path, {"b.png": None}) / "b.png")]
    with pytest.raises(InputError, match=r"b\.png: GeoJSON needs a georeferenced image"):
        write_detections(samples, CLASSES, tmp_path / "out", "geojson")
    feature = json.loads((tmp_path / "out/a.geojson").read_text())["features"][0]
    x, y = (np.array(lf.QUADS[0])[[0, 3, 2, 1, 0]] * (2, -2) + (1e6, 5e6)).T / 6378137
    anticlockwise = np.degrees([x, np.arctan(np.sinh(y))]).T
    np.testing.assert_allclose(feature["geometry"]["coordinates"], [anticlockwise], 0, 1e-8)
    assert feature["properties"] == {"class": CLASSES[1], "score": 0.87654321, "image": "a"}


@pytest.mark.parametrize("placed_by", ["degrees", "control points", "metres"])
def test_geojson_is_cut_at_the_antimeridian(tmp_path, placed_by):
    place, crs = rasterio.Affine(1e-4, 0, 180 - 55e-4, 0, -1e-4, 0), "EPSG:4326"
    if placed_by == "metres":
        place, crs = rasterio.Affine.scale(np.radians(6378137)) @ place, "EPSG:3857"
    reference = {"transform": place}
    if placed_by == "control points":
        corners = [(x, y, *place @ (x, y)) for x in (0, 200) for y in (0, 100)]
        points = [GroundControlPoint(y, x, (e + 180) % 360 - 180, n) for x, y, e, n in corners]
        reference = {"gcps": points}
    rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 200, 100, 1, crs, dtype="uint8", **reference
    ).close()
    write_detections([detected(tmp_path / "a.tif")], CLASSES, tmp_path / "out", "geojson")
    features = json.loads((tmp_path / "out/a.geojson").read_text())["features"]
    across, beyond = (feature["geometry"] for feature in features)
    assert (across["type"], beyond["type"]) == ("MultiPolygon", "Polygon")
    rings = [np.array(ring) for [ring] in (*across["coordinates"], beyond["coordinates"])]
    assert all(abs(ring[:, 0]).max() <= 180 and np.ptp(ring[:, 0]) < 0.01 for ring in rings)
    assert all((ring[0] == ring[-1]).all() for ring in rings)
    pixels = [(ring - ring[0]).T * 1e4 for ring in rings]
    areas = [(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 for x, y in pixels]
    assert min(areas) > 0
    np.testing.assert_allclose([sum(areas[:2]), areas[2]], FOUND.boxes[:, 2:4].prod(1), 1e-4)


@pytest.mark.parametrize(
    ("paths", "written", "owners"),
    [
        (["val/1", "val/2"], ["train_1", "val_1", "2"], ["val_1", "2"]),
        (["val/1"], ["1", "valid_1"], ["valid_1"]),
        (["val/1", "val/val_1"], ["1", "val_1"], ["1", "val_1"]),
        (["my port/1", "yard/1"], ["val_yard_1", "my port_1"], ["my port_1", None]),
        (
            ["#1", "my pic", "my", "\u00e9"],
            ["#1", "my pic", "e\u0301"],
            ["#1", "my pic", None, "e\u0301"],
        ),
    ],
)
def test_task1_names_find_their_images_with_no_ledger(tmp_path, paths, written, owners):
    text = "".join(f"{name} {score} 0 0 9 0 9 5 0 5\n" for score, name in enumerate(written))
    found = read_task1(lay_out(tmp_path, {"Task1_ship.txt": text}), paths, ["ship"])
    assert [written[int(*one.scores)] if len(one) else None for one in found] == owners


def test_a_task1_name_that_fits_two_images_is_refused(tmp_path):
    lay_out(tmp_path, {"Task1_ship.txt": "1 .5 0 0 9 0 9 5 0 5"})
    with pytest.raises(InputError, match="could be for"):
        read_task1(tmp_path, ["port/1", "yard/1"], ["ship"])


@pytest.mark.parametrize(
    ("lists", "train", "val"),
    [
        ({}, "acdefghijk", "bl"),
        ({"val": "abc"}, "ab", "c"),
        ({"trainval": "abcd", "val": "cd"}, "ab", "cd"),
        ({"train": "abc", "test": "de"}, "abc", "de"),
        ({"train": "abc", "val": "b"}, "abc", "b"),
    ],
)
def test_data_yaml_gives_folders_or_lists_and_makes_up_no_overlap(tmp_path, lists, train, val):
    stems = set("".join(lists.values())) or "abcdefghijkl"
    tree = {f"images/{stem}.png": None for stem in stems}
    tree |= {f"labelTxt/{stem}.txt": lf.DOTA for stem in stems}
    tree |= {f"ImageSets/{split}.txt": "\n".join(names) for split, names in lists.items()}
    given, out = read_dataset(lay_out(tmp_path / "in", tree)), tmp_path / "out"
    write_labels(given, out, "yolo-obb")

    def as_ultralytics_reads(entry):
        if (out / entry).is_dir():
            return "".join(sorted(path.stem for path in (out / entry).iterdir()))
        lines = (out / entry).read_text().splitlines()
        assert all(line.startswith("./") and (out / line).is_file() for line in lines)
        return "".join((out / line).stem for line in lines)

    described = yaml.safe_load((out / "data.yaml").read_text())
    assert [as_ultralytics_reads(described[key]) for key in ("train", "val")] == [train, val]
    assert counts(read_dataset(out)) == counts(given)
