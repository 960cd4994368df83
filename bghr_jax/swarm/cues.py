"""What the image says about a box: simple measures, averaged over zones of the box's own frame."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from bghr_jax.swarm.patches import SIDE, Patch

# Where a box is sampled, in half sides from its centre; each on both sides of the centre.
_ALONG = np.array([0.12, 0.37, 0.62, 0.85, 1.0, 1.18])
_ACROSS = np.array([0.15, 0.42, 0.66, 0.85, 1.0, 1.16, 1.4, 1.7])
ZONES = {
    "core": np.s_[:3, :2],
    "inner": np.s_[:3, 2:4],
    "edge": np.s_[:3, 4:5],
    "near": np.s_[:4, 5:6],
    "flank": np.s_[:4, 6:],
    "tip": np.s_[3:4, :3],
    "end": np.s_[4:5, :3],
    "beyond": np.s_[5:, :4],
    "corner": np.s_[3:5, 3:5],
}
MEASURES = ("parallel", "taper", "texture", "tone", "asymmetry", "variation")

_GENERIC = {
    "parallel": {"inner": 2, "edge": 1, "near": 1, "end": -1.5},
    "taper": {"tip": 1},
    "texture": {"core": 1.5, "inner": 1.5},
    "tone": {"near": -1.5, "end": -1},
    "asymmetry": {"end": -1},
    "variation": {"core": -2, "edge": -2},
}
GENERIC_WEIGHTS = np.array([_GENERIC[m].get(z, 0) for m in MEASURES for z in ZONES], np.float32)

_U, _V = (
    g.ravel() for g in np.meshgrid(np.r_[_ALONG, -_ALONG], np.r_[_ACROSS, -_ACROSS], indexing="ij")
)
_LEVELS = 24  # steps of a byte to one unit of a map


def _zone_mean(zone: tuple[slice, slice]) -> Float[np.ndarray, " points"]:
    quarter = np.zeros((len(_ALONG), len(_ACROSS)), np.float32)
    quarter[zone] = 1
    return np.tile(quarter, (2, 2)).ravel() / (4 * quarter.sum())


_POOL = np.stack([_zone_mean(zone) for zone in ZONES.values()], axis=1)


def feature_maps(patch: Patch) -> Int32[Array, " pixels"]:
    """Edge direction (two maps), edge strength and tone, a byte each, so one gather reads all."""
    colours = jnp.moveaxis(patch.pixels, -1, 0) / 255
    x = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
    y = x[:, None]
    left, top, right, bottom = patch.image
    visible = (x > left) & (x < right) & (y > top) & (y < bottom)
    x, y = 2 * x / patch.label[0], 2 * y / patch.label[1]
    ring = jnp.maximum(abs(x), abs(y))
    centre = jnp.exp(-4 * x**2) * jnp.exp(-4 * y**2) * visible
    nearby, outside = (ring < 1.3) * visible, (ring > 0.95) * (ring < 1.8) * visible

    def mean(values: Array, weights: Array) -> Array:
        return (values * weights).sum() / (weights.sum() + 1e-6)

    dy, dx = jnp.gradient(colours, axis=(1, 2))
    xx, yy, xy = (dx * dx).mean(0), (dy * dy).mean(0), (dx * dy).mean(0)
    energy = xx + yy + 1e-7
    strength = jnp.sqrt(jnp.sqrt(energy))
    strength = visible * strength / (mean(strength, nearby) + 1e-6)
    tone = colours.mean(0) - mean(colours.mean(0), nearby)
    tone /= jnp.sqrt(mean(tone**2, nearby)) + 0.01
    tone *= jnp.sign(mean(tone, centre) - mean(tone, outside))
    maps = (strength * (xx - yy) / energy, strength * 2 * xy / energy, strength, tone)
    levels = [jnp.round(jnp.clip(m * _LEVELS, -127, 127)).astype(jnp.int32) for m in maps]
    return sum((level & 255) << 8 * i for i, level in enumerate(levels)).ravel()


def measure(maps: Int32[Array, " pixels"], boxes: Float[Array, "n 5"]) -> Float[Array, "n cues"]:
    """Every measure in every zone of each box."""
    cx, cy, w, h, angle = boxes.T[..., None]
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    frame = (cx + SIDE / 2, w * cos / 2, -h * sin / 2, cy + SIDE / 2, w * sin / 2, h * cos / 2)

    def gather(x0, xu, xv, y0, yu, yv):
        x = jnp.clip(x0 + xu * _U + xv * _V, 0, SIDE - 1).astype(jnp.int32)
        y = jnp.clip(y0 + yu * _U + yv * _V, 0, SIDE - 1).astype(jnp.int32)
        return maps.at[y * SIDE + x].get(mode="promise_in_bounds", wrap_negative_indices=False)

    words = jax.lax.cond(
        w[0, 0] > 0, gather, lambda *_: jnp.zeros((len(w), len(_U)), jnp.int32), *frame
    )
    level, slant, strength, tone = (
        ((words << 24 - 8 * i) >> 24).astype(jnp.float32) for i in range(4)
    )
    cos2, sin2 = cos**2 - sin**2, 2 * cos * sin
    signed = _POOL * np.sign(_U * _V)[:, None].astype(np.float32)
    lines = tone.reshape(len(w), 2, len(_ALONG), 2, len(_ACROSS))
    asymmetry = abs(lines - lines[:, :, :, ::-1]).reshape(tone.shape)
    variation = abs(lines - lines[:, :, :4].mean(axis=(1, 2), keepdims=True)).reshape(tone.shape)
    cues = [
        -(level @ _POOL * cos2 + slant @ _POOL * sin2),
        slant @ signed * cos2 - level @ signed * sin2,
        strength @ _POOL,
        tone @ _POOL,
        asymmetry @ _POOL,
        variation @ _POOL,
    ]
    return jnp.concatenate(cues, axis=1) / _LEVELS
