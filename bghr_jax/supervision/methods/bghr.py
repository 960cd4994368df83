"""BGHR (Fu and Zhu, 2025): H2RBox with mined positives and Eq. 13 as its consistency loss."""

from dataclasses import replace
from functools import partial

from bghr_jax.supervision import mine
from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import h2rbox


def build(config: MethodConfig) -> Method:
    radius = 1.45 if config.radius is None else config.radius
    return replace(
        h2rbox.build(replace(config, form=config.form or "printed")),
        positives=partial(
            mine.afsm, radius=radius, reach=config.reach, alpha=config.alpha, beta=config.beta
        ),
    )
