"""Layers that keep float32 parameters and compute in their input's type."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from bghr_jax.ops.conv import conv
from bghr_jax.ops.xla import portable_convolutions, stored

_EPSILON = 1e-5  # PyTorch's; some pretrained variances are almost zero

FeatureMap = Float[Array, "b h w c"]


class Conv(nn.Module):
    features: int
    size: int = 3
    stride: int = 1
    kernel_init: Callable = nn.initializers.xavier_uniform()
    bias: float | None = 0.0  # its first value; None for no bias

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        if self.bias is None:
            return conv(x, kernel, self.stride)
        bias = self.param("bias", nn.initializers.constant(self.bias), (self.features,))
        return conv(x, kernel, self.stride, bias)


class NormedConv(nn.Module):
    """A convolution with BatchNorm on stored statistics folded into it.

    The statistics, and every weight of a `frozen` layer, are in the collection `fixed`.
    """

    features: int
    size: int = 3
    stride: int = 1
    frozen: bool = False
    first_scale: float = 1.0

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        def fixed(name: str, init: Callable, shape: tuple[int, ...]) -> Array:
            return self.variable("fixed", name, lambda: init(self.make_rng("params"), shape)).value

        weight = fixed if self.frozen else self.param
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = weight("kernel", nn.initializers.he_normal(), shape)
        scale = weight("scale", nn.initializers.constant(self.first_scale), shape[-1:])
        bias = weight("bias", nn.initializers.zeros, shape[-1:])
        mean = fixed("mean", nn.initializers.zeros, shape[-1:])
        scale = scale * jax.lax.rsqrt(fixed("var", nn.initializers.ones, shape[-1:]) + _EPSILON)
        # As a matrix: with axes of length 1, the scale's gradient is summed 40 times slower.
        kernel = stored(kernel.reshape(-1, self.features) * scale).reshape(shape)
        return conv(x, kernel, self.stride, bias - mean * scale)


class GroupNorm(nn.Module):
    """GroupNorm from per-channel moments, applied as one scale and shift."""

    groups: int = 32

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        batch, *_, channels = x.shape

        def group_mean(values: FeatureMap) -> Float[Array, "b c"]:
            means = values.mean((1, 2)).reshape(batch, self.groups, -1).mean(-1)
            return jnp.repeat(means, channels // self.groups, axis=1)

        exact = x.astype(jnp.float32)
        mean = group_mean(exact)
        variance = jnp.maximum(group_mean(exact * exact) - mean * mean, 0)
        scale = self.param("scale", nn.initializers.ones, (channels,))
        scale = scale * jax.lax.rsqrt(variance + _EPSILON)
        shift = self.param("bias", nn.initializers.zeros, (channels,)) - mean * scale
        return (exact * scale[:, None, None] + shift[:, None, None]).astype(x.dtype)


@jax.custom_jvp
def relu(x: FeatureMap) -> FeatureMap:
    """Its gradient reads the output, which the next layer keeps anyway, and not the input."""
    return stored(jnp.maximum(x, 0))


@relu.defjvp
def _relu_jvp(primals: tuple, tangents: tuple) -> tuple[FeatureMap, FeatureMap]:
    y = relu(*primals)
    return y, jnp.where(y > 0, tangents[0], 0)


def max_pool(x: FeatureMap) -> FeatureMap:
    """3x3 pooling at stride 2 of non-negative maps. By axes, its gradient is ten times faster."""
    if portable_convolutions.value:
        return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    for axis in (1, 2):
        slices = (jax.lax.slice_in_dim(x, i, x.shape[axis] - 2 + i, 2, axis) for i in range(3))
        x = stored(functools.reduce(jnp.maximum, slices))
    return x
