"""Tiling and merging, with a stand-in network that reads painted boxes off each tile."""

import cv2
import numpy as np
import pytest

from bghr_jax.config import Config, override
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.records import Detections
from bghr_jax.data.tiles import tiles_of
from bghr_jax.geometry import box_to_quad, canonical, polygon_area, rotate
from bghr_jax.geometry.overlap import polygon_intersection
from bghr_jax.inference import detector as detector_module
from bghr_jax.inference.candidates import Found
from bghr_jax.inference.detector import Detector
from bghr_jax.inference.merging import merge

SIZE = 700, 600
SETTINGS = {"tiling.size": 256, "tiling.overlap": 64, "tiling.mind_seams": True}
CONFIG = override(Config(), SETTINGS | {"detect.nms_iou": 0.3, "network.group_norm": False})
SEAM = 224  # the middle of the first overlap


def paint(boxes, size=SIZE):
    """Each object has its own shade of red, and full green to tell it from padding."""
    image = np.zeros((*size[::-1], 3), np.uint8)
    for shade, quad in enumerate(box_to_quad(np.array(boxes, float)), 1):
        corners = np.round((quad - 0.5) * 16).astype(np.int32)
        cv2.fillConvexPoly(image, corners, (shade, 255, 0), shift=4)
    return image


def see(_, variables, tiles, *options):
    """A box round what shows of each object. Small pieces score best, which misleads plain NMS."""
    boxes, scores = np.zeros((len(tiles), 255, 5)), np.zeros((len(tiles), 255))
    for index, tile in enumerate(map(np.asarray, tiles)):
        shades = tile[..., 0] * (tile[..., 1] == 255)
        for row, shade in enumerate(np.unique(shades[shades > 0])):
            centre, sides, degrees = cv2.minAreaRect(cv2.findNonZero(np.uint8(shades == shade)))
            boxes[index, row] = *np.add(centre, 0.5), *sides, np.radians(degrees)
            scores[index, row] = 0.9 - max(sides) / 1000
    return Found(canonical(boxes), scores, np.zeros(scores.shape, int))


@pytest.fixture
def detector(monkeypatch):
    monkeypatch.setattr(detector_module, "_detect", see)
    return Detector(CONFIG, ("ship",), PixelScaling(), {})


def assert_one_box_each(found, boxes, least_iou=0.8):
    assert len(found.boxes) == len(boxes)
    a, b = box_to_quad(np.array(boxes, float))[:, None], box_to_quad(found.boxes)
    shared = polygon_intersection(a, b)
    assert (shared / (polygon_area(a) + polygon_area(b) - shared)).max(1).min() > least_iou


def test_small_objects_anywhere_get_one_box_each(detector):
    rng = np.random.default_rng(0)
    centres = np.mgrid[30:680:53, 30:580:53].reshape(2, -1).T
    boxes = [(*centre, 44, 20, rng.uniform(-1.5, 1.5)) for centre in centres]
    found = detector.predict(paint(boxes))
    assert_one_box_each(found, boxes)
    assert (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("degrees", [0, 10, 45, 80, 90, 135])
@pytest.mark.parametrize("length", [60, 100, 200, 330])
def test_ships_side_by_side_on_a_seam_stay_whole_and_apart(detector, degrees, length):
    angle = np.radians(degrees)
    for shift in (-20, 0, 15, 60, 130):
        centres = rotate(np.array([(3 * k, 17.0 * k) for k in range(-2, 3)]), angle) + SEAM + shift
        boxes = [(*centre, length, 15, angle) for centre in centres]
        assert_one_box_each(detector.predict(paint(boxes)), boxes)


@pytest.mark.parametrize("box", [(350, 300, 680, 30, 0.5), (350, 300, 420, 380, 0)])
def test_an_object_larger_than_a_tile_is_joined(detector, box):
    assert_one_box_each(detector.predict(paint([box])), [box], 0.9)


def test_ships_end_to_end_are_not_joined(detector):
    boxes = [(SEAM - 76, 100, 150, 20, 0), (SEAM + 76, 100, 150, 20, 0)]
    assert_one_box_each(detector.predict(paint(boxes)), boxes)


def test_several_scales_give_one_box(detector):
    boxes = [(SEAM, SEAM, 400, 60, 0.3), (600, 500, 60, 40, 1)]
    found = detector.with_settings({"tiling.scales": (0.5, 1)}).predict(paint(boxes))
    assert_one_box_each(found, boxes)


def test_the_papers_merging_is_plain_nms(detector):
    image = paint([(SEAM, 100, 300, 20, 0)])
    assert len(detector.with_settings({"tiling.mind_seams": False}).predict(image).boxes) == 2


@pytest.mark.parametrize(("score", "label", "lengths"), [(0.1, 0, [140]), (0.8, 1, [140, 200])])
def test_a_faint_piece_or_one_of_another_class_stretches_nothing(score, label, lengths):
    left, right = tiles_of((448, 256), CONFIG.tiling)
    ship = Detections(np.array([[180.0, 50, 140, 20, 0]]), np.array([0.9]), np.array([0]))
    piece = Detections(np.array([[100.0, 50, 200, 20, 0]]), np.array([score]), np.array([label]))
    found = merge([(left, ship), (right, piece)], (448, 256), CONFIG)
    assert found.boxes[:, 2] == pytest.approx(lengths)


def test_fit_resizes_pictures_but_not_a_scene(detector):
    fitting = detector.with_settings({"tiling.fit": 128, "tiling.image_sides": (128, 200)})
    assert [tile.size for tile in tiles_of((280, 140), fitting.config.tiling)] == [(128, 64)]
    boxes = [(x, 300, 30, 10, 1) for x in range(50, 650, 16)]
    assert_one_box_each(fitting.predict(paint(boxes)), boxes, 0.7)


@pytest.fixture(params=["cpu", "accelerator"])
def shapes(request, detector, monkeypatch):
    """Of each batch that the detector runs."""
    shapes = []
    monkeypatch.setattr(detector_module, "_on_cpu", lambda: request.param == "cpu")
    monkeypatch.setattr(
        detector_module, "_detect", lambda *a: shapes.append(np.shape(a[2])) or see(*a)
    )
    return shapes


@pytest.mark.parametrize(
    ("size", "canvas"),
    [((1024, 1024), (1024, 1024)), ((349, 300), (384, 384)), ((960, 540), (640, 1024))],
)
def test_a_lone_frame_is_padded_to_neither_a_tile_nor_a_batch(detector, shapes, size, canvas):
    detector.with_settings({"tiling.size": 1024}).predict(paint([(50, 50, 30, 20, 0)], size))
    assert shapes == [(1, *canvas, 3)]


@pytest.mark.parametrize(
    ("size", "canvases"),
    [((500, 500), [(512, 512)]), ((900, 300), [(320, 512)] * 2), ((200, 200), [(256, 256)])],
)
def test_tiles_grow_where_that_saves_pixels(detector, shapes, size, canvases):
    boxes = [(x, 100, 40, 20, 1) for x in range(40, size[0] - 40, 50)]
    growing = detector.with_settings({"detect.largest_tile": 512})
    assert_one_box_each(growing.predict(paint(boxes, size)), boxes)
    assert [shape[1:3] for shape in shapes] == canvases


def test_a_frame_of_the_largest_side_is_hardly_padded(detector, shapes):
    scaled = detector.with_settings({"detect.largest_tile": 512, "tiling.scales": (0.8,)})
    scaled.predict(paint([(99, 99, 40, 20, 1)], (512, 512)))
    assert shapes == [(1, 416, 416, 3)]


def test_a_larger_tile_has_room_for_more_boxes(detector):
    usual, larger = (detector.tile_detector((n, n)).config.detect for n in (256, 512))
    assert usual == CONFIG.detect
    assert (larger.candidates, larger.most_boxes) == (4 * usual.candidates, 4 * usual.most_boxes)


def test_mixed_sizes_share_a_few_shapes_and_keep_their_own_boxes(detector, shapes):
    sizes = np.random.default_rng(0).integers(40, 400, (60, 2))
    boxes = [(w - 20, h / 2, 30, 20, 0) for w, h in sizes]
    done = []
    found = detector.predict_many(
        [paint([box], size) for box, size in zip(boxes, sizes, strict=True)], 0, done.append
    )
    for one, box in zip(found, boxes, strict=True):
        assert_one_box_each(one, [box])
    assert len(set(shapes)) == len({shape[1:] for shape in shapes}) <= 8  # one batch size for each
    assert sum(done) == pytest.approx(len(sizes))


def test_a_coarse_scale_answers_only_for_large_objects():
    config = override(CONFIG, {"tiling.scales": (1, 0.5), "tiling.least_side": 36})
    boxes = np.array([[20.0, 20, 30, 10, 0], [60, 90, 40, 10, 0]])
    found = Detections(boxes, np.array([0.9, 0.8]), np.array([0, 0]))
    parts = [(tile, found) for tile in tiles_of((256, 256), config.tiling)]
    assert sorted(merge(parts, (256, 256), config).boxes[:, 2]) == [30, 40, 80]
