"""The translation of JAX to ONNX, on what the shipped networks leave untried."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from bghr_jax.export.onnx_graph import Graph
from bghr_jax.export.onnx_rules import RULES
from bghr_jax.swarm import pso

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


class Output(NamedTuple):
    y: jax.Array


def translate(function):
    model = Graph(RULES).to_model(lambda x: Output(function(x)), {"x": X})
    return onnxruntime.InferenceSession(model.SerializeToString())


def swarm(x):
    bounds = pso.Bounds(np.full(4, -3.0), np.full(4, 3.0), np.arange(4) == 0)
    return pso.maximise(jax.random.key(0), lambda p: -(p**2).sum(1), bounds, x, iterations=3).best


FUNCTIONS = {
    "quadrants": lambda x: jnp.atan2(jnp.floor(x), jnp.floor(x.T.reshape(6, 4))),
    "activations": lambda x: (
        jax.nn.gelu(x) + jax.nn.softplus(x) + jax.nn.softmax(x) + abs(x) ** 1.5
    ),
    "outside": lambda x: jnp.take(x, (4 * x[0]).astype(int) + 5, 0, mode="fill", fill_value=9),
    "sorting": lambda x: x[jnp.argsort(-x[:, 0])],
    "windows": lambda x: jax.vmap(lambda at: jax.lax.dynamic_slice(x, at, (2, 3)))(
        (3 * x[:, :2]).astype(int)
    ),
    "swarms": lambda x: jax.vmap(swarm)(x.reshape(2, 3, 4)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_onnxruntime_agrees_with_jax(name):
    [y] = translate(FUNCTIONS[name]).run(None, {"x": X})
    np.testing.assert_allclose(y, jax.jit(FUNCTIONS[name])(X), atol=1e-5)


def test_what_has_no_rule_is_refused():
    with pytest.raises(NotImplementedError, match="reduce_window_max"):
        translate(lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, (2, 2), (1, 1), "SAME"))
