import numpy as np
import pytest

from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.refining.crops import SIDE, cut_patch, to_image


def patch_of(image, hbox, hint=None):
    with open_image(image, PixelScaling()) as raster:
        return cut_patch(raster.read, raster.size, np.array(hbox, float), hint)


@pytest.mark.parametrize("width", [12, 50, 130, 400])
def test_a_patch_is_centred_on_its_label_at_any_size(width):
    image, hbox = np.zeros((700, 900), np.uint8), [203, 301, 203 + width, 301 + width // 2]
    image[hbox[1] : hbox[3], hbox[0] : hbox[2]] = 200
    patch = patch_of(image, hbox)
    cover, offsets = patch.pixels[..., 0] / 200, np.arange(SIDE) - (SIDE - 1) / 2
    centre = np.array([cover.sum(axis=0), cover.sum(axis=1)]) @ offsets / cover.sum()
    np.testing.assert_allclose(centre, 0, atol=0.15)
    assert cover.sum() == pytest.approx(patch.label.prod(), rel=0.03)
    box = to_image(np.array([[0, 0, *patch.label, 0]]), np.array([hbox]))[0]
    np.testing.assert_allclose(box, [203 + width / 2, 301 + width // 2 / 2, width, width // 2, 0])


def test_only_a_side_on_the_border_counts_as_cut():
    assert patch_of(np.zeros((50, 80), np.uint8), [0, -9, 30, 50]).cut.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("hint", [[5, 5, 9, 0, 1, 1], [5, 5, 9, 3, np.nan, 1], [5, 5, 9, 3, 1, 0]])
def test_an_unusable_hint_is_no_hint(hint):
    image = np.zeros((50, 80), np.uint8)
    given, none = (patch_of(image, [2, 2, 9, 9], h).hint for h in (np.array(hint), None))
    np.testing.assert_array_equal(given, none)
