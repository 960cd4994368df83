import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image

from bghr_jax.data.formats import marks
from bghr_jax.data.output import labels, ledger
from bghr_jax.data.output.destination import Destination
from bghr_jax.data.reading import distinct_samples, read_dataset
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import box_to_hbox, box_to_quad, hbox_to_box, quad_to_box
from tests.data import label_files as lf
from tests.data import tool_exports as tools
from tests.data.label_files import counts, lay_out
from tests.data.test_writing import snapshot, write_labels

each_export = pytest.mark.parametrize("export", tools.EXPORTS, ids=lambda export: export.__name__)
GEOMETRY = re.compile(
    r"(bbox|segmentation|area|points|shape_type|value/(x|y|width|height|rotation)|rotation"
    r"|label/\d+/(x|y|width|height)|@[xy](tl|br)|object/\d+/(bndbox/0/\w+|type))(/[\d/]*(#text)?)?$"
)
ADDED = re.compile(r"bghr_|robndbox|type/0|rotation|direction|segmentation|points|attributes/0/#")


def random_labels(seed, count=5):
    """Boxes in a row, the first upright; and horizontal labels that are not quite their hulls."""
    rng = np.random.default_rng(seed)
    boxes = rng.uniform([-2, 25, 20, 6, -1.5], [2, 45, 34, 14, 1.5], (count, 5))
    boxes[:, 0] += 25 + 36 * np.arange(count)
    boxes[0, 4] = np.pi / 2
    return boxes, (box_to_hbox(boxes) + rng.uniform(-2, 2, (count, 4))).round(2)


def proposing(boxes, confidence=0.625):
    def result_of(objects):
        found = quad_to_box(objects.outlines)
        found[: len(boxes)] = boxes[: len(found)]
        return found, np.full(len(found), confidence)

    return result_of


def labelled(folder, **options):
    samples = distinct_samples(read_dataset(folder, **options).splits.values())
    [sample] = (sample for sample in samples if len(sample.objects))
    return sample


def upgraded(tmp_path, export, format="same", seed=0):
    boxes, hboxes = random_labels(seed)
    given = read_dataset(lay_out(tmp_path / "in", export(hboxes)))
    write_labels(given, tmp_path / "out", format, result_of=proposing(boxes))
    return boxes, hboxes, tmp_path / "out"


def same_boxes(quads, boxes):
    return marks.coincide(quads[: len(boxes)], box_to_quad(boxes), 2e-3).all()


def fields(file):
    """Every value in a JSON or XML file, by its path, which gives its place in any list."""

    def as_json(element):
        tree = {f"@{name}": value for name, value in element.attrib.items()}
        for child in element:
            tree.setdefault(str(child.tag), []).append(as_json(child))
        name = element.get("name") or element.findtext("name") or ""
        if element.tag == "attribute" and name.startswith(("bghr_", "rotation")):
            return {name: json.dumps([tree, element.text])}
        return tree | {"#text": (element.text or "").strip()}

    def walk(value, path):
        if not (value and isinstance(value, dict | list)):
            return {path: value}
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, one in pairs for k, v in walk(one, f"{path}/{key}").items()}

    if file.suffix == ".json":
        return walk(json.loads(file.read_bytes()), "")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    return walk(as_json(ElementTree.parse(file, parser).getroot()), "")


@each_export
@pytest.mark.parametrize("seed", range(3))
def test_all_but_the_geometry_comes_back_as_it_was(tmp_path, export, seed):
    boxes, hboxes, out = upgraded(tmp_path, export, seed=seed)
    before, after = labelled(tmp_path / "in"), labelled(out)
    assert same_boxes(after.objects.quads, boxes)
    np.testing.assert_allclose(before.objects.hboxes[:5], hboxes, atol=1e-4)
    for column in ("labels", "hboxes", "difficult", "ignore"):
        a, b = (getattr(sample.objects, column) for sample in (before, after))
        np.testing.assert_allclose(a, b, atol=1e-4)
    given, again = read_dataset(tmp_path / "in"), read_dataset(out)
    assert (again.classes, counts(again)) == (given.classes, counts(given))
    assert not any("stray" in warning for warning in given.warnings + again.warnings)

    old, new = before.source.file, after.source.file
    copies = {out / p.relative_to(tmp_path / "in"): c for p, c in snapshot(tmp_path / "in").items()}
    assert {path for path, content in copies.items() if path.read_bytes() != content} == {new}
    others = {path.name for path in snapshot(out).keys() - copies if path.name[0] != "."}
    assert others == {marks.FILE, *["data.yaml"] * (export is tools.dota)}
    if old.suffix == ".txt":
        corners = rb"^(-?[\d.]+, ){8}|(?<=^1)( -?[\d.]+)+(?= 0\.9 17$)"
        texts = [re.subn(corners, b"", file.read_bytes(), flags=re.M) for file in (old, new)]
        assert texts[0] == texts[1] and texts[0][1] == 5
        return
    old, new = fields(old), fields(new)
    kept = [path for path in old if not GEOMETRY.search(path)]
    assert [(path, new[path]) for path in kept] == [(path, old[path]) for path in kept]
    assert [path for path in new if path in kept] == kept
    assert all(ADDED.search(path) for path in new.keys() - old)
    for a, b in zip(before.objects.polygons, after.objects.polygons, strict=True):
        np.testing.assert_array_equal(a, b)


@each_export
@pytest.mark.parametrize("format", ["same", *labels.LABEL_FORMATS])
def test_a_box_is_ours_until_a_person_confirms_it(tmp_path, export, format):
    boxes, hboxes, out = upgraded(tmp_path, export, format)
    sample = labelled(out)
    count = len(sample.objects)
    assert sample.objects.confidence.tolist() == [0.625] * count and not sample.objects.exact.any()
    np.testing.assert_allclose(sample.objects.hboxes[:5], hboxes, atol=1e-4)

    def save(found, confidence):
        result = np.resize(found, (count, 5)), np.pad(confidence, (0, count - len(confidence)))
        with Destination(out, ledger.LABELS) as destination:
            labels.save_labels([(sample, result)], destination)
        return labelled(out).objects

    before, decided = sample.source.file.read_bytes(), boxes.copy()
    decided[1], decided[2, 4] = hbox_to_box(hboxes[1]), boxes[2, 4] + 0.3
    save(decided, [1.0, 0, 0])
    objects = save(decided, [0, 1.0, 1.0])
    assert objects.exact.tolist() == [True] * 3 + [False] * (count - 3)
    assert same_boxes(objects.quads, decided) and (objects.confidence[3:] == 0.625).all()
    np.testing.assert_allclose(objects.hboxes[:5], hboxes, atol=1e-4)
    assert not save(boxes, [0.625] * 3).exact.any()
    assert sample.source.file.read_bytes() == before
    assert ledger.Ledger(out, ledger.LABELS).current(str(sample.source.file.relative_to(out)))


@pytest.mark.parametrize("export", tools.EXPORTS[2:], ids=lambda export: export.__name__)
def test_attributes_carry_the_confidence_through_a_tool(tmp_path, export):
    boxes, hboxes, out = upgraded(tmp_path, export)
    (out / marks.FILE).unlink()
    objects = labelled(out).objects
    assert (objects.confidence == 0.625).all() and same_boxes(objects.quads, boxes)
    np.testing.assert_allclose(objects.hboxes[:5], hboxes, atol=1e-4)


def test_what_a_person_does_in_the_tool_makes_a_box_theirs(tmp_path):
    _, hboxes, out = upgraded(tmp_path, tools.cvat)
    tree = ElementTree.parse(out / "annotations.xml")
    upright, confirmed, turned, rounded, copied = drawn = tree.findall("image/box")
    upright.set("xbr", str(float(upright.get("xbr")) + 1))
    confirmed.find(f"attribute[@name='{marks.CONFIDENCE}']").text = "1"
    turned.set("rotation", str(float(turned.get("rotation")) + 5))
    for name in ("xtl", "ytl", "xbr", "ybr", "rotation"):
        rounded.set(name, f"{float(rounded.get(name)):.2f}")
    copied.attrib |= {"xtl": "1", "xbr": "9", "rotation": "0"}
    assert all(len(box.findall("attribute")) == 3 for box in drawn)
    back = shutil.copytree(tmp_path / "in", tmp_path / "back")
    tree.write(back / "annotations.xml")
    objects = labelled(back).objects
    assert objects.exact.tolist() == [True, True, True, False, False, False]
    np.testing.assert_equal(objects.confidence, [np.nan] * 3 + [0.625, np.nan, 0.625])
    np.testing.assert_allclose(objects.hboxes[:4], hboxes[:4])
    assert objects.hboxes[4, 2] == 9


def test_text_rows_are_known_in_any_order_and_rounded(tmp_path):
    _, hboxes, out = upgraded(tmp_path, tools.voc, "dota")
    file = labelled(out).source.file
    quads = labelled(out).objects.quads[[4, 3, 0, 1]].round()[:, ::-1]
    quads[1] += 2
    file.write_text("".join(f"{lf.joined(quad)} ship 0\n" for quad in quads))
    sample = labelled(out / "train")
    assert sample.objects.exact.tolist() == [False, True, False, False]
    np.testing.assert_allclose(sample.objects.hboxes[[0, 2, 3]], hboxes[[4, 0, 1]])
    before = snapshot(out)
    with pytest.raises(InputError, match="changed since"):
        result = quad_to_box(quads), np.ones(4)
        labels.save_labels([(sample, result)], Destination(out, ledger.LABELS))
    assert snapshot(out) == before


@pytest.mark.parametrize("form", ["[%s]", "%s,", "// mine\n%s"])
def test_spoilt_marks_do_not_make_our_boxes_a_persons(tmp_path, form):
    *_, out = upgraded(tmp_path, tools.dota)
    text = (out / marks.FILE).read_text()
    (out / marks.FILE).write_text(f"\ufeff{text}\r\n\n{text[:40]}\0\0", encoding="utf-8")
    assert not labelled(out).objects.exact.any()
    (out / marks.FILE).write_text(form % text.strip())
    with pytest.raises(InputError, match=f"{marks.FILE}:1: must be one JSON object"):
        read_dataset(out)


@pytest.mark.parametrize("name", lf.FORMATS)
def test_a_persons_labels_are_untouched_unless_all_are_refined(tmp_path, name):
    given = read_dataset(lf.lay_out_format(tmp_path / "in", name))
    write_labels(given, tmp_path / "kept", "same")
    before, after = (labelled(tmp_path / folder) for folder in ("in", "kept"))
    assert name == "yolo" or after.source.file.read_bytes() == before.source.file.read_bytes()
    assert after.objects.exact.tolist() == before.objects.exact.tolist()
    boxes = np.array([[55, 40, 60, 20, -0.9], [140, 50, 30, 10, 0.2]])
    write_labels(given, tmp_path / "all", "same", result_of=proposing(boxes))
    objects = labelled(tmp_path / "all").objects
    assert same_boxes(objects.quads, boxes) and not objects.exact.any()


@pytest.mark.parametrize(("turned", "exact"), [(1, 1), (7, 7), (8, 10)])
def test_an_upright_box_is_exact_only_where_its_class_is_nearly_all_turned(tmp_path, turned, exact):
    ships = [lf.QUADS[0]] * turned + [np.add(lf.QUADS[1], np.eye(4, 2) / 10)] * (10 - turned)
    rows = "".join(f"{lf.joined(quad)} ship 0\n" for quad in ships) + lf.DOTA.splitlines()[1]
    tree = {f"{split}/images/a.png": None for split in ("train", "val")}
    tree |= {"train/labelTxt/a.txt": rows, "val/labelTxt/a.txt": lf.DOTA * 50}
    [sample] = read_dataset(lay_out(tmp_path, tree)).splits["train"]
    assert sample.objects.exact.tolist() == [True] * exact + [False] * (11 - exact)
    assert sample.objects.rotated.all()


def test_a_shape_that_cannot_be_turned_is_never_exact(tmp_path):
    document = json.loads(lf.FORMATS["x-anylabeling"][2])
    turned, rectangle = (shape | {"label": "ship"} for shape in document["shapes"])
    document["shapes"] = [turned] * 9 + [rectangle, turned | {"points": lf.QUADS[1]}]
    data = lf.lay_out_format(tmp_path, "x-anylabeling", json.dumps(document))
    assert labelled(data).objects.exact.tolist() == [True] * 9 + [False, True]


@pytest.mark.parametrize("export", [tools.coco, tools.cvat_coco])
def test_coco_converted_to_coco_keeps_its_ids_and_attributes(tmp_path, export):
    boxes, hboxes, out = upgraded(tmp_path, export, "coco")
    old, new = (fields(labelled(tmp_path / folder).source.file) for folder in ("in", "out"))
    kept = [path for path in old if not GEOMETRY.search(path) and "file_name" not in path]
    assert [new[path] for path in kept] == [old[path] for path in kept]
    *entries, masked = json.loads((out / "annotations.json").read_text())["annotations"]
    assert same_boxes(np.reshape([one["segmentation"] for one in entries], (-1, 4, 2)), boxes)
    np.testing.assert_allclose([one["bbox"][:2] for one in entries], hboxes[:, :2])
    assert masked["original_segmentation"] == [tools.MASK]


def test_rotated_labels_from_another_folder_are_written_in(tmp_path):
    tree = {"images/a.png": None, "Annotations/a.xml": lf.VOC, "rotated/a.xml": lf.DIOR}
    write_labels(read_dataset(lay_out(tmp_path / "in", tree)), tmp_path / "out", "same")
    objects = labelled(tmp_path / "out").objects
    assert objects.exact.all() and objects.hboxes.tolist() == lf.HBOXES
    assert marks.coincide(objects.quads, np.array(lf.QUADS), 1e-3).all()


def test_labels_of_the_stored_pixels_stay_so(tmp_path):
    data, exif = lf.lay_out_format(tmp_path / "in", "voc"), Image.Exif()
    exif[0x0112] = 7
    Image.new("RGB", lf.SIZE).save(data / "images/a.png", exif=exif)
    boxes = hbox_to_box(labelled(data).objects.hboxes) + np.array([0, 0, 0, -9, 0.3])
    write_labels(read_dataset(data), tmp_path / "out", "same", result_of=proposing(boxes))
    after = labelled(tmp_path / "out")
    assert after.source.orientation == 7 and same_boxes(after.objects.quads, boxes)
    assert (after.objects.confidence == 0.625).all()


@pytest.mark.parametrize(
    ("tree", "data", "options"),
    [
        ({"set/train.json": lf.COCO, "JPEGImages/a.png": None}, "set", {"images": "JPEGImages"}),
        (
            {"set/a.png": None, "set/a.xml": lf.DIOR, "mine/a.xml": lf.VOC},
            "set",
            {"labels": "mine"},
        ),
        ({"pictures/a.png": None, "pictures/a.xml": lf.VOC}, "", {}),
        (
            {"train/images/a.png": None, "train/labels/a.txt": lf.YOLO}
            | {"data.yaml": "train: train/images\nnames: [b, a]"},
            "train",
            {},
        ),
        (
            {"train/images/a.png": None, "train/labels/a.txt": lf.YOLO}
            | {"yaml/mine.yaml": "path: ROOT\ntrain: train/images\nnames: [b, a]\nx: [no]"},
            "yaml/mine.yaml",
            {},
        ),
        ({"a.png": None, "train.json": lf.COCO, "train_calm.json": lf.COCO}, "", {}),
    ],
)
def test_a_copy_in_any_layout_stands_alone(tmp_path, tree, data, options):
    root = tmp_path / "in"
    lay_out(root, {name: text and text.replace("ROOT", str(root)) for name, text in tree.items()})
    given = read_dataset(root / data, **{name: root / path for name, path in options.items()})
    write_labels(given, tmp_path / "out", "same", result_of=proposing(np.array([lf.BOX])))
    again = read_dataset(tmp_path / "out")
    assert (again.classes, counts(again)) == (given.classes, counts(given))
    for sample in (sample for split in again.splits.values() for sample in split):
        assert sample.image.is_relative_to(tmp_path / "out")
        assert (sample.objects.confidence == 0.625).all()
    if data.endswith(".yaml"):
        assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["x"] == [False]


def read_edited(tmp_path, export, old, new):
    tree = export(np.array(lf.HBOXES))
    [name] = (name for name, text in tree.items() if text)
    assert old in tree[name]
    return labelled(lay_out(tmp_path, tree | {name: tree[name].replace(old, new, 1)})).objects


@pytest.mark.parametrize(
    ("export", "old", "new", "row", "box"),
    [
        (tools.cvat, 'z_order="2"', 'rotation="330"', 0, (55, 40, 70, 60, -np.pi / 6)),
        (
            tools.cvat,
            "<tag ",
            '<ellipse label="ship" cx="9" cy="8" rx="4" ry="2" rotation="90"/><tag ',
            2,
            (9, 8, 4, 8, 0),
        ),
        (
            tools.cvat,
            "<tag ",
            '<mask label="ship" rle="9, 27" left="5" top="6" width="9" height="4"/><tag ',
            2,
            (9.5, 8.5, 9, 3, 0),
        ),
        (tools.label_studio, '"rotation": 0', '"rotation": 90', 0, (-10, 45, 60, 70, 0)),
        (
            tools.label_studio_min,
            '"width": 35.0, "height": 60.0',
            '"radiusX": 5, "radiusY": 5',
            0,
            (20, 10, 20, 10, 0),
        ),
    ],
)
def test_each_tools_shapes(tmp_path, export, old, new, row, box):
    assert same_boxes(read_edited(tmp_path, export, old, new).outlines[row:], np.array([box]))


@pytest.mark.parametrize(
    ("export", "old", "new", "message"),
    [
        (tools.cvat, 'xtl="20"', "", r"annotations.xml:\d+: <box> has no `xtl`"),
        (tools.cvat, "10,80;", "10;", "three or more, as x,y"),
        (tools.cvat, 'width="200"', 'width="400"', "declares 400 x 100"),
        (tools.cvat, 'name="hull"', 'name="bghr_boxes"', "'wood' is not a number"),
        (tools.cvat_video, 'frame="3"', 'frame="8"', "found no image 'frame_000008'"),
        (tools.label_studio, '"width": 35.0', '"width": -1', "region r0: .* negative side"),
        (tools.label_studio, '"to_name": "image"', '"to_name": "b"', "images .* 'b', 'image'"),
        (tools.label_studio, "b.png", "b.mp4", r"\[0\]: the task's `data` names no image"),
        (tools.label_studio, '"result": [], "was', '"result": 1, "x', "lists of objects"),
    ],
)
def test_a_bad_export_is_refused_by_its_cause(tmp_path, export, old, new, message):
    with pytest.raises(InputError, match=message):
        read_edited(tmp_path, export, old, new)


def test_scores_against_our_own_boxes_come_with_a_caveat(tmp_path):
    from bghr_jax.inference.evaluation import held_out

    *_, out = upgraded(tmp_path, tools.dota)
    assert held_out([labelled(tmp_path / "in")], np.array([False])) == ([0], None)
    assert "5 of the labels" in held_out([labelled(out)], np.array([False]))[1]
