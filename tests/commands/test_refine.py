import json

import cv2
import numpy as np
import pytest

from bghr_jax import geometry
from bghr_jax.commands import main
from bghr_jax.data.reading import read_dataset
from bghr_jax.geometry.family import spans
from tests.refining.painting import boxes_on_grid, iou, paint

CLASSES = ("ship", "car")


def rows_of(quads, flags):
    return "".join(
        f"{' '.join(f'{v:.2f}' for v in quad.ravel())} {CLASSES[row % 2]} {flag}\n"
        for row, (quad, flag) in enumerate(zip(quads, flags, strict=True))
    )


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """Lays out `data`: a clear image and a faint one, with horizontal labels in DOTA's text."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    boxes = boxes_on_grid(rng, 4)
    upright = geometry.box_to_quad(geometry.hbox_to_box(geometry.box_to_hbox(boxes)))
    for folder in ("images", "labelTxt"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for name, contrast in (("clear", 120), ("faint", 4)):
        cv2.imwrite(f"data/images/{name}.png", paint(rng, boxes, contrast=contrast))
        (tmp_path / f"data/labelTxt/{name}.txt").write_text(rows_of(upright, [1] + [0] * 15))
    return boxes


def refine(*options, data="data", out="out"):
    return main(["refine", "--data", str(data), "--out", str(out), *map(str, options)])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format", ["dota", "yolo-obb", "coco"])
def test_writes_one_box_for_each_label_and_leaves_the_input_alone(truth, tmp_path, format):
    before = contents(tmp_path / "data")
    assert refine("--format", format) == 0
    assert contents(tmp_path / "data") == before
    written = read_dataset(tmp_path / "out")
    objects = next(s for s in next(iter(written.splits.values())) if s.name == "clear").objects
    assert iou(geometry.quad_to_box(objects.quads), truth).min() > 0.8
    assert [written.classes[label] for label in objects.labels] == [*CLASSES] * 8
    if format != "yolo-obb":  # which has no flags
        assert objects.difficult.tolist() == [True] + [False] * 15


def test_a_degenerate_box_passes_through_in_its_place(truth, tmp_path, capsys):
    labels, line = tmp_path / "data/labelTxt/clear.txt", [10, 10, 30, 30, 30, 30, 10, 10]
    labels.write_text(f"{' '.join(map(str, line))} car 0\n{labels.read_text()}")
    assert refine() == 0
    first, *others = (tmp_path / "out/labelTxt/clear.txt").read_text().splitlines()
    assert list(map(float, first.split()[:8])) == line and len(others) == 16
    assert "Passed through unchanged: 1" in capsys.readouterr().out


def test_review_starts_with_the_least_confident(truth, tmp_path):
    for _ in range(2):  # a repeat replaces its own output
        assert refine("--draw") == 0
    pictures = sorted((tmp_path / "out/pictures").iterdir())
    assert [path.name for path in pictures] == ["1-faint.jpg", "2-clear.jpg"]
    height, width, _ = cv2.imread(str(pictures[0])).shape
    assert width >= 2 * height
    lines = (tmp_path / "out/confidence.jsonl").read_text().splitlines()
    clear, faint = (json.loads(line)["confidence"] for line in lines)
    assert len(clear) == len(faint) == 16 and np.mean(clear) > np.mean(faint) + 0.05
    assert "ship" in (tmp_path / "out/review.html").read_text()


def test_never_writes_into_the_data_or_over_a_correction(truth, tmp_path, capsys):
    assert refine(out="data/refined") == 2 and not (tmp_path / "data/refined").exists()
    assert "inside the data" in capsys.readouterr().err
    assert refine() == 0
    corrected = tmp_path / "out/labelTxt/clear.txt"
    corrected.write_text("")
    assert refine() == 2 and not corrected.read_text()
    assert "clear.txt" in capsys.readouterr().err


def test_a_missing_run_is_named(truth, capsys):
    assert refine("--workdir", "nowhere") == 2
    assert "nowhere" in capsys.readouterr().err


def test_a_run_helps_with_its_own_classes_only(truth, tiny_config, tiny_run, tmp_path, capsys):
    assert refine("--workdir", tiny_run) == 0
    assert "was not trained on" in capsys.readouterr().err
    assert refine(out="alone") == 0
    helped, alone = (
        (tmp_path / out / "labelTxt/faint.txt").read_text() for out in ("out", "alone")
    )
    assert helped == alone

    scenes = tiny_config.data.path
    assert refine("--horizontal", "--workdir", tiny_run, data=scenes, out="helped") == 0
    assert refine("--horizontal", data=scenes, out="unhelped") == 0
    given, helped, alone = (
        geometry.quad_to_box(np.vstack([s.objects.quads for s in read_dataset(path).splits["val"]]))
        for path in (scenes, "helped", "unhelped")
    )
    assert not np.array_equal(helped, alone) and iou(helped, given).mean() > 0.88


def boxes_in(folder):
    [clear, _] = next(iter(read_dataset(folder).splits.values()))
    return geometry.quad_to_box(clear.objects.outlines)


def table_of(printed):
    """Boxes, IoU before and IoU after, by class."""
    rows = (line.split() for line in printed.splitlines())
    return {r[0]: [float(v) for v in r[1:4]] for r in rows if r[0] in (*CLASSES, "all")}


def test_a_named_class_stays_horizontal_and_the_summary_says_so(truth, tmp_path, capsys):
    assert refine() == 0 and "Left horizontal" not in capsys.readouterr().out
    assert refine("--keep-horizontal", "Car") == 0  # the first results must not be reused
    assert "Left horizontal: car (as asked)" in capsys.readouterr().out
    found, given = boxes_in("out"), boxes_in("data")
    assert iou(found, given)[1::2].min() > 0.999 and iou(found, truth)[::2].min() > 0.8


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--turn", "baot"], "--turn: no class 'baot'; the set has car, ship"),
        (["--turn", "car", "--keep-horizontal", "ship", "car"], "car is given to both"),
        (["--truth", "nowhere"], "nowhere: no such file or folder (given as --truth)"),
        (["--truth", "data/labelTxt"], "has no rotated label with the image"),
        (["--truth", "--horizontal"], "has no rotated labels to score against"),
        (["--truth"], "drop --out to score only"),
    ],
)
def test_bad_steering_or_truth_is_refused_at_once(truth, tmp_path, capsys, options, cause):
    assert refine(*options) == 2 and not (tmp_path / "out").exists()
    assert cause in capsys.readouterr().err


def test_scores_by_class_against_the_truth_of_some_labels(truth, tmp_path, capsys):
    """The truth is for one image, in another order, and lacks two rows; one is difficult."""
    (tmp_path / "drawn").mkdir()
    rows = rows_of(geometry.box_to_quad(truth), [1] + [0] * 15).splitlines(keepends=True)
    (tmp_path / "drawn/clear.txt").write_text("".join(rows[13::-1]))
    assert refine("--truth", "drawn") == 0
    table = table_of(capsys.readouterr().out)
    before, after = iou(boxes_in("data"), truth), iou(boxes_in("out"), truth)
    for name, own in (("ship", np.s_[2:14:2]), ("car", np.s_[1:14:2]), ("all", np.s_[1:14])):
        expected = [len(before[own]), before[own].mean(), after[own].mean()]
        assert table[name] == pytest.approx(expected, abs=2e-3)


def test_a_sets_own_truth_is_hidden_from_the_search_that_it_scores(truth, tmp_path, capsys):
    """Mirrored boxes have the same hulls, and so must get the same answers."""
    scores = []
    for out, sign in (("true", 1), ("mirrored", -1)):
        quads = geometry.box_to_quad(truth * [1, 1, 1, 1, sign])
        for name in ("clear", "faint"):
            (tmp_path / f"data/labelTxt/{name}.txt").write_text(rows_of(quads, [0] * 16))
        assert refine("--truth", "--horizontal", out=out) == 0
        scores.append(table_of(capsys.readouterr().out))
    assert np.array_equal(boxes_in("true"), boxes_in("mirrored"))
    assert scores[0]["all"][0] == 32 and scores[0]["all"][2] > scores[1]["all"][2] + 0.2
    files = contents(tmp_path)
    assert main(["refine", "--data", "data", "--truth"]) == 0 and contents(tmp_path) == files
    assert table_of(capsys.readouterr().out) == scores[1]


def test_a_persons_boxes_are_kept_and_teach_only_what_they_can_show(tmp_path, monkeypatch, capsys):
    """Labels hug ellipses, whose true boxes are padded. A third have that box, in whole pixels."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    boxes = boxes_on_grid(rng)
    cv2.imwrite("a.png", paint(rng, boxes, rounded=True))
    half, true = spans(boxes, 2.0) / 2, boxes + np.array([0, 0, 4, 4, 0])
    quads, drawn = geometry.box_to_quad(true).round(), np.arange(len(boxes)) % 3 == 0
    hugging = np.hstack([boxes[:, :2] - half, boxes[:, :2] + half])
    hulls = np.where(drawn[:, None], geometry.quad_to_hbox(quads), hugging)

    def score(name, hboxes, rotated):
        annotations = [
            {"id": i, "image_id": 0, "category_id": 1, "bbox": [*h[:2], *h[2:] - h[:2]]}
            | {"segmentation": [quads[i].ravel().tolist()] if rotated[i] else []}
            for i, h in enumerate(hboxes)
        ]
        images = [{"id": 0, "file_name": "a.png", "width": 384, "height": 384}]
        coco = {"images": images, "categories": [{"id": 1, "name": "ship"}]}
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").hardlink_to("a.png")
        (tmp_path / name / "a.json").write_text(json.dumps(coco | {"annotations": annotations}))
        assert refine("--format", "dota", data=name, out=f"{name}-out") == 0
        [[sample]] = read_dataset(f"{name}-out").splits.values()
        assert np.array_equal(sample.objects.quads[rotated], quads[rotated])
        return iou(geometry.quad_to_box(sample.objects.quads), true)[~drawn].mean()

    alone = score("alone", hugging, drawn & False)
    assert score("paired", hugging, drawn) > alone + 0.1
    assert score("hulls", hulls, drawn) > alone - 0.02
    assert "Kept as drawn: 12" in capsys.readouterr().out
