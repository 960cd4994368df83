"""Draws the README's picture: a generated scene's labels before and after refining.

python -m benchmarks.picture docs/refine.jpg
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bghr_jax import geometry, refine_boxes
from bghr_jax.data import scenes

SIDE, ZOOM, CAPTION, GAP = 320, 4, 96, 24  # drawn at twice the saved size, for smooth lines


def panel(scene: np.ndarray, boxes: np.ndarray, caption: str, colour: str) -> Image.Image:
    side = SIDE * ZOOM
    picture = Image.new("RGB", (side, side + CAPTION), "white")
    picture.paste(Image.fromarray(scene).resize((side, side), Image.Resampling.BICUBIC))
    draw = ImageDraw.Draw(picture)
    for corners in (geometry.box_to_quad(boxes) * ZOOM).tolist():
        draw.line([*corners, *corners[:2]], colour, width=6, joint="curve")
    middle = side / 2, side + CAPTION / 2
    draw.text(middle, caption, "black", ImageFont.load_default(56), anchor="mm")
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    scene, objects = scenes.generate(seed=0, size=SIDE)
    refined = refine_boxes(scene, objects.hboxes, objects.labels)
    before = panel(scene, geometry.hbox_to_box(objects.hboxes), "Horizontal labels", "#ff6ec7")
    after = panel(scene, refined.boxes, "After bghr refine", "#00e5ff")
    both = Image.new("RGB", (2 * before.width + GAP, before.height), "white")
    both.paste(before)
    both.paste(after, (before.width + GAP, 0))
    both.reduce(2).save(out, quality=85, subsampling=0)


if __name__ == "__main__":
    main()
