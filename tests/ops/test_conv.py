import jax
import numpy as np
import pytest

from bghr_jax.models import portable_convolutions
from bghr_jax.ops.conv import conv


def with_gradients(x, kernel, stride):
    y, pull_back = jax.vjp(lambda x, kernel: conv(x, kernel, stride).astype(float), x, kernel)
    return y, *pull_back(jax.numpy.sin(jax.numpy.arange(y.size, dtype=y.dtype)).reshape(y.shape))


@pytest.mark.parametrize(
    ("shape", "size", "stride", "outputs"),
    [
        pytest.param((2, 16, 16, 8), 3, 1, 12, id="winograd"),
        pytest.param((3, 13, 18, 8), 3, 1, 12, id="winograd with partial tiles"),
        pytest.param((2, 5, 7, 8), 3, 1, 12, id="small map"),
        pytest.param((2, 1, 1, 8), 3, 2, 12, id="one cell"),
        pytest.param((2, 9, 12, 8), 3, 2, 12, id="strided"),
        pytest.param((2, 9, 12, 32), 3, 1, 3, id="few outputs"),
        pytest.param((2, 9, 12, 8), 1, 2, 12, id="pointwise"),
    ],
)
def test_fast_paths_give_the_built_in_values_and_gradients(shape, size, stride, outputs):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(shape, np.float32)
    kernel = rng.standard_normal((size, size, shape[-1], outputs), np.float32)
    function = jax.jit(with_gradients, static_argnums=2)
    assert "convolution" not in function.lower(x, kernel, stride).as_text()
    fast = function(x, kernel, stride)
    with portable_convolutions(True):
        assert "convolution" in function.lower(x, kernel, stride).as_text()
        plain = function(x, kernel, stride)
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5 * abs(theirs).max())


@pytest.mark.parametrize(
    ("size", "stride", "outputs", "error"),
    [(3, 1, 64, 0.015), (3, 2, 64, 0.005), (1, 1, 96, 0.005)],
)
def test_bfloat16_factors_cost_little_precision(size, stride, outputs, error):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 24, 24, 64), np.float32)
    kernel = rng.standard_normal((size, size, 64, outputs), np.float32)
    function = jax.jit(with_gradients, static_argnums=2)
    half = function(x.astype(jax.numpy.bfloat16), kernel, stride)
    for ours, exact in zip(half, function(x, kernel, stride), strict=True):
        assert 1e-4 < np.linalg.norm(np.float32(ours) - exact) / np.linalg.norm(exact) < error
