import dataclasses
import re
from unittest import mock

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from bghr_jax.config import Config
from bghr_jax.models import NetworkConfig, portable_convolutions
from bghr_jax.models.layers import GroupNorm, max_pool, relu
from bghr_jax.supervision import build_method
from bghr_jax.supervision.records import Targets
from bghr_jax.training.input.loader import Batch
from bghr_jax.training.optimiser import build_optimiser
from bghr_jax.training.step import State, build_step

SMALL = NetworkConfig(None, (8, 8), (1, 1), width=64, levels=2, tower_depth=1)
METHOD = build_method(Config().method)
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 128, 128, 3), np.uint8)


def shapes_of(network):
    return jax.eval_shape(network.init, jax.random.key(0), IMAGES[:1, :32, :32])


def test_the_papers_network_has_the_references_parameter_counts():
    shapes = shapes_of(METHOD.network(NetworkConfig(), 15))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 31_922_459
    fixed = jax.tree.leaves_with_path(shapes["fixed"])
    frozen = sum(leaf.size for path, leaf in fixed if path[-1].key not in ("mean", "var"))
    assert frozen == 32_147_803 - 31_922_459


@pytest.fixture(scope="module")
def run():
    """Outputs and gradients of a small network with every kind of layer."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key == "kernel":
            return rng.normal(0, np.prod(leaf.shape[:3]) ** -0.5, leaf.shape).astype(np.float32)
        centre = 0 if path[-1].key in ("bias", "mean") else 1
        return rng.uniform(centre - 0.3, centre + 0.3, leaf.shape).astype(np.float32)

    variables = jax.tree.map_with_path(draw, shapes_of(METHOD.network(SMALL, 3)))

    def run(config):
        def loss(params, images):
            outputs = METHOD.network(config, 3).apply(variables | {"params": params}, images, 1)
            return sum((x**2).mean() for x in outputs[:2]), outputs[:2]

        return jax.jit(jax.grad(loss, has_aux=True))(variables["params"], IMAGES)

    with portable_convolutions(True):
        return run, run(SMALL)


def relative_errors(found, expected):
    norm = np.linalg.norm
    return jax.tree.leaves(jax.tree.map(lambda a, b: norm(a - b) / norm(b), found, expected))


def test_the_tuned_network_gives_the_plain_outputs_and_gradients(run):
    run, (plain_gradients, plain_outputs) = run
    gradients, outputs = run(SMALL)
    assert max(relative_errors(outputs, plain_outputs)) < 2e-5
    assert max(relative_errors(gradients, plain_gradients)) < 1e-3


def test_bfloat16_follows_float32(run):
    run, (plain_gradients, plain_outputs) = run
    gradients, outputs = run(dataclasses.replace(SMALL, precision="bfloat16"))
    chex.assert_trees_all_equal_dtypes((gradients, outputs), (plain_gradients, plain_outputs))
    assert 1e-4 < max(relative_errors(outputs, plain_outputs)) < 0.03
    assert np.median(relative_errors(gradients, plain_gradients)) < 0.05


def test_layers_agree_with_flaxs():
    rng = np.random.default_rng(0)
    x = rng.normal(0.5, 2, (2, 6, 7, 64)).astype(np.float32)
    norm = {"params": dict(zip(("scale", "bias"), rng.random((2, 64), np.float32), strict=True))}

    def ours(x):
        return max_pool(relu(GroupNorm().apply(norm, x)))

    def theirs(x):
        y = nn.relu(nn.GroupNorm(epsilon=1e-5).apply(norm, x))
        return nn.max_pool(y, (3, 3), (2, 2), ((1, 1), (1, 1)))

    results = (jax.jit(jax.value_and_grad(lambda x, f=f: f(x).std()))(x) for f in (ours, theirs))
    chex.assert_trees_all_close(*results, rtol=1e-4, atol=1e-6)


def test_the_step_lowers_for_cuda_in_bfloat16_and_stays_on_the_device():
    config = Config(network=SMALL)
    network = METHOD.network(SMALL, 3)
    no = np.zeros((1, 2, 4), bool)
    targets = Targets(np.ones((1, 2, 4, 5), np.float32), no.astype(int), no + np.float32(1), no, no)
    batch = Batch(IMAGES[None], np.ones((1, 2, 2), np.float32), targets)
    variables = shapes_of(network)
    optimiser = jax.eval_shape(build_optimiser(config, 10).init, variables["params"])
    state = State(np.int32(0), variables["params"], None, optimiser)
    with mock.patch("jax.default_backend", lambda: "gpu"):
        step = jax.jit(build_step(METHOD, network, config, 10))
        traced = step.trace(state, variables["fixed"], batch)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    convolutions = re.findall(r"stablehlo.convolution.*", text)
    assert convolutions
    assert all(line.endswith("xbf16>") for line in convolutions)
    assert not re.search("callback|infeed|outfeed|is_host_transfer", text)

    own = build_step(METHOD, network, config, 10).lower(state, variables["fixed"], batch).as_text()
    assert len(re.findall("jax.buffer_donor|tf.aliasing_output", own)) == len(
        jax.tree.leaves(state)
    )
