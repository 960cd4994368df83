import cv2
import jax
import numpy as np
import pytest

from bghr_jax import geometry

IMAGE = np.random.default_rng(0).integers(0, 256, (13, 17, 3), np.uint8)
BORDERS = {
    "mirror": cv2.BORDER_REFLECT_101,
    "nearest": cv2.BORDER_REPLICATE,
    "constant": cv2.BORDER_CONSTANT,
}


@pytest.mark.parametrize("image", [IMAGE, IMAGE[:1, :2]], ids=["plain", "one row"])
@pytest.mark.parametrize("mode", BORDERS)
def test_sampling_matches_opencv_inside_and_far_outside(mode, image):
    # OpenCV puts pixel centres on whole numbers, and is exact at multiples of 1/32.
    points = np.random.default_rng(1).integers(-1500, 2000, (60, 60, 2)).astype(np.float32) / 32
    expected = cv2.remap(
        image.astype(np.float32), points, None, cv2.INTER_LINEAR, borderMode=BORDERS[mode]
    )
    np.testing.assert_allclose(
        geometry.sample_bilinear(image, points + 0.5, mode), expected, atol=2e-3
    )


def test_warps_that_land_on_pixels_are_exact():
    matrices = np.array(
        [[[1, 0, 2], [0, 1, 0]], [[-1, 0, 17], [0, 1, 0]], [[0, -1, 17], [1, 0, 0]]]
    )
    shifted, flipped, turned = jax.vmap(lambda m: geometry.warp_affine(IMAGE, m, (9, 11)))(matrices)
    np.testing.assert_array_equal(shifted, IMAGE[:9, 2:13])
    np.testing.assert_array_equal(flipped, IMAGE[:, ::-1][:9, :11])
    np.testing.assert_array_equal(turned, np.rot90(IMAGE)[:9, :11])


def test_halving_averages_blocks_of_four():
    half = geometry.warp_affine(IMAGE, 2 * np.eye(2, 3), (6, 8))
    np.testing.assert_allclose(half, IMAGE[:12, :16].reshape(6, 2, 8, 2, 3).mean(axis=(1, 3)))


@pytest.mark.parametrize("mode", BORDERS)
def test_gradients_reach_the_image_and_the_points(mode):
    ramp = (np.arange(4)[:, None] * 10.0 + np.arange(5) * 3)[..., None]
    value = jax.grad(lambda *inputs: geometry.sample_bilinear(*inputs, mode).sum(), (0, 1))
    by_pixel, by_point = value(ramp, np.array([1.75, 2.0]))
    np.testing.assert_allclose(by_point, [3, 10])
    np.testing.assert_allclose(by_pixel[1:3, 1:3, 0], [[0.375, 0.125]] * 2)


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="'wrap'"):
        geometry.sample_bilinear(IMAGE, np.zeros(2), "wrap")
