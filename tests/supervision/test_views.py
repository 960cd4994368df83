"""Augmentation and the views move pixels and boxes alike.

The image is one white box on black, so its moments say where the box has gone.
"""

import functools
import operator

import jax
import numpy as np
import pytest

from bghr_jax.supervision import views
from bghr_jax.supervision.augment import AugmentConfig, augment
from tests.supervision.scenery import targets

SIDE, DRAWS = 96, 24
TILTED, LEVEL = (53, 44, 26, 9, 0.5), (53, 44, 26, 10, 0)


def picture(box):
    y, x = np.mgrid[: 4 * SIDE, : 4 * SIDE] / 4 + 1 / 8
    local = (x - box[0] + 1j * (y - box[1])) * np.exp(-1j * box[4])
    inside = (abs(local.real) < box[2] / 2) & (abs(local.imag) < box[3] / 2)
    cover = inside.reshape(SIDE, 4, SIDE, 4).mean((1, 3))
    return np.repeat(255 * cover[..., None], 3, axis=-1).round().astype(np.uint8)


def assert_shows(image, box):
    y, x = np.mgrid[: len(image), : len(image)] + 0.5
    near = np.hypot(x - box[0], y - box[1]) < 0.7 * max(box[2:4])
    points, weights = np.stack([x[near], y[near]]), image[near, 0]
    np.testing.assert_allclose(np.average(points, 1, weights), box[:2], atol=0.1)
    cos, sin = np.cos(box[4]), np.sin(box[4])
    axes = np.array([[cos, -sin], [sin, cos]]) * box[2:4]
    np.testing.assert_allclose(np.cov(points, aweights=weights, ddof=0), axes @ axes.T / 12, atol=1)


def drawn(function, *inputs):
    """The function's results for many keys."""

    @jax.jit
    def many(inputs):
        return jax.lax.map(
            lambda key: function(key, *inputs), jax.random.split(jax.random.key(0), DRAWS)
        )

    results = jax.device_get(many(inputs))
    return [jax.tree.map(operator.itemgetter(i), results) for i in range(DRAWS)]


def augmented(boxes, config, any_angle, **flags):
    function = functools.partial(augment, config=config, any_angle=any_angle)
    return drawn(function, picture(boxes[0]), np.float32([SIDE, SIDE]), targets(boxes, **flags))


def test_the_paper_s_augmentation_is_the_four_flips():
    original, seen = picture(TILTED), set()
    for image, moved in augmented([TILTED], AugmentConfig(), True):
        assert_shows(image, moved.boxes[0])
        steps = np.where(moved.boxes[0, :2] == TILTED[:2], 1, -1)
        np.testing.assert_allclose(image, original[:: steps[1], :: steps[0]], atol=0.01)
        seen.add(tuple(steps))
    assert len(seen) == 4


def test_rotated_boxes_follow_any_turn_zoom_and_crop_and_round_ones_stay_level():
    config, boxes = AugmentConfig(crop=64, turn=True, zoom=1.3), [TILTED, (53, 44, 12, 12, 0)]
    draws = augmented(boxes, config, True, angle_free=[False, True])
    whole = 0
    for image, moved in draws:
        box, circle = moved.boxes
        np.testing.assert_allclose(circle, (*box[:2], *[12 * box[2] / 26] * 2, 0), rtol=1e-5)
        if abs(box[:2] - 32).max() < 32 - box[2] / 2 - 3:
            assert_shows(image, box)
            assert not moved.ignore[0]
            whole += 1
        elif abs(box[:2] - 32).max() >= 32:
            assert moved.ignore[0]
    assert whole >= 8
    assert len({round(float(moved.boxes[0, 4]), 3) for _, moved in draws}) == DRAWS


def test_horizontal_labels_get_only_quarter_turns_and_stay_horizontal():
    draws = augmented([LEVEL], AugmentConfig(turn=True), False)
    for image, moved in draws:
        assert_shows(image, moved.boxes[0])
        assert moved.boxes[0, 4] == 0
    assert {round(float(moved.boxes[0, 2])) for _, moved in draws} == {26, 10}


@pytest.mark.parametrize(("crop", "side"), [(False, 96), (True, 64)])
def test_the_second_view_is_the_first_turned_about_its_centre(crop, side):
    function = functools.partial(views.with_turned, crop=crop)
    draws = drawn(function, picture(TILTED)[None].astype(np.float32), targets([[TILTED]]))
    for (first, second), labelled, turn, _ in draws:
        assert first.shape == second.shape == (side, side, 3)
        assert_shows(first, box := labelled.boxes[0, 0])
        centre = (box[:2] - side / 2) @ [1, 1j] * np.exp(1j * turn) + side / 2 * (1 + 1j)
        assert_shows(second, np.array([centre.real, centre.imag, *box[2:4], box[4] + turn]))
    turns = [draw.turn for draw in draws]
    assert -np.pi <= min(turns) < -2 and 2 < max(turns) <= np.pi


def test_h2rbox_v2_s_labels_move_with_its_turned_or_flipped_view():
    function = functools.partial(views.with_turned_or_flipped, flip_share=0.3)
    draws = drawn(function, picture(TILTED)[None].astype(np.float32), targets([[TILTED]]))
    for images, labelled, turn, flipped in draws:
        for image, boxes in zip(images, labelled.boxes, strict=True):
            assert_shows(image, boxes[0])
        if flipped:
            np.testing.assert_allclose(images[1], images[0, ::-1], atol=0.01)
        else:
            assert np.pi / 4 <= turn <= 3 * np.pi / 4
    assert 0 < sum(draw.flipped for draw in draws) < DRAWS / 2
