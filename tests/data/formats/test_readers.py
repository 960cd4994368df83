import json
import random
import re

import numpy as np
import pytest

from bghr_jax.data import limits
from bghr_jax.data.reading import read_dataset
from bghr_jax.errors import InputError
from bghr_jax.geometry.boxes import quad_to_box
from tests.data import label_files as lf
from tests.data.label_files import FORMATS, lay_out, lay_out_format, only_objects

SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: text.replace("\n", " \n\t\n"),
}
TYPED = {
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ","),
    "commas and spaces": lambda text: text.replace(" ", ", "),
    "padded cells": lambda text: text.replace(" ", ",").replace("\n", ",,\n,,,\n"),
    "semicolons and decimal commas": lambda text: text.replace(" ", ";").replace(".", ","),
    "quoted": lambda text: re.sub(r"(\S+)", r'"\1"', text),
    "comment": lambda text: "# exported\n" + text.rstrip(),
}


def assert_reads(root, name):
    format, _, _, hboxes, quads = FORMATS[name]
    dataset = read_dataset(root)
    objects = only_objects(dataset)
    assert (dataset.format, dataset.warnings) == (format, ())
    names = [dataset.classes[label] for label in objects.labels]
    assert names == (["ship"] * 2 if name == "hrsc" else lf.NAMES)
    assert objects.hboxes.dtype == objects.quads.dtype == np.float64
    np.testing.assert_allclose(objects.hboxes, hboxes, atol=1e-5)
    np.testing.assert_allclose(objects.quads, quads or np.full((2, 4, 2), np.nan), atol=1e-5)
    assert not objects.difficult.any() and not objects.ignore.any()


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_the_same_however_it_was_saved(tmp_path, name, saved):
    root = lay_out_format(tmp_path / "données 船", name, SAVED[saved](FORMATS[name][2]))
    assert_reads(root, name)


@pytest.mark.parametrize("typed", TYPED)
@pytest.mark.parametrize("name", ["dota", "yolo", "yolo-obb"])
def test_rows_read_the_same_however_they_were_typed(tmp_path, name, typed):
    assert_reads(lay_out_format(tmp_path, name, TYPED[typed](FORMATS[name][2])), name)


@pytest.mark.parametrize(
    "text",
    [
        "imagesource:GoogleEarth\ngsd:null\nacquisition dates: 2017-08-13\n" + lf.DOTA,
        lf.DOTA.replace(" 0\n", "\n"),
        lf.DOTA.replace(" 0\n", " FALSE\n"),
        re.sub(r"([\d.]+) ([\d.]+)", r"\1,\2", lf.DOTA),
    ],
)
def test_dota_headers_and_flags_are_optional(tmp_path, text):
    assert_reads(lay_out_format(tmp_path, "dota", text), "dota")


@pytest.mark.parametrize("flag", ["", " 0"])
@pytest.mark.parametrize("name", ["small vehicle", "Größe 船", "3"])
def test_dota_class_names_may_have_spaces_accents_and_digits(tmp_path, name, flag):
    lay_out(tmp_path, {"a.png": None, "a.txt": f"{lf.joined(lf.QUADS[0])} {name}{flag}\n"})
    dataset = read_dataset(tmp_path)
    assert (dataset.format, dataset.classes) == ("dota", (name,))


def test_flags(tmp_path):
    rows = "".join(f"-3 0 9 1 8 9 0 8 {end}\n" for end in ("a 0", "a 1", "a 2", "DontCare 0"))
    objects = only_objects(read_dataset(lay_out_format(tmp_path / "dota", "dota", rows)))
    assert objects.difficult.tolist() == [False, True, True, False]
    assert objects.ignore.tolist() == [False, False, False, True]
    assert objects.hboxes[0].tolist() == [-3, 0, 9, 9]  # not clipped

    crowd = {"bbox": [1, 2, 3, 4], "iscrowd": 1, "segmentation": {"counts": [1], "size": [1, 1]}}
    text = lf.coco(crowd, {"bbox": [1, 2, 3, 4]})
    objects = only_objects(read_dataset(lay_out_format(tmp_path / "coco", "coco", text)))
    assert objects.ignore.tolist() == [True, False]

    part = f"<part>{lf.bndbox([0, 0, 1, 1])}</part><difficult>1</difficult>"
    text = lf.voc(part + lf.bndbox(lf.HBOXES[0]))
    objects = only_objects(read_dataset(lay_out_format(tmp_path / "voc", "voc", text)))
    assert objects.difficult.tolist() == [True] and objects.hboxes.tolist() == lf.HBOXES[:1]


def test_corners_that_are_all_upright_are_a_horizontal_set(tmp_path):
    root = lay_out_format(tmp_path, "dota", lf.DOTA.splitlines()[1])
    objects = only_objects(read_dataset(root))
    assert not objects.rotated.any() and objects.hboxes.tolist() == lf.HBOXES[1:]


def test_a_polygon_gives_its_smallest_rectangle(tmp_path):
    quad = np.array(lf.QUADS[0])
    points = np.concatenate([quad, (quad + np.roll(quad, 1, axis=0)) / 2, [quad.mean(axis=0)]])
    texts = {
        "coco": lf.coco({"segmentation": [lf.flat(points[:3]), lf.flat(points[3:])]}),
        "labelme": lf.labelme(("polygon", points.tolist())),
        "yolo": f"0 {lf.joined(points / lf.SIZE)}",
    }
    for name, text in texts.items():
        objects = only_objects(read_dataset(lay_out_format(tmp_path / name, name, text)))
        np.testing.assert_allclose(quad_to_box(objects.quads), [lf.BOX], atol=1e-4)


def test_labelme_circles_are_boxes_and_lines_are_not(tmp_path):
    text = lf.labelme(("circle", [[50, 50], [53, 54]]), ("line", [[0, 0], [5, 5]]))
    dataset = read_dataset(lay_out_format(tmp_path, "labelme", text))
    assert only_objects(dataset).hboxes.tolist() == [[45, 45, 55, 55]]
    assert "shapes[1]" in dataset.warnings[0]


ENTITY = '<!DOCTYPE a [<!ENTITY e "ship">]>\n<annotation>&e;</annotation>'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dota", lf.DOTA + "1 2 3 4 ship 0", r"a.txt:3: expected 8 coordinates"),
        ("dota", lf.DOTA + "1 2 3 4 5 6 7 x ship 0", r"a.txt:3: 'x' is not a number"),
        ("dota", lf.DOTA + "1 2 3 4 5 6 7 nan ship 0", r"a.txt:3: 'nan' is not a number"),
        ("dota", lf.DOTA + "1 2 3 4 5 6 7 1e30 ship 0", r"a.txt:3: '1e30' is not a number within"),
        ("dota", lf.DOTA + "1 2 3 4 5 6 7 1,024 ship 0", r"a.txt:3: '1,024' is not a number"),
        ("dota", lf.DOTA + "1 2 3 4 5 6 7 8 ship hard", r"a.txt:3: the difficulty must be"),
        ("dota", lf.DOTA + "1 2 3 4 5 6 7 8 9 ship 0", r"a.txt:3: expected a class"),
        ("dota", lf.DOTA.replace("\n", " "), r"a.txt:1: expected a class"),
        ("dota", lf.DOTA.encode("utf-16"), r"a.txt:1: not UTF-8"),
        ("yolo", lf.YOLO + "0 50 50 20 20", r"a.txt:3: .*fractions of the image"),
        ("yolo", lf.YOLO + "0 .5 .5 .2 .2 .9", r"a.txt:3: .*6 fields"),
        ("yolo", lf.YOLO + "2 .5 .5 .2 .2", r"a.txt:3: class 2 has no name"),
        ("yolo", lf.YOLO + "-1 .5 .5 .2 .2", r"a.txt:3: the class must be a whole number"),
        ("yolo", lf.YOLO + "0 .5 .5 -.2 .2", r"a.txt:3: .*negative side"),
        ("voc", lf.VOC.replace("<xmin>20", "<xmin>a"), r"a.xml:5: in <bndbox>, 'a' is not"),
        ("voc", lf.VOC.replace("<ymax>70</ymax>", ""), r"a.xml:5: <bndbox> has no <ymax>"),
        ("voc", lf.VOC[:-5], r"a.xml:\d+: not valid XML"),
        ("voc", lf.voc(lf.bndbox(lf.HBOXES[0]), size=(400, 200)), r"declares 400 x 200.*200 x 100"),
        ("voc", ENTITY, r"a.xml:1: entities are not allowed"),
        ("voc", "<annotation>" * 100, r"a.xml:1: elements are nested"),
        ("rolabelimg", FORMATS["rolabelimg"][2].replace("<angle>0.", "<angle>36."), "degrees"),
        ("coco", lf.COCO[:-9], r"labels.json:\d+: not valid JSON"),
        ("coco", "[" * 100_000, r"nested too deeply"),
        ("coco", lf.coco({"bbox": [1, 2, 3, 4, 5]}), r"annotations\[0\]: .*attributes.rotation"),
        ("coco", lf.coco({"bbox": [1, 2, 3, 4], "category_id": 9}), "no category has the id 9"),
        ("coco", lf.coco({"bbox": [1, 2, 3, 4], "image_id": 9}), "no image has the id 9"),
        ("coco", lf.coco({}), "neither a `bbox` nor a polygon"),
        ("coco", lf.coco(file_name="b.png"), "found no image 'b.png'.*--images"),
        ("labelme", '{"shapes": [], "\\ud800": 1}', "a.json: not a LabelMe file"),
        ("labelme", lf.labelme(("rectangle", [[1, 2]])), r"shapes\[0\]: cannot make a box"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_is_named_by_file_line_and_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_dataset(lay_out_format(tmp_path, name, text))


@pytest.mark.parametrize(
    ("limit", "message"), [("OBJECTS_PER_IMAGE", "objects an image"), ("CLASSES", "classes")]
)
def test_limits(tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match=message):
        read_dataset(lay_out_format(tmp_path, "dota"))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (lay_out_format(tmp_path, "dota") / "labelTxt/a.txt").open("wb") as file:
        file.truncate(limits.LABEL_FILE_BYTES + 1)
    with pytest.raises(InputError, match="bytes is over the limit"):
        read_dataset(tmp_path)


ODD = [
    *("", " ", "\n", "\0", ",", '"', "-", "-1", "0", "1e999", "nan", "NaN", "9" * 400, "²", "é"),
    *(
        "null",
        "true",
        "[]",
        "{}",
        "[[]]",
        '"x"',
        '"\\ud800"',
        '"\\u0000"',
        "<a/>",
        "&x;",
        "*a",
        ":",
    ),
]
YAML = "path: .\ntrain: images\nval: [images]\nnc: 2\nnames: {0: ship, 1: car}\n"


def mutate(text, rng):
    tokens = re.findall(r'"[^"\n]*"|\[[^][{]*\]|[\w.]+|.', text, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        solid = [index for index, token in enumerate(tokens) if token.strip()]
        tokens[rng.choice(solid)] = rng.choice([*ODD, *rng.choices(tokens, k=8)])
    data = "".join(tokens).encode()
    return data[: rng.randrange(len(data))] if rng.random() < 0.1 else data


def fuzz(root, file, text, rounds, seed=0):
    rng, outcomes = random.Random(seed), set()
    for _ in range(rounds):
        (root / file).write_bytes(mutate(text, rng))
        try:
            dataset = read_dataset(root)
        except InputError as error:
            assert str(root) in str(error)
            outcomes.add("refused")
            continue
        outcomes.add("read")
        json.dumps(dataset.classes, ensure_ascii=False).encode()
        for objects in (sample.objects for split in dataset.splits.values() for sample in split):
            assert np.isfinite(objects.hboxes).all()
            assert np.isfinite(objects.quads[objects.rotated]).all()
            assert (objects.hboxes[:, 2:] >= objects.hboxes[:, :2]).all()
            assert ((objects.labels >= 0) & (objects.labels < len(dataset.classes))).all()
    return outcomes


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*FORMATS, "data.yaml"])
def test_fuzzed_files_give_results_or_clear_errors(tmp_path, name):
    file, text = FORMATS[name][1:3] if name in FORMATS else (name, YAML)
    root = lay_out_format(tmp_path, name if name in FORMATS else "yolo")
    assert fuzz(root, file, text, 300) == {"read", "refused"}
