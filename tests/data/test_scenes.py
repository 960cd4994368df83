import itertools

import numpy as np
import pytest

from bghr_jax import metrics
from bghr_jax.data import scenes
from bghr_jax.data.images import PixelScaling, read_image
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.records import Detections
from bghr_jax.geometry.boxes import hbox_to_box, quad_to_box, rotate


@pytest.fixture(scope="module")
def labelled():
    return [scenes.generate(seed, 128)[1] for seed in range(200)]


def test_the_seed_decides_the_scene():
    (image, objects), (again, same), (other, _) = (scenes.generate(s, 128) for s in (1, 1, 2))
    assert image.shape == (128, 128, 3)
    assert image.dtype == np.uint8
    np.testing.assert_array_equal(image, again)
    np.testing.assert_array_equal(objects.quads, same.quads)
    assert (image != other).mean() > 0.5


@pytest.mark.parametrize("size", [32, 64, 128, 512])
def test_objects_lie_inside_and_apart(size):
    for seed in range(5):
        quads = scenes.generate(seed, size)[1].quads
        assert 0 <= quads.min() < quads.max() <= size
        # Two rectangles are apart if the direction of one of their sides separates them.
        for a, b in itertools.combinations(quads, 2):
            axes = np.concatenate([np.diff(a[:3], axis=0), np.diff(b[:3], axis=0)]).T
            on_a, on_b = a @ axes, b @ axes
            assert ((on_a.min(0) > on_b.max(0)) | (on_b.min(0) > on_a.max(0))).any()


def test_objects_are_long_and_point_every_way(labelled):
    boxes = quad_to_box(np.concatenate([objects.quads for objects in labelled]))
    aspects = boxes[:, 2] / boxes[:, 3]
    assert 27.9 < boxes[:, 2].min() < boxes[:, 2].max() < 80.1
    assert 2.99 < aspects.min() < aspects.max() < 7.01
    shares = np.histogram(boxes[:, 4], 6, (-np.pi / 2, np.pi / 2))[0] / len(boxes)
    np.testing.assert_allclose(shares, 1 / 6, atol=0.04)


def test_count_grows_with_area(labelled):
    assert 3.5 < np.mean([len(objects) for objects in labelled]) < 5
    assert 14 < np.mean([len(scenes.generate(seed, 256)[1]) for seed in range(20)]) < 22


def test_paint_fills_exactly_the_labelled_rectangle(monkeypatch):
    monkeypatch.setattr(scenes, "_ground", lambda _, size: np.zeros((size, size, 3), np.uint8))
    monkeypatch.setattr(scenes, "_add_clutter", lambda *_: None)
    monkeypatch.setattr(scenes, "_texture", lambda _: np.full((4, 4, 3), 999, np.float32))
    for seed in range(10):
        image, objects = scenes.generate(seed, 64)
        cover = np.where(image[..., 0] < 10, 0, image[..., 0] / 255)  # without the grain
        centres = np.argwhere(cover >= 0)[:, ::-1] + 0.5
        boxes = quad_to_box(objects.quads)
        areas = boxes[:, 2] * boxes[:, 3]
        assert cover.sum() == pytest.approx(areas.sum(), rel=0.02)
        np.testing.assert_allclose(
            np.average(centres, 0, cover.ravel()), np.average(boxes[:, :2], 0, areas), atol=0.15
        )
        local = rotate(centres[:, None] - boxes[:, :2], -boxes[:, 4])
        outside = (abs(local) - boxes[:, 2:4] / 2).max(-1).min(-1)
        assert (cover.ravel()[outside < -0.51] > 0.98).all()
        assert (cover.ravel()[outside > 0.51] == 0).all()


def test_hulls_are_no_answer(labelled):
    def ap50(to_boxes):
        answers = [Detections(to_boxes(o), np.ones(len(o)), o.labels) for o in labelled]
        return metrics.score(labelled, answers, scenes.CLASSES).ap50

    assert ap50(lambda objects: quad_to_box(objects.quads)) == pytest.approx(1)
    assert ap50(lambda objects: hbox_to_box(objects.hboxes)) < 0.4


def test_written_splits_read_back_and_share_no_scene(tmp_path):
    scenes.write_dataset(tmp_path, {"train": 6, "val": 3}, 128)
    dataset = read_dataset(tmp_path)
    assert dataset.format == "dota"
    assert not dataset.warnings
    assert set(dataset.classes) == set(scenes.CLASSES)
    assert {name: len(split) for name, split in dataset.splits.items()} == {"train": 6, "val": 3}
    samples = dataset.splits["train"] + dataset.splits["val"]
    assert len({read_image(s.image, PixelScaling()).tobytes() for s in samples}) == 9
    for sample in samples:
        pixels = read_image(sample.image, PixelScaling())
        for (x, y), label in zip(
            sample.objects.quads.mean(axis=1).astype(int), sample.objects.labels, strict=True
        ):
            red, _, blue = pixels[y, x].astype(int)
            assert (blue > red + 50) == (dataset.classes[label] == "solar-panel")
