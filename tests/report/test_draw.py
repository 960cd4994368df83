import numpy as np
import PIL.Image
import pytest

from bghr_jax.report import draw


def black(height=120, width=160):
    return np.zeros((height, width, 3), np.uint8)


def test_outline_follows_the_box_and_spares_the_input():
    image = black()
    drawn = draw.draw_boxes(image, np.array([[80, 70, 80, 20, np.pi / 6]]), [0], ["a"])
    along, across = np.array([0.866, 0.5]), np.array([-0.5, 0.866])
    for offset in (40 * along, -40 * along, 10 * across, -10 * across):
        x, y = (offset + np.array([80, 70])).astype(int)
        assert drawn[y, x].max() > 100
    assert not drawn[70, 80].any()
    assert not drawn[50, 114].any()  # the end of the mirrored box
    assert not image.any()


@pytest.mark.parametrize("name", ["Brücke", "船舶", "корабль", "🚢", "", "x" * 500])
@pytest.mark.parametrize("centre", [(80, 60), (0, 0), (500, -300)])
def test_any_name_is_drawn_inside_the_image(name, centre):
    boxes = np.array([[*centre, 30, 10, 0.3]])
    unnamed = draw.draw_boxes(black(), boxes, [0], [name])
    scored = draw.draw_boxes(black(), boxes, [0], [name], np.array([0.5]))
    assert scored.shape == (120, 160, 3)
    assert scored.any()
    assert len(name) > 100 or (scored != unnamed).any()


def test_no_boxes_change_nothing():
    assert not draw.draw_boxes(black(), np.zeros((0, 5)), np.zeros(0, int), ["a"]).any()


def test_names_do_not_bury_a_crowd():
    centres = np.mgrid[20:400:20, 20:400:20].reshape(2, -1).T
    boxes = np.column_stack([centres, np.tile([12, 8, 0], (len(centres), 1))])
    drawn = draw.draw_boxes(black(400, 400), boxes, np.zeros(len(boxes), int), ["small-vehicle"])
    assert drawn[centres[:, 1], centres[:, 0]].any(axis=-1).mean() < 0.02


@pytest.mark.parametrize("count", [1, 2, 6, 7])
def test_contact_sheet_holds_every_image_whole(count):
    images = [np.full((10 + i, 20 - i, 3), i, np.uint8) for i in range(count)]
    sheet = draw.contact_sheet(images)
    assert [(sheet == i).sum() for i in range(count)] == [image.size for image in images]


def test_saved_picture_keeps_its_colours(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (8, 9, 3), np.uint8)
    path = tmp_path / "neu" / "Brücke 1.png"
    draw.save_picture(path, image)
    np.testing.assert_array_equal(PIL.Image.open(path), image)
