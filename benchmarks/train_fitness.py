"""Trains the network that is refine's fitness, on generated shapes alone.

python -m benchmarks.train_fitness      replaces bghr_jax/refining/network.npz
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from benchmarks import shapes
from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.geometry.family import box_at
from bghr_jax.refining import batching, network
from bghr_jax.refining.crops import Patch, cut_patch, to_patch
from bghr_jax.refining.maps import feature_maps
from bghr_jax.swarm.consensus import displace, offsets_from

EXAMPLES, STEPS, BATCH = 56_000, 14_000, 32
FAR, NEAR = 18, 14  # boxes that fit an example's label, and boxes round its true one
SOFTNESS = 0.03  # the IoU that is worth one unit of log odds


class Example(NamedTuple):
    """In its patch's frame."""

    maps: Array
    scale: Array
    label: Array
    box: Array
    fill: Array
    round: Array


def examples(seed: int, count: int) -> Example:
    rng = np.random.default_rng(seed)

    def one() -> tuple:
        image, hbox, box, *facts = shapes.generate(rng)
        hbox = hbox + rng.normal(0, 0.03 * rng.random(), 4) * np.tile(hbox[2:] - hbox[:2], 2)
        with open_image(image, PixelScaling()) as raster:
            patch = cut_patch(raster.read, raster.size, hbox)
        return patch, to_patch(box, hbox), *facts

    def example(patch: Patch, *facts: Array) -> Example:
        return Example(feature_maps(patch), patch.scale, patch.label, *facts)

    rows = batching.stream(example, (one() for _ in range(count)))
    return Example(*map(np.stack, zip(*rows, strict=True)))


def rivals(key: PRNGKeyArray, label: Float[Array, " 2"], true: Float[Array, " 5"]) -> Array:
    """What a search would try: boxes that fit the label or the true hull, and near misses."""
    even, normal = jax.random.split(key)
    u, z = jax.random.uniform(even, (FAR + NEAR, 3)), jax.random.normal(normal, (FAR + NEAR, 5))
    hull = geometry.box_to_hbox(true)
    hull = hull[2:] - hull[:2]
    turns = 2 * (jnp.arange(FAR) + u[:FAR, 0]) / FAR - 1
    sides = label + u[:FAR, 1:2] * (hull - label)
    far = box_at(turns, sides * jnp.exp(0.02 * z[:FAR, 2:4]), 1 + 0.6 * u[:FAR, 2] ** 4)
    far = far.at[:, :2].set(true[:2] * u[:FAR, 1:2] + 0.5 * z[:FAR, :2])
    spread = jnp.array([0.04, 0.1, 0.1, 0.25, 0.25 * true[3] / true[2]])
    near = displace(true, z[FAR:] * spread * np.linspace(0.1, 1.3, NEAR)[:, None])
    return jnp.vstack([far, geometry.canonical(near)])


def loss(weights: network.Weights, key: PRNGKeyArray, example: Example) -> Array:
    """The odds should go to the boxes that overlap the true one most. The other heads are heard
    only where a box is near it."""
    boxes = rivals(key, example.label, example.box)
    ious = geometry.rotated_iou(boxes, example.box)
    opinion = network.judge(weights, example.maps, example.scale, boxes)
    ranking = sum(
        optax.kl_divergence(
            jax.nn.log_softmax(opinion.log_odds[:n]), jax.nn.softmax(ious[:n] / SOFTNESS)
        )
        for n in (FAR, FAR + NEAR)
    )
    longer, wider, turn = jax.vmap(offsets_from, (0, None))(boxes, example.box[None])[:, 0, 2:].T
    others = (
        40 * optax.huber_loss(opinion.longer, longer, delta=0.1)
        + 10 * optax.huber_loss(opinion.wider, wider, delta=0.2)
        + 20 * optax.huber_loss(opinion.skew, turn * boxes[:, 2] / boxes[:, 3], delta=0.1)
        + 15 * (opinion.fill - example.fill) ** 2
        - jnp.log(abs(1 - example.round - opinion.round) + 1e-4)
    )
    return ranking + 10 * ((opinion.iou - ious) ** 2).mean() + others @ jax.nn.softmax(ious / 0.2)


def train(data: Example, steps: int) -> network.Weights:
    rng = np.random.default_rng(0)
    weights = {
        name: np.float32(
            rng.normal(size=shape) * (0.1 if "bias" in name else 1) / np.sqrt(shape[0])
        )
        for name, shape in network.SHAPES.items()
    }
    rate = optax.warmup_cosine_decay_schedule(0, 4e-3, 100, steps)
    muon = optax.contrib.muon(rate, weight_decay=0.05, consistent_rms=0.2)
    optimiser = optax.chain(optax.clip_by_global_norm(2), muon)

    @jax.jit
    def step(weights: network.Weights, state: optax.OptState, index: int, batch: Example) -> tuple:
        keys = jax.random.split(jax.random.key(index), BATCH)
        losses = jax.vmap(loss, (None, 0, 0))
        value, grads = jax.value_and_grad(lambda w: losses(w, keys, batch).mean())(weights)
        updates, state = optimiser.update(grads, state, weights)
        return optax.apply_updates(weights, updates), state, value

    state, values = optimiser.init(weights), []
    for index in range(steps):
        rows = rng.integers(len(data.box), size=BATCH)
        weights, state, value = step(
            weights, state, index, Example(*(column[rows] for column in data))
        )
        values.append(float(value))
        if (index + 1) % 1000 == 0:
            print(f"step {index + 1}: loss {np.mean(values[-1000:]):.3f}", flush=True)
    return weights


if __name__ == "__main__":
    trained = train(examples(0, EXAMPLES), STEPS)
    np.savez(network.WEIGHTS, **{name: np.float16(value) for name, value in trained.items()})
