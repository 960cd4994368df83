"""Files as labelling tools and detectors really write them."""

import itertools
import json

import cv2
import numpy as np
import pytest

from bghr_jax.data.formats import rle
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.reading.detections import read_results
from bghr_jax.data.sources import DataConfig, read_sources
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import polygon_area, quad_to_box, rotate
from tests.data import label_files as lf
from tests.data.label_files import counts, lay_out, lay_out_format, only_objects

OBB = lf.FORMATS["yolo-obb"][2]
PIXEL_OBB = "".join(f"{label} {lf.joined(quad)}\n" for label, quad in enumerate(lf.QUADS))


def read(root, name, text):
    return read_dataset(lay_out_format(root, name, text))


def extended(text, *ends):
    return "".join(f"{row} {end}\n" for row, end in zip(text.splitlines(), itertools.cycle(ends)))


@pytest.mark.parametrize("order", [[0, 2, 1, 3], [0, 1, 3, 2]])
def test_crossed_corners_are_put_in_order(tmp_path, order):
    quad = np.array(lf.QUADS[0])[order]
    texts = {
        "dota": f"{lf.joined(quad)} ship 0",
        "yolo": f"0 {lf.joined(quad / lf.SIZE)}",
        "dior-r": lf.voc(lf.dior_box(quad)),
        "coco": lf.coco({"segmentation": [lf.flat(quad)]}),
        "labelme": lf.labelme(("polygon", quad.tolist())),
    }
    for name, text in texts.items():
        dataset = read(tmp_path / name, name, text)
        np.testing.assert_allclose(only_objects(dataset).quads, lf.QUADS[:1], atol=1e-5)
        assert not dataset.warnings
    lay_out(tmp_path, {"results/Task1_ship.txt": f"a 0.9 {lf.joined(quad)}"})
    [found] = read_results(tmp_path / "results", dataset, *dataset.splits.values())
    np.testing.assert_allclose(found.quads, lf.QUADS[:1], atol=1e-5)


@pytest.mark.parametrize(
    "ends", [["0.91"], ["0.91 1", "0.8 2"], ["0.9 11", "1 12.0"], ["7 0.9"], ["0.9 3", "0.5"]]
)
def test_a_detectors_extra_columns_are_dropped(tmp_path, ends):
    dataset = read(tmp_path / "boxes", "yolo", extended(lf.YOLO, *ends))
    np.testing.assert_allclose(only_objects(dataset).hboxes, lf.HBOXES)
    assert dataset.format == "yolo" and "extra columns" in dataset.warnings[0]
    objects = only_objects(read(tmp_path / "corners", "yolo", extended(OBB, *ends)))
    np.testing.assert_allclose(objects.quads, lf.QUADS, atol=1e-5)


def test_a_tracked_file_among_polygons(tmp_path):
    tree = {"a.png": None, "a.txt": "0 .1 .1 .5 .2 .3 1\n" * 5, "b.png": None}
    tree |= {f"a{i}.png": None for i in range(9)} | {
        f"a{i}.txt": "0 .1 .1 .5 .2 .3 .6\n" * 5 for i in range(9)
    }
    dataset = read_dataset(lay_out(tmp_path, tree | {"b.txt": extended(lf.YOLO, ".9 1", ".8 2")}))
    first, *_, last = dataset.splits["all"]
    np.testing.assert_allclose(first.objects.hboxes[0], [20, 10, 100, 100])
    np.testing.assert_allclose(last.objects.hboxes, lf.HBOXES)


@pytest.mark.parametrize("typed", ["ship.", "\uff53hip"])
def test_a_slip_in_a_class_name_is_named(tmp_path, typed):
    [warning] = read(tmp_path, "dota", lf.DOTA.replace("car", typed)).warnings
    assert "differ only in spelling" in warning


def test_one_track_through_several_frames(tmp_path):
    tree = {f"{frame}.png": None for frame in "abc"}
    tree |= {f"{frame}.txt": "0 0.275 0.4 0.35 0.6 0.9 1" for frame in "abc"}
    for sample in read_dataset(lay_out(tmp_path, tree)).splits["all"]:
        np.testing.assert_allclose(sample.objects.hboxes, lf.HBOXES[:1])


@pytest.mark.parametrize("end", ["", "0.8"])
def test_polygons_stay_polygons(tmp_path, end):
    text = "0 .1 .1 .5 .2 .3 1\n0 .1 .1 .5 .2 .3 .6\n0 .1 .1 .5 .2 .4 .5 .3 .6 .2 .5"
    objects = only_objects(read(tmp_path, "yolo", extended(text, end)))
    np.testing.assert_allclose(objects.hboxes, [[20, 10, 100, 100], *[[20, 10, 100, 60]] * 2])


@pytest.mark.parametrize("folder", ["labels", "labels_obb"])
@pytest.mark.parametrize("end", ["", "0.9", "1"])
def test_yolo_rows_in_pixels(tmp_path, folder, end):
    for text, quads in [("0 55 40 70 60\n1 140 50 40 20", None), (PIXEL_OBB, lf.QUADS)]:
        tree = {"images/a.png": None, f"{folder}/a.txt": extended(text, end)}
        dataset = read_dataset(lay_out(tmp_path, tree))
        objects = only_objects(dataset)
        assert objects.labels.tolist() == [0, 1] and "in pixels" in dataset.warnings[0]
        np.testing.assert_allclose(objects.hboxes, lf.HULLS if quads else lf.HBOXES)


@pytest.mark.parametrize(
    ("row", "format"),
    [("30 10 90 55 80 68 20 23 3", "dota"), ("3 30 10 90 55 80 68 20 23", "yolo-obb")],
)
@pytest.mark.parametrize("end", ["", " 0"])
def test_whole_pixels_show_by_their_shape_where_the_class_is(tmp_path, row, format, end):
    dataset = read_dataset(lay_out(tmp_path, {"a.png": None, "a.txt": row + end}))
    assert (dataset.format, dataset.classes[-1]) == (format, "3")
    assert only_objects(dataset).hboxes.tolist() == [[20, 10, 90, 68]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (extended(lf.YOLO, "37"), "extra column holds 37.*track.*angle"),
        (extended(lf.YOLO, "-0.4"), "extra column holds -0.4"),
        (extended(lf.YOLO, "0.9 4 17"), "extra columns"),
        (extended(lf.YOLO, ".5 .5 2 .6 .4 1 0 0 0 .3 .3 2"), "keypoints"),
        ("0 .3 .3 .2 .2 .9 1", "a triangle, or a box with extra columns"),
        ("0 20 10 90 70\n1 120 40 160 60", "xmin ymin xmax ymax"),
        ("0 5 10 70 60\n1 120 40 40 20", "a.txt:1: as `cx cy w h` in pixels"),
        ("0 55 40 70 60\n1 140 50 40 20\n0 .5 .5 .1 .1", "a.txt:3: .*other rows are in pixels"),
    ],
)
def test_yolo_rows_that_could_mean_two_things_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "yolo", text)


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("numbered", [False, True])
def test_voc_polygons(tmp_path, beside, numbered):
    points = (
        lf.tags("x1 y1 x2 y2 x3 y3 x4 y4", lf.flat(lf.QUADS[0]))
        if numbered
        else "".join(f"<pt>{lf.tags('x y', point)}</pt>" for point in lf.QUADS[0])
    )
    text = lf.voc(lf.bndbox(lf.HBOXES[0]) * beside + f"<polygon>{points}</polygon>")
    objects = only_objects(read(tmp_path, "voc", text))
    np.testing.assert_allclose(objects.quads, lf.QUADS[:1])
    np.testing.assert_allclose(objects.hboxes, (lf.HBOXES if beside else lf.HULLS)[:1])
    with pytest.raises(InputError, match="<polygon> must hold"):
        read(tmp_path, "voc", text.replace(points, "1,2 3,4 5,9"))


def labelme(*shapes, **more):
    keys = ("label", "group_id", "shape_type", "points")
    return json.dumps({"shapes": [dict(zip(keys, s, strict=True)) for s in shapes], **more})


def test_labelme_pieces_that_share_a_label_and_a_group_are_one_object(tmp_path):
    a, b, c, d = np.array(lf.QUADS[0])
    step, box = (b - a) / 3, [[120, 40], [130, 50]]
    text = labelme(
        ("ship", 0, "polygon", np.array([a, a + step, d + step, d]).tolist()),
        ("car", 0, "rectangle", box),
        ("ship", 0, "polygon", np.array([b - step, b, c, c - step]).tolist()),
        ("car", 0, "circle", [[155, 55], [160, 55]]),
        *[("car", None, "rectangle", box)] * 2,
    )
    objects = only_objects(read(tmp_path, "labelme", text))
    assert objects.labels.tolist() == [0, 1, 1, 1]
    np.testing.assert_allclose(quad_to_box(objects.quads[0]), lf.BOX)
    assert objects.quads[1].tolist() == lf.QUADS[1]


def test_labelmes_ignore_label_is_a_region_and_no_class_to_learn(tmp_path):
    shapes = [(name, None, "polygon", lf.QUADS[0]) for name in ("__ignore__", "ship")]
    lay_out(tmp_path, {"a.png": None, "a.json": labelme(*shapes)})
    sources = read_sources(DataConfig(str(tmp_path)), print)
    assert sources.classes == ("ship",) and sources.train[0].objects.ignore.tolist() == [
        True,
        False,
    ]


def test_a_labelme_cuboid_gives_its_hull(tmp_path):
    face = np.array([[20, 20], [80, 20], [80, 70], [20, 70]])
    text = labelme(
        ("ship", None, "cuboid", np.concatenate([face, np.add(face, [10, -10])]).tolist())
    )
    assert only_objects(read(tmp_path, "labelme", text)).hboxes.tolist() == lf.HBOXES[:1]


def test_an_image_that_is_only_embedded_is_named_as_such(tmp_path):
    text = labelme(("ship", None, "polygon", lf.QUADS[0]), imageData="iVBORw0KGgo=")
    with pytest.raises(InputError, match=r"a\.json: .*`imageData`; save each image"):
        read_dataset(lay_out(tmp_path, {"a.json": text}))
    [warning] = read_dataset(lay_out(tmp_path, {"b.json": text, "b.png": None})).warnings
    assert "imageData" in warning and warning.endswith("a.json")


@pytest.mark.parametrize("flags", [(0.0, 1.0), ("0", "1"), (False, True), ("false", "true")])
def test_coco_flags_in_any_spelling(tmp_path, flags):
    text = lf.coco(*({"bbox": [1, 2, 3, 4], "iscrowd": f, "difficult": f} for f in flags))
    objects = only_objects(read(tmp_path, "coco", text))
    assert objects.ignore.tolist() == objects.difficult.tolist() == [False, True]


def run_lengths(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0))
    return np.diff([0, *changes, mask.size]).tolist()


def test_masks_are_outlines_unless_they_are_crowds(tmp_path):
    centres = np.indices(lf.SIZE).T + 0.5
    mask = (abs(rotate(centres - lf.BOX[:2], -lf.BOX[4])) < np.divide(lf.BOX[2:4], 2)).all(axis=-1)
    runs = {"counts": run_lengths(mask.astype(int)), "size": mask.shape}
    entry = {"bbox": [20, 10, 70, 60], "segmentation": runs}
    brush = {"iscrowd": 1, "attributes": {"occluded": False}}
    for more in ({}, brush):
        objects = only_objects(
            read(tmp_path, "coco", lf.coco(entry | more, entry | {"iscrowd": 1}))
        )
        assert objects.ignore.tolist() == [False, True] and not objects.rotated[1]
        assert objects.hboxes[0].tolist() == lf.HBOXES[0]
        box = quad_to_box(objects.quads[0])
        assert (abs(box - lf.BOX) < [0.5, 0.5, 1, 1, 0.02]).all()
    with pytest.raises(InputError, match=r"annotations\[0\]: the mask's `counts`"):
        read(tmp_path, "coco", lf.coco({"segmentation": runs | {"counts": [5, 5]}}))


def test_a_masks_border_has_the_hull_of_its_pixels():
    def area(points):
        return polygon_area(cv2.convexHull(points.astype(np.float32))[:, 0])

    rng = np.random.default_rng(0)
    for _ in range(50):
        start, stop = np.sort(rng.choice(43, 2, replace=False)).tolist()
        every_pixel = [start, *[1, 0] * (stop - start - 1), 1, 42 - stop]
        run = rle.border_points([start, stop - start, 42 - stop], 6, 7)
        assert area(run) == area(rle.border_points(every_pixel, 6, 7))
    # 40 is 8 + 32; then 3 and 7; then differences of -1 and +1 from the length two before.
    np.testing.assert_array_equal(
        rle.border_points("X137O1", 6, 10), rle.border_points([40, 3, 7, 2, 8], 6, 10)
    )


def test_a_category_that_only_heads_the_others_is_no_class(tmp_path):
    def export(*used):
        parents = {"things": "none", "boat": "things", "raft": "things", "buoy": "buoy"}
        document = json.loads(lf.coco(*({"bbox": [1, 2, 3, 4], "category_id": i} for i in used)))
        document["categories"] = [
            {"id": id, "name": name, "supercategory": parent}
            for id, (name, parent) in enumerate(parents.items())
        ]
        return json.dumps(document)

    tree = {"train/a.png": None, "train/_a.json": export(1), "valid/a.png": None}
    for used, classes in [(1, ("boat", "raft", "buoy")), (0, ("things", "boat", "raft", "buoy"))]:
        dataset = read_dataset(lay_out(tmp_path, tree | {"valid/_a.json": export(used)}))
        assert dataset.classes == classes
        assert classes[dataset.splits["train"][0].objects.labels[0]] == "boat"


@pytest.mark.parametrize(
    ("subsets", "splits"),
    [
        (["train", "Validation", "Test"], ["train", "val", "test"]),
        (["train", "night"], ["train", "night"]),
        (["default"], ["all"]),
    ],
)
def test_cvats_subsets_in_data_yaml(tmp_path, subsets, splits):
    keys = "".join(f"{name}: {name}.txt\n" for name in subsets)
    tree = {"data.yaml": keys + "names: {0: ship, 1: car}\npath: .\n"}
    for name in subsets:
        tree |= {f"images/{name}/a.png": None, f"labels/{name}/a.txt": lf.YOLO}
        tree[f"{name}.txt"] = f"data/images/{name}/a.png\n"
    assert counts(read_dataset(lay_out(tmp_path, tree))) == {name: {"a": 2} for name in splits}


@pytest.mark.parametrize("nested", [False, True])
def test_dota_with_its_versions_side_by_side(tmp_path, nested):
    upright = "".join(f"{lf.joined(np.array(h)[[0, 1, 2, 1, 2, 3, 0, 3]])} {n} 0\n"
                      for h, n in zip(lf.HULLS, lf.NAMES, strict=True))  # fmt: skip
    tree = {"test/images/part1/images/c.png": None, "test/test_info.json": lf.coco()}
    for split, stem in [("train", "a"), ("val", "b")]:
        tree[f"{split}/images/part1/images/{stem}.png"] = None
        folders = {"v1.0": lf.DOTA, "v1.5": lf.DOTA * 2}
        if nested:
            folders = {
                "v1.0/labelTxt": lf.DOTA,
                f"v1.0/{split.title()}_Task2_gt/{split}set_reclabelTxt": upright,
                f"v1.5/DOTA-v1.5_{split}": lf.DOTA * 2,
                f"v1.5/DOTA-v1.5_{split}_hbb": upright * 2,
            }
        tree |= {f"{split}/labelTxt-{name}/{stem}.txt": text for name, text in folders.items()}
    root = lay_out(tmp_path / "DOTA_V1.0", tree)
    dataset = read_dataset(root)
    assert counts(dataset) == {"train": {"a": 2}, "val": {"b": 2}, "test": {"c": 0}}
    np.testing.assert_allclose(dataset.splits["val"][0].objects.quads, lf.QUADS)
    assert "v1.5" in dataset.warnings[0]
    assert counts(read_dataset(root, labels="labelTxt-v1.5")) == {
        "train": {"a": 4},
        "val": {"b": 4},
    }


def test_images_in_rarer_formats(tmp_path):
    tree = {f"{stem}.txt": lf.YOLO for stem in "abc"}
    with pytest.raises(InputError, match=r"a\.heic: images must be JPEG"):
        read_dataset(lay_out(tmp_path, tree | {"a.heic": b"?"}))
    lay_out(tmp_path, dict.fromkeys(["a.avif", "b.jp2", "c.jp2", "c.png"]))
    images = [sample.image.name for sample in read_dataset(tmp_path).splits["all"]]
    assert images == ["a.avif", "b.jp2", "c.png"]
