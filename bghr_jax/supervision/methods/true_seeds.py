"""`bghr-swarm` with the true rotated labels as its seeds: the most that better seeds could give."""

from dataclasses import replace

from bghr_jax.supervision import labels
from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import bghr_swarm


def build(config: MethodConfig) -> Method:
    return replace(bghr_swarm.build(config), labels=labels.rotated, needs_seeds=False)
