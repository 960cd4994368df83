import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bghr_jax import geometry
from bghr_jax.geometry import iou
from bghr_jax.geometry.overlap import polygon_intersection
from tests.geometry import oracle

COUNT = 60


def random_boxes(seed, count=COUNT):
    return np.random.default_rng(seed).uniform(
        [0, 0, 10, 5, -4], [1000, 1000, 200, 60, 4], (count, 5)
    )


def jitter(boxes):
    spread = np.column_stack([boxes[:, [3, 3, 2, 3]] / 8, np.full(len(boxes), 0.3)])
    return boxes + np.random.default_rng(1).normal(size=boxes.shape) * spread


def slide(boxes, along, across=0):
    moved = boxes.copy()
    moved[:, :2] += geometry.rotate(boxes[:, 2:4] * [along, across], boxes[:, 4])
    return moved


def plus(boxes, *change):
    return boxes + np.array(change)


def times(boxes, w, h):
    return boxes * np.array([1, 1, w, h, 1])


BOXES = random_boxes(0)
SLIVERS = plus(times(BOXES, 1, 0), 0, 0, 0, 1e-3, 0)
FAR = plus(BOXES, 20_000, 20_000, 0, 0, 0)
SMALL_FAR = times(FAR, 0.05, 0.1)
SQUARES = BOXES[:, [0, 1, 2, 2, 4]]
UPRIGHT = np.round(BOXES) * [1, 1, 1, 1, 0]
CASES = {
    "jittered": (BOXES, jitter(BOXES)),
    "same centre, any shape": (BOXES, np.column_stack([BOXES[:, :2], random_boxes(2)[:, 2:]])),
    "identical": (BOXES, BOXES),
    "1e-4 px apart": (BOXES, plus(BOXES, 1e-4, 1e-4, 1e-4, 1e-4, 0)),
    "angle + 1e-6": (BOXES, plus(BOXES, 0, 0, 0, 0, 1e-6)),
    "angle + pi": (BOXES, plus(BOXES, 0, 0, 0, 0, np.pi)),
    "angle + 1000": (BOXES, plus(BOXES, 0, 0, 0, 0, 1000)),
    "sides swapped": (BOXES, plus(BOXES[:, [0, 1, 3, 2, 4]], 0, 0, 0, 0, np.pi / 2)),
    "half length": (BOXES, times(BOXES, 0.5, 1)),
    "slid half a length": (BOXES, slide(BOXES, 0.5)),
    "sharing an edge": (BOXES, slide(BOXES, 0, 1)),
    "sharing a corner": (BOXES, slide(BOXES, 1, 1)),
    "upright, slid": (UPRIGHT, slide(UPRIGHT, 0.5)),
    "slivers, identical": (SLIVERS, SLIVERS),
    "slivers, slid": (SLIVERS, slide(SLIVERS, 0.25)),
    "slivers, crossing": (SLIVERS, plus(SLIVERS, 0, 0, 0, 0, 1)),
    "far, jittered": (FAR, jitter(FAR)),
    "far, small, jittered": (SMALL_FAR, jitter(SMALL_FAR)),
    "far, small, identical": (SMALL_FAR, SMALL_FAR),
    "in image fractions": (BOXES * [1e-4, 1e-4, 1e-4, 1e-4, 1], jitter(BOXES) * [*[1e-4] * 4, 1]),
    "no height": (times(BOXES, 1, 0), times(BOXES, 1, 0)),
    "a point inside": (BOXES, times(BOXES, 0, 0)),
    "two points": (times(BOXES, 0, 0), times(BOXES, 0, 0)),
    "tiny inside huge": (times(BOXES, 100, 100), times(BOXES, 0.01, 0.01)),
    "squares at 45 degrees": (SQUARES, plus(SQUARES, 0, 0, 0, 0, np.pi / 4)),
}
FORMS = geometry.rotated_iou, jax.jit(geometry.rotated_iou)  # the first works in NumPy
gradient = jax.jit(jax.grad(lambda a, b: geometry.rotated_iou(a, b).sum(), (0, 1)))


@pytest.mark.parametrize("case", CASES)
def test_float32_iou_is_exact_and_has_finite_gradients(case):
    a, b = (boxes.astype(np.float32) for boxes in CASES[case])
    expected = [oracle.box_iou(*pair) for pair in zip(a, b, strict=True)]
    tolerance = 0.01 if "slivers" in case else 1e-5  # float32 resolves 1% of such a sliver's width
    for form, pair in itertools.product(FORMS, [(a, b), (b, a)]):
        iou = form(*pair)
        np.testing.assert_allclose(iou, expected, atol=tolerance)
        assert ((iou >= 0) & (iou <= 1)).all()
        chex.assert_tree_all_finite(gradient(*pair))


def test_boxes_apart_have_an_iou_of_exactly_zero():
    apart = slide(BOXES, 0.2, 10)
    assert not any(form(BOXES, plus(apart, 0, 0, 0, 0, 0.1)).any() for form in FORMS)


@pytest.mark.parametrize("boxes", [BOXES, UPRIGHT], ids=["turned", "parallel"])
def test_gradient_matches_differences_of_the_oracle(boxes):
    other = times(slide(boxes, 0.2, 0.3), 0.9, 1.1) if boxes is UPRIGHT else jitter(boxes)
    pairs = np.concatenate([boxes, other], axis=1).astype(np.float32)
    got = np.concatenate(gradient(pairs[:, :5], pairs[:, 5:]), axis=1)
    for pair, slopes in zip(pairs[:6].astype(float), got, strict=False):
        up, down = (
            np.array([oracle.box_iou(p[:5], p[5:]) for p in pair + step * np.eye(10)])
            for step in (1e-6, -1e-6)
        )
        np.testing.assert_allclose(slopes, (up - down) / 2e-6, atol=2e-5, rtol=1e-3)


def test_broadcasting_vmap_lists_and_narrow_floats():
    a, b = BOXES[:4], jitter(BOXES)[:3]
    expected = [[oracle.box_iou(p, q) for q in b] for p in a]
    np.testing.assert_allclose(geometry.rotated_iou(a[:, None], b), expected, atol=1e-4)
    mapped = jax.vmap(geometry.rotated_iou, (0, None))(a, b)
    np.testing.assert_allclose(mapped, expected, atol=1e-4)
    assert geometry.rotated_iou([0, 0, 4, 2, 0], [1, 0, 4, 2, 0]) == pytest.approx(0.6)
    narrow = jnp.array([[0, 0, 4, 2, 0], [1, 0, 4, 2, 0]], jnp.bfloat16)
    assert float(geometry.rotated_iou(*narrow)) == pytest.approx(0.6)


def test_all_pairs_store_no_array_the_size_of_the_result():
    boxes = jnp.zeros((512, 5))
    compiled = (
        jax.jit(lambda a, b: geometry.rotated_iou(a[:, None], b)).lower(boxes, boxes).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < 512 * 512


def irregular_quads():
    quads = geometry.box_to_quad(jitter(BOXES)) + np.random.default_rng(3).uniform(
        -1, 1, (COUNT, 4, 2)
    )
    quads[::2, 0] += 0.75 * (quads[::2, 2] - quads[::2, 0])  # darts
    quads[::3] = quads[::3, ::-1]
    quads[1, 0] = quads[1, 1]  # a triangle
    return quads.astype(np.float32).astype(float)


@pytest.mark.parametrize("case", [*CASES, "irregular"])
def test_polygon_intersection(case):
    if case == "irregular":
        a, b = geometry.box_to_quad(BOXES), irregular_quads()
    else:
        a, b = (geometry.box_to_quad(boxes[:15]) for boxes in CASES[case])
    iou = np.array([oracle.iou(*pair) for pair in zip(a, b, strict=True)])
    areas = geometry.polygon_area(a) + geometry.polygon_area(b)
    for shared in polygon_intersection(a, b), polygon_intersection(b, a):
        np.testing.assert_allclose(shared, iou * areas / (1 + iou), atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_a_large_matrix_of_scattered_boxes_is_what_jit_gives(dtype, monkeypatch):
    a = times(random_boxes(2, 300), 0.3, 0.3)
    a[:4, 2:4] = (0, 5), (-40, 9), (3000, 2), (1, 1)
    a, b = a.astype(dtype), np.vstack([jitter(a), a[:21]]).astype(dtype)
    expected = jax.jit(geometry.rotated_iou)(a[:, None], b)
    monkeypatch.setattr(iou, "_every_iou", None)  # most pairs are not measured
    for others in (b, b[None], jnp.asarray(b)):
        found = geometry.rotated_iou(a[:, None], others)
        assert isinstance(found, jax.Array) and found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("count", [0, 3, 60])
def test_an_images_boxes_are_measured_without_compiling(count, monkeypatch):
    a, b = BOXES[:count], jitter(BOXES)
    calls = [(a[:, None], b), (b[None], a[:, None]), (a, b[:count]), (a[:, None], b[0])]
    expected = [FORMS[1](*call) for call in calls]
    monkeypatch.setattr(iou, "_every_iou", None)
    for call, wanted in zip(calls, expected, strict=True):
        np.testing.assert_allclose(geometry.rotated_iou(*call), wanted, atol=2e-5, strict=True)


@pytest.mark.parametrize("odd", [np.nan, 1e30])
def test_one_odd_box_leaves_the_rest_of_a_large_matrix_alone(odd):
    a = times(random_boxes(2, 300), 0.3, 0.3)
    expected = geometry.rotated_iou(a[:, None], a)[1:, 1:]
    a[0, 0] = odd
    np.testing.assert_allclose(geometry.rotated_iou(a[:, None], a)[1:, 1:], expected, atol=2e-5)
