"""The translation of JAX to ONNX, on what the shipped networks leave untried."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from bghr_jax.config import Config
from bghr_jax.export.loop_free import FreeShapes
from bghr_jax.export.onnx_graph import Graph
from bghr_jax.export.onnx_rules import RULES
from bghr_jax.geometry import rotated_nms
from bghr_jax.inference.candidates import Found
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
    "many best": lambda x: jax.lax.top_k(
        jnp.floor(abs(x).reshape(-1, 1) * np.arange(170.0)).ravel(), 4000
    )[1],
    "setting": lambda x: x.at[:, 2].set(0).at[(4 * x[0]).astype(int) + 5, 1].set(9),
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
    with pytest.raises(NotImplementedError, match="cumprod"):
        translate(jnp.cumprod)


def test_nms_without_loops_is_the_greedy_one():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 20, 5, -2], [300, 300, 60, 20, 2], (2, 400, 5)).astype(np.float32)
    boxes[1, :30] = [(x, -50, 12, 12, 0) for x in range(0, 240, 8)]  # each overlaps the next
    scores, labels = rng.integers(0, 9, (2, 400)).astype(np.float32), rng.integers(0, 2, (2, 400))
    scores[1, :30], labels[1, :30] = 9, 0
    sizes = jax.export.symbolic_shape("n, m", constraints=["n >= 12"])
    detector = FreeShapes(Config(), ("ship", "tank"), iter(sizes))
    given = {"b": boxes, "s": scores, "l": labels.astype(np.int32)}
    model = Graph(RULES).to_model(lambda *found: detector.nms(Found(*found)), given)
    kept = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    for b, s, label, got, got_scores in zip(boxes, scores, labels, *kept[:2], strict=True):
        keep = rotated_nms(b, s, Config().detect.nms_iou, label) & (s > 0)
        assert np.array_equal(got[got_scores > 0], b[keep][np.argsort(-s[keep], kind="stable")])
