"""One training step: augmentation, views, losses and the update, compiled as one program."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from bghr_jax.config import Config
from bghr_jax.models import Network, Variables
from bghr_jax.supervision import Method
from bghr_jax.supervision.augment import augment
from bghr_jax.supervision.records import Scalar, Terms
from bghr_jax.training.input.loader import Batch
from bghr_jax.training.optimiser import build_optimiser, update_ema

_AXIS = "devices"


class State(NamedTuple):
    batches: Int[Array, ""]  # seen so far
    params: optax.Params
    average: optax.Params | None  # the EMA of the weights
    optimiser: optax.OptState

    def variables(self, fixed: Variables) -> Variables:
        """The weights to detect with."""
        return {"params": self.params if self.average is None else self.average, "fixed": fixed}


Step = Callable[[State, Variables, Batch], tuple[State, Terms]]


def first_state(params: optax.Params, config: Config, steps: int) -> State:
    def build(params: optax.Params) -> State:
        average = params if config.train.average else None
        return State(jnp.int32(0), params, average, build_optimiser(config, steps).init(params))

    # On the host: one compilation for the whole tree, and no two leaves share a donated buffer.
    return jax.device_get(jax.jit(build)(params))


def build_step(method: Method, network: Network, config: Config, steps: int) -> Step:
    """The batch's leading axis runs over the local devices. The state is donated."""
    optimiser, batches = build_optimiser(config, steps), steps * config.train.accumulate

    def step(state: State, fixed: Variables, batch: Batch) -> tuple[State, Terms]:
        # Draws depend on the seed, the step and the place in the global batch, not on the devices.
        key = jax.random.fold_in(jax.random.key(config.seed), state.batches)
        views_key, images_key = jax.random.split(key)
        places = jax.lax.axis_index(_AXIS) * len(batch.images) + jnp.arange(len(batch.images))
        keys = jax.vmap(lambda place: jax.random.split(jax.random.fold_in(images_key, place)))(
            places
        )
        change: Any = functools.partial(augment, config=config.augment, any_angle=method.any_angle)
        images, targets = jax.vmap(change)(keys[:, 0], *batch[:3], focus=batch.focus)

        def loss(params: optax.Params) -> tuple[Scalar, Terms]:
            variables, progress = {"params": params, "fixed": fixed}, state.batches / batches
            terms = method.terms(
                network, variables, images, targets, views_key, keys[:, 1], progress, _AXIS
            )
            total = jnp.stack([v for name, v in terms.items() if name.startswith("loss/")]).sum()
            return total, terms | {"loss": total}

        gradients, terms = jax.lax.psum(jax.grad(loss, has_aux=True)(state.params), _AXIS)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.params)
        params, average = optax.apply_updates(state.params, updates), state.average
        if average is not None:
            average = update_ema(average, params, config.train.average, state.batches)
        terms["watch/gradient"] = optax.tree.norm(gradients)
        return State(state.batches + 1, params, average, optimiser_state), terms

    return jax.pmap(step, _AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0)


def replicate(tree: Any) -> Any:
    """Places a step's inputs as it places its outputs, or the second step would compile again."""
    # On a CPU the first result may share NumPy's memory, which cannot be donated.
    return jax.device_put(jax.device_put(tree, _sharding()), may_alias=False)


def shard(batch: Batch) -> Batch:
    """Gives each local device its part of the batch."""
    devices = jax.local_device_count()
    parts = jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), batch)
    return jax.device_put(parts, _sharding(_AXIS))


def _sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(jax.local_devices(), _AXIS), jax.P(*axes))
