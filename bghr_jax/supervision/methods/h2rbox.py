"""H2RBox (Yang et al., 2023): the hull must fit the label, and the box must turn with the image."""

from dataclasses import replace
from functools import partial

from bghr_jax.supervision import consistency, labels, losses, views
from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import fcos


def build(config: MethodConfig) -> Method:
    weight = 0.4 if config.consistency_weight is None else config.consistency_weight
    form = config.form or "h2rbox"
    agree = partial(consistency.rotation_consistency, form=form, minimum=config.minimum)
    return replace(
        fcos.build(config),
        labels=labels.horizontal,
        views=partial(views.with_turned, crop=config.crop),
        box_loss=partial(losses.box_by_centerness, distance=losses.hull_distance),
        consistency_loss=partial(
            consistency.long_side_consistency if form == "long-side" else agree, weight=weight
        ),
        any_angle=False,
    )
