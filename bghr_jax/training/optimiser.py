"""The optimiser, its schedule, and the EMA of the weights."""

from typing import Any

import jax
import optax
from flax import traverse_util
from optax.contrib import MuonDimensionNumbers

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


def update_ema(
    ema: optax.Params, params: optax.Params, share: float, batches: jax.Array
) -> optax.Params:
    """An exponential moving average that remembers this share of the batches so far."""
    return optax.incremental_update(params, ema, 1 / (1 + share * batches))


def _muon(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Muon (Jordan et al., 2024) for hidden kernels, at AdamW's step size; AdamW for the rest."""

    def axes(path: tuple, x: jax.Array) -> MuonDimensionNumbers | None:
        hidden = path[-1] == "kernel" and path[-2] not in ("class", "box")
        return MuonDimensionNumbers(tuple(range(x.ndim - 1)), -1) if hidden else None

    def all_axes(params: Any) -> Any:
        return traverse_util.path_aware_map(axes, params)

    return optax.contrib.muon(
        rate,
        ns_steps=3,  # with this preconditioning, they train as well as the usual five
        preconditioning="aol",
        beta=0.9,
        weight_decay=weight_decay,
        adam_weight_decay=weight_decay,
        muon_weight_dimension_numbers=all_axes,
        consistent_rms=0.2,
    )


def build_optimiser(config: Config, steps: int) -> optax.GradientTransformation:
    train = config.train
    rate = learning_rate(train, steps)
    if train.optimiser == "adamw":
        update = optax.adamw(rate, weight_decay=train.weight_decay)
    elif train.optimiser == "muon":
        update = _muon(rate, train.weight_decay)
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
