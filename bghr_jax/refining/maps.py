"""What a patch shows at each pixel, and those maps as seen from a box's own frame."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from bghr_jax.geometry.boxes import columns
from bghr_jax.refining.crops import SIDE, Patch

# Where a quarter of a box is sampled, in half sides from its centre.
_ALONG = np.array([0.13, 0.4, 0.66, 0.86, 1.0, 1.16], np.float32)
_ACROSS = np.array([0.17, 0.48, 0.72, 0.88, 1.02, 1.2, 1.55, 2.3], np.float32)
_MIRRORS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]], np.float32)
_U = _MIRRORS[:, :1] * np.repeat(_ALONG, len(_ACROSS))
_V = _MIRRORS[:, 1:] * np.tile(_ACROSS, len(_ALONG))
VIEW = 8 * len(_ALONG) * len(_ACROSS)  # numbers for each quarter

_BITS, _LEVELS = 6, 11  # of each map in a word; steps to one unit of a map
_OFFSETS = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
_SMOOTH = np.exp(-((_OFFSETS[:, None] - _OFFSETS) ** 2) / (2 * 1.0**2))
_SMOOTH = np.where(_SMOOTH > 1e-3, _SMOOTH, 0) / _SMOOTH.sum(axis=1, keepdims=True)
_TONES = np.linspace(-2, 2, 6, dtype=np.float32)


def feature_maps(patch: Patch) -> Int32[Array, " pixels"]:
    """Edge direction (two maps), edge strength, tone and likeness to the object, packed so that
    one gather reads them all. A word is 0 where nothing can be seen."""
    left, top, right, bottom = jnp.clip(patch.image, 1 - SIDE / 2, SIDE / 2 - 1)
    x, y = _OFFSETS, _OFFSETS[:, None]
    visible = (x > left) & (x < right) & (y > top) & (y < bottom)
    x, y = 2 * x / patch.label[0], 2 * y / patch.label[1]
    ring = jnp.maximum(abs(x), abs(y))
    middle = jnp.maximum(1 - x**2, 0) ** 2 * jnp.maximum(1 - y**2, 0) ** 2
    weights = _sparse(jnp.stack([ring < 1.3, middle, (ring > 1) & (ring < 2)]) * visible)
    nearby, centre, outside = weights / (weights.sum(axis=1, keepdims=True) + 1e-6)

    # Tone lies along the main axis of the colours, and rises towards the object.
    colours = jnp.moveaxis(patch.pixels, 2, 0) / 255
    colours -= (_sparse(colours) @ nearby)[:, None, None]
    few = _sparse(colours)
    covariance = (few * nearby) @ few.T
    spread = covariance / (jnp.trace(covariance) + 1e-12)
    axis = spread @ spread @ spread @ (few @ (centre - outside) + 1e-5)
    axis = (axis / jnp.sqrt(axis @ axis + 1e-30))[:, None, None]
    tone = sum(axis * colours)
    tints = 2 * (colours - axis * tone)  # faint as a rule, but telling

    dy, dx = _slopes(axis * tone + tints)
    xx, xy, yy = map(sum, (dx * dx, dx * dy, dy * dy))
    level, slant, energy = _SMOOTH @ jnp.stack([xx - yy, 2 * xy, xx + yy]) @ _SMOOTH.T
    energy += 2e-5  # about a grey level a pixel, so that noise in a flat patch has no direction
    strength = jnp.sqrt(jnp.sqrt(energy))
    strength /= _sparse(strength) @ nearby + 1e-6
    contrast = jnp.sqrt(jnp.trace(covariance)) + 0.015
    tone /= contrast
    looks = [
        *(jnp.maximum(1 - abs(tone - t) / 0.8, 0) for t in _TONES),
        *tints / contrast,
        strength,
    ]
    maps = [strength * level / energy, strength * slant / energy, strength, tone]
    maps.append(2 * _likeness(looks, centre, outside))
    top = 2 ** (_BITS - 1) - 1
    levels = [jnp.round(jnp.clip(m * _LEVELS, -top, top)).astype(jnp.int32) for m in maps]
    words = sum((level & 2**_BITS - 1) << _BITS * i for i, level in enumerate(levels))
    return jnp.where(visible, words | 1 << _BITS * len(maps), 0).ravel()


def _sparse(maps: Float[Array, "*n side side"]) -> Float[Array, "*n few"]:
    """A quarter of the pixels, which is enough for statistics."""
    return maps[..., ::2, ::2].reshape(*maps.shape[:-2], -1)


def _slopes(maps: Float[Array, "n side side"]) -> tuple[Array, Array]:
    padded = jnp.pad(maps / 2, ((0, 0), (1, 1), (1, 1)), "edge")
    return padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1], padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]


def _likeness(
    looks: list[Float[Array, "side side"]],
    centre: Float[Array, " few"],
    outside: Float[Array, " few"],
) -> Float[Array, "side side"]:
    """A ridge regression to 1 in the label's centre and -1 outside it."""
    both, few = (centre + outside) / 2, _sparse(jnp.stack(looks))
    means = few @ both
    few -= means[:, None]
    gram = (few * both) @ few.T + 0.01 * np.eye(len(looks), dtype=np.float32)
    # Newton-Schulz steps: LAPACK is slow to load.
    start = np.eye(len(looks), dtype=np.float32) / jnp.trace(gram)
    inverse = jax.lax.fori_loop(0, 8, lambda _, x: 2 * x - x @ gram @ x, start)
    weights = inverse @ (few @ (centre - outside) / 2)
    return sum(w * look for w, look in zip(weights, looks, strict=True)) - weights @ means


def views(maps: Int32[Array, " pixels"], boxes: Float[Array, "n 5"]) -> Float[Array, "n 4 view"]:
    """The maps at the pixels nearest to fixed points in and round each quarter of each box."""

    def gather(cx: Array, cy: Array, w: Array, h: Array, cos: Array, sin: Array) -> tuple:
        x = jnp.clip(cx + w * cos * _U - h * sin * _V, 0, SIDE - 1).astype(jnp.int32)
        y = jnp.clip(cy + w * sin * _U + h * cos * _V, 0, SIDE - 1).astype(jnp.int32)
        words = maps.at[y * SIDE + x].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return words, cos**2 - sin**2, 2 * cos * sin

    def never(*frame: Array) -> tuple:
        return jnp.zeros((len(boxes), *_U.shape), jnp.int32), *frame[:2]

    # Nothing is fused across a branch. Without one, XLA repeats the gather for every map.
    cx, cy, w, h, angle = (column[:, None, None] for column in columns(boxes))
    frame = (cx + SIDE / 2, cy + SIDE / 2, w / 2, h / 2, jnp.cos(angle), jnp.sin(angle))
    always = jax.lax.optimization_barrier(jnp.array(True))
    words, cos, sin = jax.lax.cond(always, gather, never, *frame)
    level, slant, strength, tone, likeness = (
        ((words << 32 - _BITS * (i + 1)) >> 32 - _BITS).astype(jnp.float32) / _LEVELS
        for i in range(5)
    )
    parallel = -(level * cos + slant * sin)
    skew = (slant * cos - level * sin) * _MIRRORS.prod(axis=1, keepdims=True)
    square = jnp.maximum(abs(parallel) - 3 * abs(skew), 0)  # to within a few degrees
    seen = [parallel, skew, abs(skew), square, strength - (words != 0), tone, likeness, words == 0]
    return jnp.concatenate(seen, axis=-1)
