import dataclasses

import numpy as np

from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.records import without_angles
from bghr_jax.refining import learn_classes, refine_samples
from bghr_jax.refining.class_model import Steering
from tests.refining.painting import boxes_on_grid, iou, paint, sample_of

SCALING = PixelScaling()


def ellipses(boxes):
    circle = np.exp(2j * np.pi * np.arange(32) / 32).view(float).reshape(-1, 2) / 2
    return [box[:2] + geometry.rotate(circle * box[2:4], box[4]) for box in boxes]


def masked(folder, truth, outlines, contrast=0, score=None):
    """Labels that hug the ellipses in the `truth`, with masks of their own or with a `score`."""
    image = paint(np.random.default_rng(0), truth, rounded=True, contrast=contrast)
    sample = sample_of(folder, image, geometry.quad_to_hbox(np.array(ellipses(truth))))
    sample.objects.polygons[:] = outlines
    scores = score and np.full(len(truth), score)
    return dataclasses.replace(sample, objects=dataclasses.replace(sample.objects, scores=scores))


def boxes_of(sample, **steering):
    models = learn_classes([sample], SCALING, None, Steering(**steering))
    return refine_samples([sample], SCALING, models=models)[0].boxes


def test_a_labels_own_mask_gives_its_box_unless_the_user_says_otherwise(tmp_path):
    truth = boxes_on_grid(np.random.default_rng(0), 4)
    sample = masked(tmp_path, truth, ellipses(truth))
    assert iou(boxes_of(sample), truth).min() > 0.9
    level = geometry.hbox_to_box(sample.objects.hboxes)
    assert iou(boxes_of(sample, horizontal={0}), level).min() > 0.999
    assert iou(boxes_of(*without_angles([sample])), level).min() > 0.999  # the image is blank


def test_a_disc_stays_level_and_a_mask_of_something_else_is_not_used(tmp_path):
    discs = boxes_on_grid(np.random.default_rng(0), 4, aspect=(1, 1)) * [1, 1, 1, 1, 0]
    outlines = ellipses(discs)
    outlines[0], outlines[1] = outlines[5], outlines[1][:1].repeat(3, axis=0)
    assert iou(boxes_of(masked(tmp_path, discs, outlines, 120)), discs).min() > 0.999


def test_a_segmenters_mask_decides_a_faint_object_and_yields_to_a_clear_one(tmp_path):
    truth = boxes_on_grid(np.random.default_rng(0), 4)
    for contrast, sign, score in ((0, 1, 0.9), (120, -1, 0.6)):
        sample = masked(tmp_path, truth, ellipses(truth * [1, 1, 1, 1, sign]), contrast, score)
        assert iou(boxes_of(sample), truth).mean() > 0.7
