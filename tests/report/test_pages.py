import base64
import dataclasses
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import PIL.Image
import pytest

from bghr_jax import metrics
from bghr_jax.data import scenes
from bghr_jax.data.atomic import write_whole
from bghr_jax.data.images import PixelScaling, Raster
from bghr_jax.data.records import Dataset, Detections, Objects, Sample
from bghr_jax.geometry.boxes import box_to_hbox, box_to_quad, quad_to_box
from bghr_jax.report import draw, pages

MARKUP = (
    "<script>document.title='x'</script>",
    '"><img src=x>',
    "</title></svg><iframe>{{ 7 * 7 }}",
    "Brücke & 船 " + "w" * 120,
)
HISTORY = [
    {"step": step, "loss": 9 / step, "loss/box": 4 / step, "val/ap50": 1 - 1 / step}
    for step in range(1, 30)
]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("scenes"), []
    for seed in range(4):
        image, objects = scenes.generate(seed, 160)
        draw.save_picture(folder / f"{seed}.png", image)
        made.append(Sample(f"scene{seed}", folder / f"{seed}.png", (160, 160), objects))
    return made


def labelled(sample, boxes, **changes):
    boxes = np.array(boxes, float).reshape(-1, 5)
    unflagged = np.zeros(len(boxes), bool)
    labels = np.zeros(len(boxes), int)
    objects = Objects(labels, box_to_hbox(boxes), box_to_quad(boxes), unflagged, unflagged)
    return dataclasses.replace(sample, objects=dataclasses.replace(objects, **changes))


def horizontal(sample):
    objects = dataclasses.replace(sample.objects, quads=sample.objects.quads * np.nan)
    return dataclasses.replace(sample, objects=objects)


def detect(sample):
    """Misses the first object, is 3.5 degrees off on the others, and adds one false box."""
    boxes = quad_to_box(sample.objects.quads) + np.array([0, 0, 0, 0, np.radians(3.5)])
    boxes[:1] = 8, 8, 12, 4, 0
    return Detections(boxes, np.linspace(0.9, 0.6, len(boxes)), sample.objects.labels)


def report(path, samples, detections=None, classes=scenes.CLASSES, **changes):
    detections = detections or [detect(sample) for sample in samples]
    truth = [sample.objects for sample in samples]
    given = {
        "title": "A run",
        "history": HISTORY,
        "scores": metrics.score(truth, detections, classes) if samples else None,
        "facts": {"Method": "bghr"},
    }
    pages.write_report(
        path,
        classes=classes,
        scaling=PixelScaling(),
        samples=samples,
        detections=detections,
        **given | changes,
    )
    return path.read_text(encoding="utf-8")


def preview(path, splits, classes=scenes.CLASSES, warnings=()):
    pages.write_preview(path, Dataset("dota", classes, splits, warnings), PixelScaling())
    return path.read_text(encoding="utf-8")


def review(path, samples, classes=scenes.CLASSES, confidences=None):
    boxes = [quad_to_box(sample.objects.quads) for sample in samples]
    confidences = confidences or [np.linspace(0, 1, len(each)) for each in boxes]
    write_whole(path, pages.review_page(samples, boxes, confidences, classes, PixelScaling()))
    return path.read_text(encoding="utf-8")


def text(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page)).split())


def captions(page, gallery):
    section = re.split("<h[23]>", page.split(f'id="{gallery}"')[1])[0]
    return [text(part) for part in re.findall(r"(?s)<figcaption>(.*?)</figcaption>", section)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "page.html"


def test_report_gives_scores_curves_and_facts(path, samples):
    detections = [detect(sample) for sample in samples]
    scores = metrics.score([s.objects for s in samples], detections, scenes.CLASSES)
    page = text(report(path, samples))
    assert f"AP50 {scores.ap50:.3f} AP75 {scores.ap75:.3f}" in page
    for name, row in scores.per_class.items():
        assert f"{name} {row['ap50']:.3f} {row['ap75']:.3f} {row['ap']:.3f}" in page
    found = sum(len(sample.objects) - 1 for sample in samples)
    assert "Mean angle error 3.5°" in page
    assert f"3.4 to 3.6: {found} " in page
    for part in ("Method bghr", "Total loss", "Loss: box", "Average precision", scores.protocol):
        assert part in page


def test_galleries_say_what_went_wrong(path, samples):
    row = [[30, y, 40, 10, 0] for y in range(10, 150, 20)]
    sample = labelled(samples[0], row, difficult=np.arange(7) == 6)
    answers = [  # box, score, label
        (row[0], 0.99, 0),
        (row[0], 0.98, 0),
        (row[1], 0.97, 1),
        ([50, 50, 40, 10, 0], 0.96, 0),
        ([120, 80, 40, 10, 0], 0.95, 0),
        (row[6], 0.94, 0),
        (row[3], 0.93, 0),
        *[([120, 20, 40, 10, 0], 0.2, 0)] * 20,
        (row[4], 0.1, 0),
    ]
    page = report(path, [sample], [Detections(*map(np.array, zip(*answers, strict=True)))])
    assert "score 0.93 or more" in text(page)
    assert captions(page, "good") == ["0.99 bus IoU 1.00 scene0", "0.93 bus IoU 1.00 scene0"]
    assert captions(page, "false") == [
        "0.98 bus found twice scene0",
        "0.97 truck labelled bus scene0",
        "0.96 bus IoU only 0.33 scene0",
        "0.95 bus no label here scene0",
    ]
    assert captions(page, "missed") == [
        "bus taken for truck scene0",
        "bus no box fits scene0",
        "bus scored only 0.10 scene0",
        "bus not found scene0",
    ]


def test_report_on_hulls_claims_no_angles(path, samples):
    facts = {"Follows a rotated image": "within 2.1°"}
    detections = [detect(sample) for sample in samples]
    page = text(report(path, [horizontal(s) for s in samples], detections, facts=facts))
    assert "Hull AP50" in page
    assert "Follows a rotated image within 2.1°" in page
    assert "angle error" not in page.lower()
    assert f"Good: {sum(len(sample.objects) - 1 for sample in samples)} " in page


def test_report_without_validation_says_so(path, samples):
    page = report(path, samples, scores=None, history=[{"step": 1, "loss": 2.0}])
    assert "Nothing was scored" in page
    assert "Total loss" in page
    assert "AP50" not in text(page)
    assert "<image " not in page


def test_report_of_a_detector_that_finds_nothing(path, samples):
    nothing = Detections(np.zeros((0, 5)), np.zeros(0), np.zeros(0, int))
    page = text(report(path, samples, [nothing] * len(samples), history=[]))
    assert f"Good: 0 None. Missed: {sum(len(sample.objects) for sample in samples)} " in page
    assert "Training" not in page


def test_a_loss_that_is_no_number_is_pointed_out(path):
    history = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": np.nan, "val/angle_error": None}]
    page = report(path, [], history=history)
    assert "Not a finite number at step 2." in page
    assert "nan" not in page


def test_boxes_that_are_no_numbers_are_not_drawn(path, samples):
    detections = detect(samples[0])
    detections.boxes[0] = np.nan
    page = report(path, samples[:1], [detections])
    assert "nan," not in page
    assert len(captions(page, "good")) == len(detections.boxes) - 1


def test_outlines_stand_alone_where_the_image_is_missing(path, samples):
    absent = dataclasses.replace(samples[0], image=path.with_name("absent.png"), name="a\udcff")
    page = report(path, [absent])
    assert "image could not be read" in page
    assert "<polygon" in page
    assert "<image " not in page


def test_preview_counts_each_class_in_each_split(path, samples):
    train = [labelled(samples[0], [[50, 50, 30, 9, 0]] * 3, labels=np.array([0, 2, 2]))]
    val = [horizontal(labelled(samples[1], [50, 50, 30, 9, 1])), labelled(samples[2], [])]
    page = text(preview(path, {"train": train, "val": val, "test": []}, warnings=("1 stray file",)))
    assert "Images 3 Classes 4 Objects 4 With a rotated shape 3 Format: dota 1 stray file" in page
    assert "train val bus 1 1 truck 0 0 solar-panel 2 0 pipes 0 0" in page


def test_pages_of_unlabelled_images(path, samples):
    empty = [labelled(sample, []) for sample in samples]
    assert preview(path, {"all": empty}, classes=()).count("<image ") == len(samples)
    assert "Boxes 0 " in text(review(path, empty))
    assert "AP50 0.000" in text(report(path, empty))


def test_review_puts_the_least_confident_first(path, samples):
    box = [50, 50, 30, 9, 0.5]
    three = [labelled(s, [box] * count) for s, count in zip(samples, (2, 0, 1), strict=False)]
    page = review(path, three, confidences=[np.array([0.9, 0.1]), np.zeros(0), np.array([0.4])])
    assert captions(page, "least") == [
        "0.10 bus box 2 of 2 scene0",
        "0.40 bus box 1 of 1 scene2",
        "0.90 bus box 1 of 2 scene0",
    ]


@pytest.mark.parametrize("left, top", [(2500, 30), (0, 0), (2960, 90)])
def test_outlines_lie_on_their_pixels_and_only_windows_are_read(path, monkeypatch, left, top):
    image = np.zeros((100, 3000, 3), np.uint8)
    image[top : top + 10, left : left + 40] = 255
    draw.save_picture(file := path.with_name("strip.png"), image)
    sample = labelled(Sample("strip", file, (3000, 100), None), [left + 20, top + 5, 40, 10, 0])
    windows, read = [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda *args: windows.append(args[1]) or read(*args))

    pattern = r'(?s)<image [^>]*width="(\d+)"[^>]*base64,([^"]*)".*?<polygon points="([^"]*)"'
    pictures = re.findall(pattern, preview(path, {"all": [sample]}))
    assert len(pictures) == 2
    for width, jpeg, points in pictures:
        pixels = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(jpeg))))[..., 0]
        scale = int(width) / pixels.shape[1]
        bright = np.argwhere(pixels > 128)[:, ::-1]
        corners = np.array(re.split("[ ,]", points), float).reshape(4, 2)
        np.testing.assert_allclose(bright.min(0) * scale, corners.min(0), atol=0.7 * scale)
        np.testing.assert_allclose((bright.max(0) + 1) * scale, corners.max(0), atol=0.7 * scale)
    assert max(x1 - x0 for x0, _, x1, _ in windows) <= 2048


@pytest.mark.parametrize("kind", ["report", "preview", "review"])
def test_size_does_not_grow_with_the_set(path, samples, kind):
    def size(copies):
        many, history = samples * copies, [{"step": s, "loss": 1.0} for s in range(10 * copies)]
        if kind == "report":
            return len(report(path, many, history=history))
        return len(preview(path, {"all": many}) if kind == "preview" else review(path, many))

    assert size(1000) < 1.25 * size(30) < 2e6


# Loads a page in a frame as narrow as a phone, and writes down what the browser made of it.
HARNESS = """<meta charset="utf-8"><iframe width="340" srcdoc="%s"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = [...page.querySelectorAll("*")];
  const seen = {
    tags: all.map(node => node.localName),
    links: all.flatMap(node => ["href", "src"].map(key => node.getAttribute(key))).filter(Boolean),
    text: page.body.innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    sides: [...page.querySelectorAll("svg")].map(node => node.getBoundingClientRect().height),
  };
  document.querySelector("iframe").remove();
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def browse(page, folder):
    harness = folder / "harness.html"
    harness.write_text(HARNESS % html.escape(page), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={folder / 'profile'}", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=90).stdout.decode()
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
@pytest.mark.parametrize("kind", ["report", "preview", "review"])
def test_names_stay_text_in_a_narrow_browser(path, samples, kind):
    names = [f"file {name}" for name in MARKUP]
    named = [dataclasses.replace(s, name=name) for s, name in zip(samples, names, strict=True)]
    if kind == "report":
        history = [{"step": 1, f"loss/{MARKUP[0]}": 1.0, f"val/{MARKUP[1]}": 1.0}]
        facts = dict(zip(MARKUP, MARKUP, strict=True))
        page = report(path, named, None, MARKUP, title=MARKUP[2], facts=facts, history=history)
    elif kind == "preview":
        page = preview(path, {MARKUP[0]: named, MARKUP[1]: named}, MARKUP, MARKUP)
    else:
        page = review(path, named, MARKUP)

    seen = browse(page, path.parent)
    assert not {"script", "img", "iframe", "link"} & set(seen["tags"])
    assert seen["links"]
    assert all(link.startswith(("data:image/jpeg;", "#")) for link in seen["links"])
    for name in MARKUP:
        assert seen["text"].count(name) > seen["text"].count(f"file {name}") > 0
    assert seen["overflow"] == 0
    assert min(seen["sides"]) > 100
