"""H2RBox-v2 (Yu et al., 2023) in Wholly-WOOD's two-view form: angles come from symmetry."""

from dataclasses import replace
from functools import partial

from bghr_jax.supervision import coders, consistency, labels, losses, views
from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import fcos


def build(config: MethodConfig) -> Method:
    weight = 0.2 if config.consistency_weight is None else config.consistency_weight
    return replace(
        fcos.build(config),
        labels=labels.horizontal,
        views=partial(views.with_turned_or_flipped, flip_share=0.05),
        coder=coders.sides_and_phases(config.distances),
        box_loss=partial(losses.box_by_centerness, distance=losses.circumscribed_distance),
        consistency_loss=partial(consistency.symmetry, weight=weight),
        any_angle=False,
    )
