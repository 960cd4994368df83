"""All that training needs to go on. Batches and random draws follow from the step."""

from typing import NamedTuple, Self

import jax
from flax import traverse_util

from bghr_jax.checkpoint import Arrays
from bghr_jax.config import Config
from bghr_jax.models import Variables
from bghr_jax.training.optimiser import build_optimiser
from bghr_jax.training.seeding import Seeds
from bghr_jax.training.step import State


class Snapshot(NamedTuple):
    state: State
    fixed: Variables
    seeds: Seeds

    @property
    def variables(self) -> Variables:
        return jax.device_get(self.state.variables(self.fixed))

    def arrays(self) -> Arrays:
        """Each under its dotted path, such as `state.params.head.box.bias`."""
        leaves = jax.tree.leaves_with_path(jax.device_get(self))
        return {_name(path): leaf for path, leaf in leaves}

    @classmethod
    def of(cls, arrays: Arrays, config: Config, steps: int) -> Self:
        tree = traverse_util.unflatten_dict(arrays, sep=".")
        params, average = tree["state"]["params"], tree["state"].get("average")
        optimiser = jax.eval_shape(build_optimiser(config, steps).init, params)
        state = State(tree["state"]["batches"], params, average, optimiser)
        outline = cls(state, tree["fixed"], tree["seeds"])
        return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], outline)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
