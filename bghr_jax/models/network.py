"""The whole network, and the settings that size it."""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from bghr_jax.models.corrector import Corrector
from bghr_jax.models.fpn import Pyramid
from bghr_jax.models.head import BoxOutputs, Head
from bghr_jax.models.layers import FeatureMap
from bghr_jax.models.resnet import ResNet
from bghr_jax.ops.xla import portable_convolutions

Variables = dict[str, Any]  # the collections `params` and `fixed`

MEAN_COLOUR = np.array([123.675, 116.28, 103.53], np.float32)
_COLOUR_SPREAD = np.array([58.395, 57.12, 57.375], np.float32)


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """The defaults are the paper's network."""

    # The backbone's pretrained weights: a Hugging Face name, a safetensors file, or `none`.
    weights: str | None = "timm/resnet50.tv_in1k"
    # The channels of each of 2 to 4 ResNet stages.
    stage_widths: tuple[int, ...] = (64, 128, 256, 512)
    # The residual blocks in each stage. The first, which does not stride, may have none.
    stage_blocks: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True  # bottleneck blocks, as in ResNet-50; off, basic ones, as in ResNet-18
    pretrained_stages: int = 4  # the stages that load `weights`; later ones start at random
    frozen_stages: int = 1  # the first stages that are not trained; above 0, nor is the stem
    width: int = 256  # the channels of the FPN and the head
    levels: int = 5  # the FPN's levels, at strides 8, 16 and so on
    tower_depth: int = 4  # the convolutions in each tower of the head
    group_norm: bool = True  # GroupNorm in the towers
    shared_tower: bool = False  # one tower for both classes and boxes
    # The type that the network computes in. `auto` is bfloat16 on an accelerator. On a CPU it is
    # float32, but a new run takes bfloat16 if the CPU has it and `width` is 256 or more.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(8 << level for level in range(self.levels))


class Outputs(NamedTuple):
    logits: Float[Array, "classified cells classes"]
    raw_boxes: Float[Array, "b cells channels"]
    maps: tuple[FeatureMap, FeatureMap]  # at strides 4 and 8, for `Network.correct`


class Network(nn.Module):
    config: NetworkConfig
    classes: int
    box: BoxOutputs
    corrects: bool = False

    def setup(self) -> None:
        c = self.config
        self.backbone = ResNet(c.stage_widths, c.stage_blocks, c.bottleneck, c.frozen_stages)
        self.pyramid = Pyramid(c.width, c.levels)
        self.head = Head(self.classes, self.box, c.tower_depth, c.group_norm, c.shared_tower)
        self.corrector = Corrector(self.classes, strides=(4, 8))

    def __call__(self, images: Shaped[Array, "b h w 3"], classified: int | None = None) -> Outputs:
        """Runs on RGB from 0 to 255. Only the first `classified` images get class logits."""
        chex.assert_shape(images, (None, None, None, 3))
        chex.assert_is_divisible(math.gcd(*images.shape[1:3]), 32)
        precision: str = self.config.precision
        if precision == "auto":
            precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        stages = self.backbone(((images - MEAN_COLOUR) / _COLOUR_SPREAD).astype(precision))
        levels = self.pyramid(stages[1:])
        return Outputs(*self.head(levels, classified or images.shape[0]), (stages[0], levels[0]))

    def correct(
        self, maps: tuple[FeatureMap, FeatureMap], boxes: Float[Array, "b n 5"]
    ) -> tuple[Float[Array, "b n classes"], Float[Array, "b n 5"]]:
        return self.corrector(maps, boxes)

    @nn.nowrap
    def random_variables(self, seed: int) -> Variables:
        """Fresh weights, as NumPy arrays."""

        def every_layer(network: Network) -> None:
            outputs = network(jnp.zeros((1, 32, 32, 3)))
            if network.corrects:
                network.correct(outputs.maps, jnp.ones((1, 1, 5)))

        with portable_convolutions(True):
            variables = jax.jit(nn.init(every_layer, self))(jax.random.key(seed, impl="rbg"))
        return jax.tree.map(np.array, variables)
