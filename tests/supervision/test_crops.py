import jax
import numpy as np

from bghr_jax.supervision.augment import AugmentConfig, augment
from bghr_jax.supervision.records import Targets
from tests.supervision.scenery import targets


def test_an_object_far_longer_than_the_crop_is_still_learnt():
    no, config = np.zeros(1, bool), AugmentConfig(crop=32, turn=True)
    targets = Targets(np.float32([[64, 64, 120, 4, 0]]), np.int32([0]), np.ones(1), no, no)
    image, targets = jax.device_put((np.zeros((128, 128, 3), np.uint8), targets))

    def is_present(key):
        return augment(key, image, np.float32([128, 128]), targets, config, True)[1].present

    share = jax.jit(jax.vmap(is_present))(jax.random.split(jax.random.key(0), 64)).mean()
    assert 0.6 < share < 0.95


def crops(boxes, config, focus=None):
    """The targets of 64 random crops of a 256 px image."""
    image, labels = jax.device_put((np.zeros((256, 256, 3), np.uint8), targets(boxes)))

    def crop(key):
        return augment(key, image, np.float32([256, 256]), labels, config, True, focus)[1]

    return jax.device_get(jax.jit(jax.vmap(crop))(jax.random.split(jax.random.key(0), 64)))


def test_crops_seek_the_objects_in_focus():
    boxes = [(40, 40, 16, 8, 0), (200, 200, 16, 8, 0)]
    other, sought = crops(boxes, AugmentConfig(crop=64), np.array([False, True])).present.mean(0)
    assert other < 0.1 and sought > 0.7


def test_a_cut_object_can_teach_its_score_and_not_its_box():
    boxes = [(100, 100, 40, 8, 0), (-10, 100, 40, 8, 0)]  # the second is mostly off the image
    ignored, kept = (crops(boxes, AugmentConfig(crop=64, ignore_cut=x)) for x in (True, False))
    assert kept.present.all() and 0 < ignored.ignore[:, 0].mean() < 1
    np.testing.assert_array_equal(kept.confidence[:, 0], ~ignored.ignore[:, 0])
    assert not kept.confidence[:, 1].any()
