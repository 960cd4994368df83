"""Rotated FCOS, trained on rotated labels: the yardstick from above."""

from functools import partial

from bghr_jax.supervision import assign, coders, labels, losses, views
from bghr_jax.supervision.method import Method, MethodConfig


def build(config: MethodConfig) -> Method:
    radius = 1.5 if config.radius is None else config.radius
    return Method(
        labels=labels.rotated,
        views=views.single,
        coder=coders.sides_and_angle(config.distances),
        positives=partial(assign.centre_sampling, radius=radius, reach=config.reach),
        class_loss=losses.focal_and_centerness,
        box_loss=partial(losses.box_by_centerness, distance=losses.rotated_distance),
        any_angle=True,
    )
