"""The FCOS head: class scores and a raw box at every cell of every level."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.models.layers import Conv, FeatureMap, GroupNorm

RARE_CLASS_BIAS = -math.log(99)  # every class starts at a probability of 0.01
small_normal = nn.initializers.normal(0.01)


class BoxOutputs(NamedTuple):
    """The raw channels that a box coder asks of the head."""

    channels: int
    level_gains: int = 0  # the first channels, multiplied by one learnt gain for each level
    shared_gains: int = 0  # the next ones, multiplied by one learnt gain for all levels


class Tower(nn.Module):
    depth: int
    group_norm: bool

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        width = x.shape[-1]
        for _ in range(self.depth):
            if self.group_norm:
                x = GroupNorm()(Conv(width, kernel_init=small_normal, bias=None)(x))
            else:
                x = Conv(width, kernel_init=nn.initializers.he_normal())(x)
            x = nn.relu(x)
        return x


class Head(nn.Module):
    classes: int
    box: BoxOutputs
    depth: int
    group_norm: bool
    shared_tower: bool

    @nn.compact
    def __call__(
        self, levels: Sequence[FeatureMap], classified: int
    ) -> tuple[Float[Array, "classified cells classes"], Float[Array, "b cells channels"]]:
        """Only the first `classified` images go through the class branch."""
        box_tower = Tower(self.depth, self.group_norm, name="box_tower")
        box_maps = [box_tower(x) for x in levels]
        if self.shared_tower:
            class_maps = [x[:classified] for x in box_maps]
        else:
            class_tower = Tower(self.depth, self.group_norm, name="class_tower")
            class_maps = [class_tower(x[:classified]) for x in levels]
        to_logits = Conv(self.classes, kernel_init=small_normal, bias=RARE_CLASS_BIAS, name="class")
        to_box = Conv(self.box.channels, kernel_init=small_normal, name="box")
        logits = [_cells(to_logits(x)) for x in class_maps]
        gains = self._gains(len(levels))
        boxes = [_cells(to_box(x)) * gain for x, gain in zip(box_maps, gains, strict=True)]
        return jnp.concatenate(logits, axis=1), jnp.concatenate(boxes, axis=1)

    def _gains(self, levels: int) -> Float[Array, "levels channels"]:
        channels, by_level, shared = self.box
        gains = jnp.ones((levels, channels))
        if by_level:
            gain = self.param("level_gain", nn.initializers.ones, (levels, 1))
            gains = gains.at[:, :by_level].set(gain)
        if shared:
            gain = self.param("shared_gain", nn.initializers.ones, (1,))
            gains = gains.at[:, by_level : by_level + shared].set(gain)
        return gains


def _cells(x: FeatureMap) -> Float[Array, "b cells c"]:
    return x.reshape(x.shape[0], -1, x.shape[-1]).astype(jnp.float32)
