"""The default: the swarm makes a rotated pseudo-label of each label, and mining starts there."""

from functools import partial

from bghr_jax.supervision import coders, correction, labels, losses, mine, views
from bghr_jax.supervision.method import Method, MethodConfig

_CELLS = 8  # positives for each object
_TRUST = 2.0  # the power of a pseudo-label's confidence that weights its loss


def build(config: MethodConfig) -> Method:
    correct = partial(correction.correction_loss, trust=_TRUST, balance=config.balance)
    return Method(
        labels=labels.seeded,
        views=views.single,
        coder=coders.centre_and_log_shape(),
        positives=partial(mine.best_cells, count=_CELLS, alpha=config.alpha, beta=config.beta),
        class_loss=partial(losses.class_follows_iou, balance=config.balance),
        box_loss=partial(losses.box_by_confidence, trust=_TRUST, balance=config.balance),
        correction_loss=correct if config.corrector else None,
        needs_seeds=True,
        any_angle=True,
    )
