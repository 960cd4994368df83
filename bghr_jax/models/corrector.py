"""A second look at each box, in the box's own frame.

The dense head must learn where an object ends for every angle anew. Features sampled along a box
look alike at all angles, so its ends and sides are learnt from far fewer steps.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bghr_jax.geometry import rotate, sample_bilinear
from bghr_jax.models.head import RARE_CLASS_BIAS, small_normal
from bghr_jax.models.layers import FeatureMap

# Sample points in units of the box's sides, densest where its edges should be.
_ALONG = (-0.68, -0.54, -0.42, -0.25, 0.0, 0.25, 0.42, 0.54, 0.68)
_ACROSS = (-0.8, -0.42, 0.0, 0.42, 0.8)
_POINTS = np.array([(u, v) for u in _ALONG for v in _ACROSS], np.float32)
_POINT_WIDTH = 32
_WIDTH = 192
_STEP = 0.2  # the share of a side that an output of 1 stands for


class Corrector(nn.Module):
    classes: int
    strides: tuple[int, ...]

    @nn.compact
    def __call__(
        self, maps: Sequence[FeatureMap], boxes: Float[Array, "b n 5"]
    ) -> tuple[Float[Array, "b n classes"], Float[Array, "b n 5"]]:
        """Class logits and a better box for each box, whose `w` must be its longer side."""
        centre, size, angle = boxes[..., :2], boxes[..., 2:4], boxes[..., 4]
        points = centre[..., None, :] + rotate(_POINTS * size[..., None, :], angle[..., None])
        sample = jax.vmap(lambda x, at: sample_bilinear(x, at, mode="nearest"))
        x = sum(
            nn.Dense(2 * _POINT_WIDTH)(sample(features.astype(jnp.float32), points / stride))
            for features, stride in zip(maps, self.strides, strict=True)
        )
        # The maps' filters do not turn with the box, so its direction says which ones to heed.
        direction = jnp.stack([f(k * angle) for f in (jnp.cos, jnp.sin) for k in (1, 2)], axis=-1)
        x = nn.relu(x + nn.Dense(2 * _POINT_WIDTH)(direction)[..., None, :])
        x = nn.relu(nn.Dense(_POINT_WIDTH, kernel_init=nn.initializers.he_normal())(x))
        x = jnp.concatenate([x.reshape(*angle.shape, -1), jnp.log(size / 32)], axis=-1)
        for _ in range(2):
            x = nn.relu(nn.Dense(_WIDTH, kernel_init=nn.initializers.he_normal())(x))
        rare = nn.initializers.constant(RARE_CLASS_BIAS)
        logits = nn.Dense(self.classes, kernel_init=small_normal, bias_init=rare, name="class")(x)
        change = jnp.tanh(_STEP * nn.Dense(5, kernel_init=nn.initializers.zeros, name="box")(x))
        centre += rotate(change[..., :2] * size, angle)
        angle += 2 * change[..., 4] * size[..., 1] / size[..., 0]
        size *= jnp.exp(change[..., 2:4])
        return logits, jnp.concatenate([centre, size, angle[..., None]], axis=-1)
