"""The search for one label's rotated box."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bghr_jax import geometry
from bghr_jax.swarm import cues
from bghr_jax.swarm.family import box_at
from bghr_jax.swarm.patches import Patch

TURNS = np.linspace(-1, 1, 121, dtype=np.float32)
HINT_STRENGTH = 3.0


def hint_prior(boxes, hint):
    log_aspect, turn = jnp.log(boxes[..., 2] / boxes[..., 3]), boxes[..., 4] - hint[1]
    divergence = (
        jnp.cosh(log_aspect - hint[0]) * jnp.cos(turn) ** 2
        + jnp.cosh(log_aspect + hint[0]) * jnp.sin(turn) ** 2
        - 1
    )
    return -HINT_STRENGTH * hint[2] * jnp.log1p(divergence / 0.1)


def refine_patch(patch: Patch) -> tuple[Float[Array, " 5"], Float[Array, ""]]:
    boxes = box_at(jnp.asarray(TURNS), patch.label, 1.0)
    fitness = cues.measure(cues.feature_maps(patch), boxes) @ cues.GENERIC_WEIGHTS
    fitness += (TURNS == 0) - 0.2 * jnp.log(boxes[:, 2] / boxes[:, 3]) ** 2
    weights = jax.nn.softmax(1.3 * fitness + hint_prior(boxes, patch.hint))
    draws = boxes[jnp.searchsorted(jnp.cumsum(weights), (np.arange(24) + 0.5) / 24)]
    choices = jnp.concatenate([boxes[60:61], draws])
    expected = geometry.rotated_iou(choices[:, None], draws).mean(axis=1)
    return choices[expected.argmax()], expected.max()
