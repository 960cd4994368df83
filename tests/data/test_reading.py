import numpy as np
import pytest
from PIL import Image

from bghr_jax.data.formats.shapes import class_numbers
from bghr_jax.data.reading import read_dataset, select_split, with_classes
from bghr_jax.data.summary import summarise
from bghr_jax.errors import InputError
from tests.data import label_files as lf
from tests.data.label_files import COCO, DIOR, DOTA, VOC, YOLO, counts, lay_out, only_objects

ONE_ROW = YOLO.splitlines()[1]
NAMES = "names: [ship, car]\n"
TRAIN_AND_VAL = {"train": {"a": 2}, "val": {"a": 1}}
YOLO_TREE = {
    "images/train/a.png": None,
    "labels/train/a.txt": YOLO,
    "images/val/a.png": None,
    "labels/val/a.txt": ONE_ROW,
}
ROBOFLOW = {"README.roboflow.txt": "v1", "train/images/a.png": None, "valid/images/a.png": None}
ROBOFLOW_YAML = NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"


@pytest.mark.parametrize(
    "tree",
    [
        YOLO_TREE,
        ROBOFLOW
        | {"data.yaml": ROBOFLOW_YAML, "train/labels/a.txt": YOLO, "valid/labels/a.txt": ONE_ROW},
        ROBOFLOW
        | {"data.yaml": ROBOFLOW_YAML, "train/labels.cache": "x", "train/labelTxt/a.txt": DOTA}
        | {"valid/labelTxt/a.txt": DOTA.splitlines()[0]},
        {"train/a.png": None, "train/_annotations.coco.json": COCO, "valid/a.png": None}
        | {"valid/_annotations.coco.json": lf.coco({"bbox": [1, 2, 3, 4]})},
        {"train2017/a.png": None, "annotations/instances_train2017.json": COCO}
        | {"annotations/instances_val2017.json": lf.coco({"bbox": [1, 2, 3, 4]})}
        | {"annotations/person_keypoints_val2017.json": COCO, "val2017/a.png": None},
        {"a.png": None, "a.txt": YOLO, "val/a.png": None, "val/a.txt": ONE_ROW},
        {"Training/a.JPG": None, "Training/a.XML": VOC, "Validation/a.Png": None}
        | {"Validation/a.xml": lf.voc(lf.bndbox(lf.HBOXES[0]))},
    ],
)
def test_layouts_with_a_stem_in_two_splits(tmp_path, tree):
    assert counts(read_dataset(lay_out(tmp_path, tree))) == TRAIN_AND_VAL


@pytest.mark.parametrize(
    "text",
    [
        "train: images/train\nval: images/val",
        "train: [images/train]\nvalidation: images\\val\ntest:",
        "path: /home/someone/datasets/ships\ntrain: images/train\nval: images/val",
        "train: C:\\Users\\me\\images\\train\nval: /content/ships/images/val/",
        "train: one.txt\nval: [two.txt]\ndownload: !!python/object/apply:os.abort []",
        "path: images\ntrain: train\nval: val",
    ],
)
def test_each_way_of_naming_a_split_in_data_yaml(tmp_path, text):
    lists = {"one.txt": "./images/train/a.png\n", "two.txt": "/old/place/images/val/a.png\n"}
    lay_out(tmp_path, YOLO_TREE | lists | {"set.yaml": "names: {1: no, 0: 007}\n" + text})
    for path in (tmp_path, tmp_path / "set.yaml"):
        dataset = read_dataset(path)
        assert (counts(dataset), dataset.classes) == (TRAIN_AND_VAL, ("007", "no"))


@pytest.mark.parametrize(
    "text",
    ["path: ../set\ntrain: images/train\nval: images/val", "train: ../set/images/train\nval: {}"],
)
def test_a_data_yaml_may_lie_apart_from_its_data(tmp_path, text):
    lay_out(tmp_path / "set", YOLO_TREE)
    lay_out(tmp_path, {"cfg/data.yaml": NAMES + text.format(tmp_path / "set/images/val")})
    assert counts(read_dataset(tmp_path / "cfg/data.yaml")) == TRAIN_AND_VAL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMES + "nc: 3", "`nc` is 3, but `names` has 2"),
        (NAMES + "train: images/train\nval: images/vall", "`val` is 'images/vall'"),
        (NAMES + "kpt_shape: [17, 2]", "keypoints"),
        (NAMES + "train: [", r"data.yaml:\d: not valid YAML"),
        ("names: " + "[" * 100, "nested"),
    ],
)
def test_bad_data_yaml(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_dataset(lay_out(tmp_path, YOLO_TREE | {"data.yaml": text}))


def test_classes_match_by_name_across_class_lists(tmp_path):
    lists = {"labels/train/classes.txt": "ship\ncar\n", "labels/val/classes.txt": "car\nship\n"}
    dataset = read_dataset(lay_out(tmp_path, YOLO_TREE | lists))
    assert dataset.classes == ("ship", "car")
    assert dataset.splits["val"][0].objects.labels.tolist() == [0]


def test_class_names_are_found_from_above_and_below(tmp_path):
    tree = {"set/data.yaml": NAMES, "set/valid/images/a.png": None, "set/valid/labels/a.txt": YOLO}
    for path in (lay_out(tmp_path, tree), tmp_path / "set/valid"):
        assert read_dataset(path).classes == ("ship", "car")


def test_other_files_do_not_hide_a_coco_file(tmp_path):
    tree = {"a.png": None, "a.txt": "", "boats.json": COCO, "log.json": "{}\n{}"}
    assert counts(read_dataset(lay_out(tmp_path, tree))) == {"all": {"a": 2}}
    with pytest.raises(InputError, match=r"val\.json:1: not valid JSON"):
        read_dataset(lay_out(tmp_path, {"val.json": "{"}))


def test_hrsc_as_released_counts_each_image_once(tmp_path):
    tree = {"ImageSets/trainval.txt": "a"}
    for copy in ("FullDataSet", "Train"):
        tree |= {f"{copy}/AllImages/a.bmp": None, f"{copy}/LandMask/a.bmp": None}
        tree[f"{copy}/Annotations/a.xml"] = lf.FORMATS["hrsc"][2]
    assert counts(read_dataset(lay_out(tmp_path, tree))) == {"trainval": {"a": 2}}


def test_unnamed_yolo_classes_keep_their_numbers(tmp_path):
    dataset = read_dataset(lay_out(tmp_path, {"a.png": None, "a.txt": "11 .5 .5 .1 .1"}))
    assert dataset.classes == tuple(map(str, range(12)))
    assert only_objects(dataset).labels.tolist() == [11]


def test_background_hidden_and_stray_files(tmp_path):
    tree = {f"images/{stem}.png": None for stem in ("a.b c", "empty", "none", "test")}
    tree |= {"labels/a.b c.txt": YOLO, "labels/empty.txt": "", "labels/test.txt": YOLO}
    tree |= {"labels/._empty.txt": b"\0\5", "images/._a.png": b"\0", "__MACOSX/x.png": b""}
    tree |= {"labels/orphan.txt": YOLO, "notes.docx": "x", "masks/empty.png": None}
    (lay_out(tmp_path, tree) / "loop").symlink_to(tmp_path)
    dataset = read_dataset(tmp_path)
    assert counts(dataset) == {"all": {"a.b c": 2, "empty": 0, "none": 0, "test": 2}}
    for name in ("orphan.txt", "notes.docx", "masks", "none.png"):
        assert sum(name in warning for warning in dataset.warnings) == 1


def test_a_label_never_goes_to_another_splits_image(tmp_path):
    tree = YOLO_TREE | {"images/train/b.png": None, "labels/val/b.txt": YOLO}
    assert counts(read_dataset(lay_out(tmp_path / "yolo", tree)))["train"] == {"a": 2, "b": 0}
    tree = {"train/a.png": None, "train/_a.json": COCO, "valid/_a.json": COCO}
    with pytest.raises(InputError, match=r"valid/_a\.json: found no image"):
        read_dataset(lay_out(tmp_path / "coco", tree))


def test_one_stem_in_several_folders(tmp_path):
    tree = {"train_yard/a.png": None, "train_yard/a.txt": YOLO, "port/a.png": None}
    dataset = read_dataset(lay_out(tmp_path, tree | {"port/a.txt": ONE_ROW}))
    assert counts(dataset) == {"all": {"port_a": 1, "train_yard_a": 2}}


def test_one_stem_with_two_suffixes_needs_the_label_to_say_which(tmp_path):
    images = {"a.png": None, "a.jpg": None}
    with pytest.raises(InputError, match=r"could label .*a\.jpg or .*a\.png"):
        read_dataset(lay_out(tmp_path / "yolo", images | {"a.txt": YOLO}))
    text = lf.voc(lf.bndbox(lf.HBOXES[0]), head="<filename>a.png</filename>")
    dataset = read_dataset(lay_out(tmp_path / "voc", images | {"a.xml": text}))
    assert counts(dataset) == {"all": {"a_jpg": 0, "a_png": 1}}


@pytest.fixture
def listed(tmp_path):
    tree = {f"JPEGImages/{stem}.jpg": None for stem in "abcd"}
    tree |= {f"Annotations/{stem}.xml": VOC for stem in "abcd"}
    lists = {"train": "a\r\n", "test": "b\nc\n", "test_inshore": "c", "ship_train": "a  1\nd -1"}
    tree |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    return read_dataset(lay_out(tmp_path, tree | {"SegmentationClass/a.png": None}))


def test_lists_may_overlap_and_lose_no_labelled_image(listed):
    names = {split: "".join(samples) for split, samples in counts(listed).items()}
    assert names == {"train": "a", "test": "bc", "test_inshore": "c", "unlisted": "d"}
    assert (summarise(listed)["images"], summarise(listed)["objects"]) == (4, 8)


def test_select_split(listed, tmp_path):
    def names(dataset, *args):
        name, samples = select_split(dataset, *args)
        return name, [sample.name for sample in samples]

    assert names(listed, None, ("val", "test")) == ("test", ["b", "c"])
    assert names(listed, "test+test_inshore+train", ())[1] == ["b", "c", "a"]
    with pytest.raises(InputError, match="no split 'val'; it has train, test"):
        select_split(listed, "val", ("train",))
    both = read_dataset(lay_out(tmp_path / "yolo", YOLO_TREE))
    assert names(both, "trainval", ()) == ("trainval", ["train_a", "val_a"])
    whole = read_dataset(lf.lay_out_format(tmp_path / "dota", "dota"))
    assert names(whole, None, ("val", "test")) == ("all", ["a"])


def test_with_classes(listed):
    dataset = with_classes(listed, ["plane", "SHIP"])
    objects = dataset.splits["train"][0].objects
    assert objects.labels.tolist() == [1] and objects.hboxes.tolist() == lf.HBOXES[:1]
    assert dataset.warnings[-1].endswith("car")
    with pytest.raises(InputError, match="none of those wanted"):
        with_classes(listed, ["plane"])


def test_dont_care_regions_outlast_matching_by_name(tmp_path):
    data = lf.lay_out_format(tmp_path, "dota", DOTA + "0 0 9 0 9 9 0 9 DontCare 0\n")
    dataset = with_classes(read_dataset(data), ["car", "ship"])
    objects = lf.only_objects(dataset)
    assert objects.labels.tolist() == [1, 0, 2] and objects.ignore.tolist() == [False, False, True]
    assert dataset.classes == ("car", "ship") and not dataset.warnings


def test_dota_as_released_with_a_test_split_that_has_no_labels(tmp_path):
    tree = {"train/images/part1/a.png": None, "train/labelTxt-v1.0/labelTxt/a.txt": DOTA}
    tree |= {"train/labelTxt-v1.5/DOTA-v1.5_train/a.txt": DOTA * 2, "train/meta/a.txt": "gsd:1"}
    dataset = read_dataset(lay_out(tmp_path, tree | {"test/images/b.png": None}))
    assert counts(dataset) == {"train": {"a": 2}, "test": {"b": 0}}
    assert dataset.splits["test"][0].size == lf.SIZE


def test_labels_and_images_may_lie_elsewhere(tmp_path, monkeypatch):
    lay_out(tmp_path, {"pictures/a.png": None, "text/a.txt": DOTA, "json/test.json": COCO})
    monkeypatch.chdir(tmp_path)
    assert counts(read_dataset("pictures", labels="text")) == {"all": {"a": 2}}
    assert counts(read_dataset("text", images="pictures")) == {"all": {"a": 2}}
    assert counts(read_dataset("json/test.json", images="pictures")) == {"test": {"a": 2}}
    assert counts(read_dataset("text", need_images=False)) == {"all": {"a": 2}}
    for path, message in [("text", "--images"), ("pictures", "--labels"), ("data/dota", "https")]:
        with pytest.raises(InputError, match=message):
            read_dataset(path)


def test_dior_trains_on_its_horizontal_boxes_and_is_scored_on_its_rotated_ones(tmp_path):
    lone, lone_quad = [170, 70, 190, 90], [[0, 80], [9, 81], [8, 90], [-1, 89]]
    names = ["Car", "ship", "ship"]
    horizontal = lf.voc(*map(lf.bndbox, [*lf.HBOXES, lone]), names=["ship", "CAR", "ship"])
    rotated = lf.voc(*map(lf.dior_box, [lf.QUADS[1], lone_quad, lf.QUADS[0]]), names=names)
    tree = {"JPEGImages-test/a.jpg": None, "ImageSets/Main/test.txt": "a"}
    tree["Annotations/Horizontal Bounding Boxes/a.xml"] = horizontal
    tree["Annotations/Oriented Bounding Boxes/a.xml"] = rotated
    dataset = read_dataset(lay_out(tmp_path, tree))
    objects = only_objects(dataset)
    assert dataset.classes == ("car", "ship") and len(dataset.warnings) == 2
    assert objects.hboxes.tolist() == [*lf.HBOXES, lone]
    np.testing.assert_allclose(objects.quads, [*lf.QUADS, np.full((4, 2), np.nan)])
    truth = only_objects(read_dataset(tmp_path, for_scoring=True))
    np.testing.assert_allclose(truth.quads, [lf.QUADS[1], lone_quad, lf.QUADS[0]])


def test_two_labellings_of_one_kind_need_a_choice(tmp_path):
    lay_out(tmp_path, {"images/a.png": None, "first/a.xml": DIOR, "second/a.txt": DOTA})
    with pytest.raises(InputError, match="choose a folder with --labels"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, labels="second").format == "dota"


def test_detections_left_in_the_data_are_not_taken_for_its_rotated_labels(tmp_path):
    lay_out(lf.lay_out_format(tmp_path, "voc"), {"out/a.txt": DOTA.replace(" 0\n", " 0.9\n")})
    assert not only_objects(read_dataset(tmp_path, for_scoring=True)).rotated.any()


def test_every_problem_is_listed_at_once(tmp_path):
    tree = YOLO_TREE | {"labels/train/a.txt": "0 x 1 1 1\n" + YOLO + "0 1", "images/val/b.png": "?"}
    lay_out(tmp_path, tree | {"images/val/c.jpg": None})
    whole = (tmp_path / "images/val/c.jpg").read_bytes()
    with pytest.raises(InputError, match=r"(?s)4 problems.*a.txt:1.*a.txt:4.*b.png.*c.jpg.*trunc"):
        read_dataset(lay_out(tmp_path, {"images/val/c.jpg": whole[:-200]}))


def test_doubtful_boxes_and_duplicates_are_counted_and_kept(tmp_path):
    rows = YOLO + ONE_ROW + "\n0 .5 .5 0 .1\n0 1.5 .5 .1 .1\n"
    lay_out(tmp_path, YOLO_TREE | {"labels/train/a.txt": rows})
    lay_out(tmp_path, {"images/val/a.png": (tmp_path / "images/train/a.png").read_bytes()})
    dataset = read_dataset(tmp_path)
    assert counts(dataset)["train"] == {"a": 5}
    degenerate, duplicate, outside, images = dataset.warnings
    assert [w[-7:] for w in (degenerate, duplicate, outside)] == ["a.txt:4", "a.txt:3", "a.txt:5"]
    assert images.startswith("duplicate images across splits (1)")


def test_sizes_follow_exif_and_labels_must_agree(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "a.jpg", exif=exif)
    dataset = read_dataset(lay_out(tmp_path, {"a.txt": YOLO}))
    np.testing.assert_allclose(only_objects(dataset).hboxes, lf.HBOXES)
    lay_out(tmp_path, {"xml/a.xml": lf.voc(size=(100, 200))})
    with pytest.raises(InputError, match="EXIF"):
        read_dataset(tmp_path, labels="xml")


@pytest.mark.parametrize(
    ("path", "options", "images", "objects", "rotated"),
    [
        ("hrsc", {}, 665, 1868, 1868),
        ("ssdd", {}, 1160, 2587, 2587),
        ("ssdd_tight", {"images": "../ssdd/JPEGImages"}, 1160, 2586, 0),
        ("hit_uav", {}, 362, 3077, 3077),
        ("hit_uav", {"labels": "Annotations"}, 362, 3077, 0),
        ("hit_uav", {"labels": "Annotations_rotated"}, 362, 3077, 3077),
        ("dota_scenes", {}, 6, 1119, 1119),
        ("dota_val_scoring", {"need_images": False}, 458, 28853, 28853),
        ("formats/coco", {}, 16, 197, 196),
        ("formats/yolo_obb", {}, 8, 133, 133),
        ("formats/dior_r", {}, 1, 1, 1),
        ("formats/hrsc_xml", {"need_images": False}, 1, 1, 1),
    ],
)
def test_real_data_reads_as_it_lies(real_data, path, options, images, objects, rotated):
    summary = summarise(read_dataset(real_data / path, **options))
    assert [summary[key] for key in ("images", "objects", "rotated")] == [images, objects, rotated]


def test_class_names_match_exactly_and_else_however_they_are_spelt():
    names, among = ["Car", "car", "STORAGE TANK", "aardvark"], ["storage-tank", "Car", "car"]
    assert class_numbers(names, among).tolist() == [1, 2, 0, -1]
