import jax
import numpy as np

from bghr_jax.config import Config, override
from bghr_jax.training.optimiser import build_optimiser


def test_muon_evens_out_a_hidden_kernel_s_update_and_leaves_the_outputs_to_adamw():
    changes = {"train.optimiser": "muon", "train.weight_decay": 0, "network.weights": None}
    optimiser = build_optimiser(override(Config(), changes), 100)
    matrix = np.random.default_rng(0).normal(size=(72, 4)) * [1, 0.3, 0.1, 0.03]
    layer = {"kernel": np.float32(matrix).reshape(3, 3, 8, 4), "bias": np.ones(4, np.float32)}
    tree = {"head": {"Conv_0": layer, "box": layer}}
    updates = jax.jit(optimiser.update)(tree, optimiser.init(tree), tree)[0]["head"]
    assert np.linalg.cond(matrix) > 25
    assert np.linalg.cond(updates["Conv_0"]["kernel"].reshape(72, 4)) < 2
    assert (
        np.ptp(abs(updates["Conv_0"]["kernel"]))
        > 1e-5
        > 1e3 * np.ptp(abs(updates["box"]["kernel"]))
    )
