import jax
import numpy as np

from bghr_jax.supervision.augment import AugmentConfig, augment
from bghr_jax.supervision.records import Targets


def test_an_object_far_longer_than_the_crop_is_still_learnt():
    no, config = np.zeros(1, bool), AugmentConfig(crop=32, turn=True)
    targets = Targets(np.float32([[64, 64, 120, 4, 0]]), np.int32([0]), np.ones(1), no, no)
    image, targets = jax.device_put((np.zeros((128, 128, 3), np.uint8), targets))

    def is_present(key):
        return augment(key, image, np.float32([128, 128]), targets, config, True)[1].present

    share = jax.jit(jax.vmap(is_present))(jax.random.split(jax.random.key(0), 64)).mean()
    assert 0.6 < share < 0.95
