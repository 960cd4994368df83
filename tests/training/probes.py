"""Run in a child process before its command."""

import os

from bghr_jax.inference.detector import Detector
from bghr_jax.training.input import tile_cache


def keep_tiles_on_disk():
    tile_cache._MEMORY_BYTES = tile_cache._SMALL = 0


def print_images_opened():
    def printing(self, images, *args, **kwargs):
        os.write(1, "".join(f"{getattr(image, 'stem', '')}\n" for image in images).encode())
        return predict_many(self, images, *args, **kwargs)

    predict_many, Detector.predict_many = Detector.predict_many, printing
