import shutil

import numpy as np
from PIL import Image, ImageDraw

from bghr_jax.data import scenes
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.images.copies import are_copies, thumbnails_of
from bghr_jax.data.records import Sample


def thumbnails(paths):
    return thumbnails_of([Sample("", p, Image.open(p).size, None) for p in paths], PixelScaling())


def test_a_copy_is_found_however_it_was_saved_and_a_likeness_is_not(tmp_path):
    scenes.write_dataset(tmp_path, {"train": 3}, 256)
    first, second, other = sorted(tmp_path.glob("train/images/*"))
    image = Image.open(second)
    shutil.copy(first, tmp_path / "renamed.png")
    image.save(tmp_path / "lossless.bmp")
    image.save(tmp_path / "lossy.jpg", quality=80)
    image.resize((640, 480)).save(tmp_path / "stretched.webp")
    copies = [path for path in tmp_path.iterdir() if path.is_file()]
    ImageDraw.Draw(image).rectangle((100, 100, 112, 106), "white")
    image.save(tmp_path / "one more object.png")
    images = thumbnails([*copies, other, tmp_path / "one more object.png"])
    assert are_copies(images, thumbnails([first, second])).tolist() == [True] * 4 + [False] * 2


def test_images_with_next_to_no_contrast_are_told_apart(tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{name}.png" for name in ("sea", "other sea", "black")]
    for path, most in zip(paths, (9, 9, 1), strict=True):
        Image.fromarray(rng.integers(0, most, (256, 256), np.uint8)).save(path)
    assert are_copies(thumbnails(paths), thumbnails(paths[::2])).tolist() == [True, False, True]
