import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy

from bghr_jax.errors import InputError
from bghr_jax.models import BoxOutputs, Network, NetworkConfig
from bghr_jax.models.pretrained import with_pretrained_backbone

WIDTHS, BLOCKS = (8, 16), (1, 2)


class Torchvision:
    """torchvision's ResNet in NumPy, channels first, which invents each weight as it needs it."""

    def __init__(self, bottleneck):
        self.bottleneck, self.state, self.rng = bottleneck, {}, np.random.default_rng(0)

    def __call__(self, image):
        x = ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
        x = self.layer(x, "conv1", "bn1", WIDTHS[0], 7, 2).clip(0)
        x, stages = windows(x, 3, 2, -np.inf).max((3, 4)), []
        for stage, (width, blocks) in enumerate(zip(WIDTHS, BLOCKS, strict=True), 1):
            for block in range(blocks):
                x = self.block(x, f"layer{stage}.{block}.", width, 1 + (stage > 1 and not block))
            stages.append(x.transpose(1, 2, 0))
        return stages

    def block(self, x, name, width, stride):
        basic = (width, 3, stride), (width, 3, 1)
        layers = (
            ((width, 1, 1), (width, 3, stride), (4 * width, 1, 1)) if self.bottleneck else basic
        )
        y = x
        for i, layer in enumerate(layers, 1):
            y = self.layer(y.clip(0), f"{name}conv{i}", f"{name}bn{i}", *layer)
        if y.shape != x.shape:
            x = self.layer(x, f"{name}downsample.0", f"{name}downsample.1", len(y), 1, stride)
        return (x + y).clip(0)

    def layer(self, x, conv, norm, width, size, stride):
        kernel = self.rng.normal(0, 1 / size / len(x) ** 0.5, (width, len(x), size, size))
        scale, bias, mean, var = self.rng.uniform([0.5, -1, -1, 0.5], [2, 1, 1, 2], (width, 4)).T
        scale[0], var[0] = 3e-3, 1e-30  # as in the real weights, where the epsilon matters
        values = {"weight": scale, "bias": bias, "running_mean": mean, "running_var": var}
        self.state |= {f"{conv}.weight": kernel} | {f"{norm}.{k}": v for k, v in values.items()}
        y = np.einsum("chwij,kcij->hwk", windows(x, size, stride, 0), kernel)
        return ((y - mean) / np.sqrt(var + 1e-5) * scale + bias).transpose(2, 0, 1)

    def save(self, path):
        state = {name: np.ascontiguousarray(v, np.float32) for name, v in self.state.items()}
        safetensors.numpy.save_file(state, path)


def windows(x, size, stride, fill):
    x = np.pad(x, [(0, 0)] + [(size // 2, size // 2)] * 2, constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def blank(path, bottleneck=True, **changes):
    config = NetworkConfig(str(path), WIDTHS, BLOCKS, bottleneck, width=32, levels=1, tower_depth=1)
    network = Network(dataclasses.replace(config, **changes), 1, BoxOutputs(5))
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.uint8))
    return network, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


@pytest.fixture
def weights(tmp_path):
    source = Torchvision(bottleneck=True)
    source(np.zeros((32, 32, 3)))
    source.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("bottleneck", [False, True])
def test_the_port_gives_the_source_models_features(bottleneck, tmp_path):
    image = np.random.default_rng(1).integers(0, 256, (96, 128, 3), np.uint8)
    source = Torchvision(bottleneck)
    expected = source(image)
    source.save(tmp_path / "model.safetensors")
    network, variables = blank(tmp_path / "model.safetensors", bottleneck)

    @jax.jit
    def stages(variables, images):
        _, seen = network.apply(variables, images, capture_intermediates=True)
        return seen["intermediates"]["backbone"]["__call__"][0]

    found = stages(with_pretrained_backbone(variables, network.config), image[None])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs, atol=3e-5 * theirs.max())


def test_later_stages_keep_their_fresh_weights(weights):
    network, variables = blank(weights, pretrained_stages=1)
    loaded = with_pretrained_backbone(variables, network.config)
    assert loaded["fixed"]["backbone"]["layer1_0"]["conv1"]["kernel"].all()
    assert not any(leaf.any() for leaf in jax.tree.leaves(loaded["params"]))


def test_weights_of_another_network_are_refused(weights):
    network, variables = blank(weights, bottleneck=False)
    with pytest.raises(InputError, match=r"model.safetensors: no layer\d.* that fits"):
        with_pretrained_backbone(variables, network.config)


def test_a_cut_file_is_refused(weights):
    weights.write_bytes(weights.read_bytes()[:1000])
    network, variables = blank(weights)
    with pytest.raises(InputError, match="not a safetensors file"):
        with_pretrained_backbone(variables, network.config)
