"""`bghr-swarm` on the true rotated labels: the most that better pseudo-labels could give."""

from dataclasses import replace

from bghr_jax.supervision import labels
from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import bghr_swarm


def build(config: MethodConfig) -> Method:
    return replace(bghr_swarm.build(config), labels=labels.rotated, needs_seeds=False)
