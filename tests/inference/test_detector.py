import numpy as np

from bghr_jax import geometry, load
from bghr_jax.data import scenes


def test_an_oblong_image_and_its_mirror_image_get_mirrored_boxes_on_the_objects(tiny_run):
    detector = load(tiny_run).with_settings({"tiling.size": 256, "tiling.usual_tile": (192, 128)})
    image, objects = scenes.generate(seed=3, size=192)
    found, flipped = detector.predict_many([image[:128], image[:128, ::-1]], min_score=0.2)
    truth = geometry.quad_to_box(objects.quads)
    back = flipped.boxes * [-1, 1, 1, 1, -1] + [192, 0, 0, 0, 0]
    np.testing.assert_allclose(flipped.scores, found.scores, atol=1e-3)
    assert (geometry.rotated_iou(back, found.boxes) > 0.99).all()
    assert geometry.rotated_iou(found.boxes[0], truth).max() > 0.5
