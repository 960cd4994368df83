import itertools
import subprocess
import sys

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bghr_jax import geometry
from bghr_jax.geometry.boxes import uncross

BOXES = np.random.default_rng(0).uniform([0, 0, 2, 2, -7], [500, 500, 90, 90, 7], (4, 25, 5))
QUADS, HBOXES = geometry.box_to_quad(BOXES), geometry.box_to_hbox(BOXES)


def test_a_positive_angle_turns_clockwise_on_screen():
    quad = geometry.box_to_quad(np.array([10, 20, 4, 2, np.pi / 2]))
    np.testing.assert_allclose(quad, [[11, 18], [11, 22], [9, 22], [9, 18]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wrap_angle_is_half_open_even_at_its_ends(dtype):
    ends = (np.arange(-40, 40) * np.pi / 2).astype(dtype)
    angles = np.concatenate([ends, np.nextafter(ends, 99), np.nextafter(ends, -99)])
    wrapped = geometry.wrap_angle(angles)
    assert wrapped.dtype == dtype
    assert ((wrapped >= -np.pi / 2) & (wrapped < np.pi / 2)).all()
    np.testing.assert_allclose(np.sin(wrapped - angles), 0, atol=1e-5)


def test_canonical_keeps_the_shape():
    boxes = geometry.canonical(BOXES)
    assert (boxes[..., 2] >= boxes[..., 3]).all() and (abs(boxes[..., 4]) <= np.pi / 2).all()
    np.testing.assert_allclose(np.sort(geometry.box_to_quad(boxes), -2), np.sort(QUADS, -2))


def test_corners_in_any_order_give_the_box_back():
    for order in [0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 1, 3]:
        boxes = geometry.quad_to_box(QUADS[..., order, :])
        np.testing.assert_allclose(boxes, geometry.canonical(BOXES), atol=1e-9)


@pytest.mark.parametrize("points", [3, 4, 7, 40])
def test_smallest_rectangle_matches_opencv(points):
    clouds = np.random.default_rng(points).integers(0, 30, (200, points, 2)).astype(float)
    boxes = geometry.quad_to_box(clouds)
    areas = [np.prod(cv2.minAreaRect(cloud.astype(np.float32))[1]) for cloud in clouds]
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], areas, atol=1e-3)
    local = geometry.rotate(clouds - boxes[:, None, :2], -boxes[:, None, 4])
    assert (abs(local) <= boxes[:, None, 2:4] / 2 + 1e-9).all()


def test_degenerate_polygons():
    line, point = [[0, 0], [3, 4], [6, 8], [3, 4]], [[2, 3]] * 4
    boxes = geometry.quad_to_box(np.array([line, point]))
    np.testing.assert_allclose(boxes, [[3, 4, 10, 0, np.arctan2(4, 3)], [2, 3, 0, 0, 0]], atol=1e-9)
    slopes = jax.jit(jax.grad(lambda quads: geometry.quad_to_box(quads).sum()))
    assert np.isfinite(slopes(jnp.array([line, point], float))).all()
    assert geometry.quad_to_box(np.zeros((0, 4, 2))).shape == (0, 5)
    assert np.isnan(geometry.quad_to_box(np.full((4, 2), np.nan))[:4]).all()


def test_hulls_and_areas():
    np.testing.assert_allclose(HBOXES, geometry.quad_to_hbox(QUADS))
    np.testing.assert_allclose(geometry.polygon_area(QUADS), BOXES[..., 2] * BOXES[..., 3])
    assert geometry.hbox_to_box(np.array([1, 2, 3, 8])).tolist() == [2, 5, 2, 6, 0]
    far_dart = np.array([[0, 0], [2, 1], [4, 0], [2, 4]], np.float32) + 20_000
    assert geometry.polygon_area(far_dart) == 6


def test_hbox_iou():
    hboxes = np.array([[0, 0, 4, 2], [1, 0, 5, 2], [9, 9, 12, 12], [1, 1, 1, 1]])
    expected = [[1, 0.6, 0, 0], [0.6, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(geometry.hbox_iou(hboxes[:, None], hboxes), expected)


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        *[(name, BOXES) for name in ("canonical", "box_to_quad", "box_to_hbox", "wrap_angle")],
        *[(name, QUADS) for name in ("quad_to_box", "quad_to_hbox", "polygon_area")],
        ("hbox_to_box", HBOXES),
    ],
)
def test_answers_in_kind(name, argument):
    function, argument = getattr(geometry, name), argument.astype(np.float32)
    on_host = function(argument)
    assert isinstance(on_host, np.ndarray) and on_host.dtype == np.float32
    np.testing.assert_allclose(jax.jit(jax.vmap(function))(argument), on_host, 1e-4, 1e-3)


def test_host_geometry_and_scoring_do_not_import_jax():
    code = "import sys, bghr_jax.metrics; from bghr_jax.geometry import rotated_nms; "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integers_give_what_floats_give(dtype):
    unit = min(np.iinfo(dtype).max, 2**40) // 10
    hboxes = np.array([[0, 0, 6, 6], [3, 0, 9, 6]], dtype) * unit
    boxes = np.array([[8, 7, 5, 9, 0], [9, 7, 5, 9, 0]], dtype) * unit
    boxes[1, 4] = 1
    quad = np.array([[4, 0], [9, 3], [6, 8], [1, 5]], dtype) * unit
    calls = {
        "hbox_iou": hboxes,
        "rotated_iou": boxes,
        "hbox_to_box": [hboxes],
        "rotate": [quad, boxes[1, 4]],
        "wrap_angle": [boxes[:, 4]],
        **dict.fromkeys(["canonical", "box_to_quad", "box_to_hbox"], (boxes,)),
        **dict.fromkeys(["quad_to_box", "quad_to_hbox", "polygon_area"], (quad,)),
    }
    for name, arguments in calls.items():
        function = getattr(geometry, name)
        expected = function(*(argument.astype(float) for argument in arguments))
        np.testing.assert_allclose(function(*arguments), expected, rtol=1e-6, err_msg=name)
    assert geometry.hbox_iou(*hboxes) == pytest.approx(1 / 3)
    if dtype in ("i2", "u4"):
        assert geometry.hbox_iou(*jnp.asarray(hboxes)) == pytest.approx(1 / 3)


def test_crossed_corners_are_put_in_order_and_others_are_left():
    orders = np.array(list(itertools.permutations(range(4))))
    areas = geometry.polygon_area(uncross(QUADS[0][:, orders]))
    np.testing.assert_allclose(areas / geometry.polygon_area(QUADS[0])[:, None], 1)
    dart, line = np.array([[0, 0], [9, 0], [2, 2], [0, 9.0]]), np.outer([0, 2, 1, 3], [0.1, 0.3])
    for quads in (QUADS, QUADS[..., ::-1, :], dart[orders], line[orders]):
        np.testing.assert_array_equal(uncross(quads), quads)
