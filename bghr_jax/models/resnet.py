"""ResNets in torchvision's form, with its names for the layers."""

import functools

import flax.linen as nn

from bghr_jax.models.layers import FeatureMap, NormedConv, max_pool, relu


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    frozen: bool

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        layer = functools.partial(NormedConv, frozen=self.frozen)
        last = functools.partial(layer, first_scale=0.1)  # a fresh block is nearly the identity
        if self.bottleneck:
            y = relu(layer(self.width, 1, name="conv1")(x))
            y = relu(layer(self.width, 3, self.stride, name="conv2")(y))
            y = last(4 * self.width, 1, name="conv3")(y)
        else:
            y = relu(layer(self.width, 3, self.stride, name="conv1")(x))
            y = last(self.width, 3, name="conv2")(y)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = layer(y.shape[-1], 1, self.stride, name="downsample")(x)
        return relu(x + y)


class ResNet(nn.Module):
    """Gives each stage's map, from stride 4 on. The stem is frozen with the first stage."""

    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    bottleneck: bool
    frozen_stages: int

    @nn.compact
    def __call__(self, x: FeatureMap) -> list[FeatureMap]:
        x = NormedConv(self.widths[0], 7, 2, self.frozen_stages > 0, name="conv1")(x)
        x = max_pool(nn.relu(x))
        stages = []
        for stage, (width, blocks) in enumerate(zip(self.widths, self.blocks, strict=True), 1):
            for block in range(blocks):
                stride = 2 if stage > 1 and block == 0 else 1
                frozen = stage <= self.frozen_stages
                x = Block(width, stride, self.bottleneck, frozen, name=f"layer{stage}_{block}")(x)
            stages.append(x)
        return stages
