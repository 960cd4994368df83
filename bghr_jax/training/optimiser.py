"""The optimiser and its schedule."""

import jax
import optax

from bghr_jax.config import Config, TrainConfig
from bghr_jax.models.pretrained import is_pretrained

_MILESTONES = (8 / 12, 11 / 12)


def learning_rate(config: TrainConfig, steps: int) -> optax.Schedule:
    """A linear warm-up from a third of the rate, times the decay."""
    warmup = optax.linear_schedule(1 / 3, 1, max(min(config.warmup_steps, steps // 4), 1))
    if config.schedule == "cosine":
        decay = optax.cosine_decay_schedule(config.learning_rate, steps, alpha=0.02)
    else:
        drops = {round(share * steps): 0.1 for share in _MILESTONES}
        decay = optax.piecewise_constant_schedule(config.learning_rate, drops)
    return lambda step: warmup(step) * decay(step)


def build_optimiser(config: Config, steps: int) -> optax.GradientTransformation:
    train = config.train
    rate = learning_rate(train, steps)
    if train.optimiser == "adamw":
        update = optax.adamw(rate, weight_decay=train.weight_decay)
    else:
        update = optax.chain(optax.add_decayed_weights(train.weight_decay), optax.sgd(rate, 0.9))

    def pretrained(params: optax.Params) -> optax.Params:
        return jax.tree.map_with_path(
            lambda path, _: is_pretrained([entry.key for entry in path], config.network), params
        )

    optimiser = optax.chain(
        optax.clip_by_global_norm(train.clip_norm),
        update,
        optax.masked(optax.scale(train.pretrained_rate), pretrained),
    )
    if train.accumulate == 1:
        return optimiser
    return optax.MultiSteps(optimiser, train.accumulate).gradient_transformation()
