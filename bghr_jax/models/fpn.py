"""The feature pyramid."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp

from bghr_jax.models.layers import Conv, FeatureMap


class Pyramid(nn.Module):
    """One level for each stage, then strided levels on top until there are `levels`."""

    width: int
    levels: int

    @nn.compact
    def __call__(self, stages: Sequence[FeatureMap]) -> list[FeatureMap]:
        sums = [Conv(self.width, 1, name=f"lateral{i}")(x) for i, x in enumerate(stages)]
        for i in reversed(range(len(sums) - 1)):
            sums[i] += jnp.repeat(jnp.repeat(sums[i + 1], 2, axis=1), 2, axis=2)
        maps = [Conv(self.width, name=f"level{i}")(x) for i, x in enumerate(sums[: self.levels])]
        for i in range(len(maps), self.levels):
            below = maps[-1] if i == len(stages) else nn.relu(maps[-1])
            maps.append(Conv(self.width, stride=2, name=f"level{i}")(below))
        return maps
