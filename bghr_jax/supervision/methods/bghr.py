"""BGHR (Fu and Zhu, 2025): H2RBox with mined positives, and a consistency loss of its own.

That loss collapses as printed in Eq. 13, so by default it takes the form that learns.
"""

from dataclasses import replace
from functools import partial

from bghr_jax.supervision import mine
from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import h2rbox


def build(config: MethodConfig) -> Method:
    radius = 1.45 if config.radius is None else config.radius
    form = config.form or ("printed" if config.minimum == "location" else "long-side")
    return replace(
        h2rbox.build(replace(config, form=form)),
        positives=partial(
            mine.afsm, radius=radius, reach=config.reach, alpha=config.alpha, beta=config.beta
        ),
    )
