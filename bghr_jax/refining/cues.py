"""What the image says about a box: simple measures, averaged over zones of the box's own frame."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from bghr_jax.geometry.boxes import columns
from bghr_jax.refining.crops import SIDE, Patch

# Where a box is sampled, in half sides from its centre; each on both sides of the centre.
_ALONG = np.array([0.12, 0.37, 0.62, 0.85, 1.0, 1.18], np.float32)
_ACROSS = np.array([0.15, 0.42, 0.66, 0.85, 1.0, 1.16, 1.4, 1.7], np.float32)
_ZONES = {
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

# The weights that every class starts from; those not named are 0.
_GENERIC: dict[str, dict[str, float]] = {
    # Edges run along the box (negative: across it).
    "parallel": {"corner": 1.5, "end": -2},
    # Edges run along the box to within a few degrees.
    "aligned": {"edge": 1, "flank": 3},
    # Edges close in towards the ends.
    "taper": {"tip": 2},
    # Edges run neither along nor across the box.
    "skew": {"near": -3, "beyond": -1.5},
    # Edges of any direction.
    "texture": {"inner": 2, "tip": 1.5},
    # The object's tone, as against that of its surroundings.
    "tone": {"edge": -1},
    # The tone differs from that at the mirror point across the long axis.
    "asymmetry": {"end": -1},
    # The tone differs from its mean along the box.
    "variation": {"edge": -1.5, "near": -1.5, "end": 1},
}
_SIDE_WEIGHTS = [1, 1.5]  # steps in tone across each long side, and its best line of parallel edges
GENERIC_WEIGHTS = np.array(
    [zones.get(zone, 0) for zones in _GENERIC.values() for zone in _ZONES] + _SIDE_WEIGHTS,
    np.float32,
)

_U = np.repeat(np.r_[_ALONG, -_ALONG], 2 * len(_ACROSS))
_V = np.tile(np.r_[_ACROSS, -_ACROSS], 2 * len(_ALONG))
_LEVELS = 24  # steps of a byte to one unit of a map
_OFFSETS = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2
_SMOOTH = np.exp(-((_OFFSETS[:, None] - _OFFSETS) ** 2) / (2 * 1.1**2))
_SMOOTH = np.where(_SMOOTH > 1e-3, _SMOOTH, 0) / _SMOOTH.sum(axis=1, keepdims=True)


def _zone_mean(zone: tuple[slice, slice]) -> Float[np.ndarray, " points"]:
    quarter = np.zeros((len(_ALONG), len(_ACROSS)), np.float32)
    quarter[zone] = 1
    return np.tile(quarter, (2, 2)).ravel() / (4 * quarter.sum())


# Matrices that average the points into zones, and into lines that run along the box.
_POOL = np.stack([_zone_mean(zone) for zone in _ZONES.values()], axis=1)
_SIGNED_POOL = _POOL * np.sign(_U * _V)[:, None]
_LINES = np.float32((_V[:, None] == np.r_[_ACROSS, -_ACROSS]) & (abs(_U[:, None]) < 1)) / 8


def feature_maps(patch: Patch) -> Int32[Array, " pixels"]:
    """Edge direction (two maps), edge strength and tone, a byte each, so one gather reads all."""
    left, top, right, bottom = patch.image
    x, y = _OFFSETS, _OFFSETS[:, None]
    visible = (x > left) & (x < right) & (y > top) & (y < bottom)
    x, y = 2 * x / patch.label[0], 2 * y / patch.label[1]
    ring = jnp.maximum(abs(x), abs(y))
    regions = [ring < 1.3, jnp.exp(-4 * x**2) * jnp.exp(-4 * y**2), (ring > 0.95) & (ring < 1.8)]
    weights = (jnp.stack(regions) * visible).reshape(3, -1)
    nearby, centre, outside = weights / (weights.sum(axis=1, keepdims=True) + 1e-6)

    # Tone lies along the main axis of the colours, and rises towards the object.
    colours = patch.pixels.reshape(-1, 3).T / 255
    colours -= (colours @ nearby)[:, None]
    covariance = (colours * nearby) @ colours.T
    spread = covariance / (jnp.trace(covariance) + 1e-12)
    axis = spread @ spread @ spread @ (colours @ (centre - outside) + 1e-5)
    tone = axis / jnp.sqrt(3 * axis @ axis + 1e-30) @ colours

    dy, dx = jnp.gradient(tone.reshape(SIDE, SIDE))
    tensor = _SMOOTH @ jnp.stack([dx * dx - dy * dy, 2 * dx * dy, dx * dx + dy * dy]) @ _SMOOTH.T
    level, slant, energy = tensor.reshape(3, -1)
    energy += 1e-5  # about one grey level a pixel, so that noise in a flat patch has no direction
    strength = jnp.sqrt(jnp.sqrt(energy)) * visible.ravel()
    strength /= strength @ nearby + 1e-6
    tone /= jnp.sqrt(tone**2 @ nearby) + 0.01
    maps = jnp.stack([strength * level / energy, strength * slant / energy, strength, tone])
    levels = jnp.round(jnp.clip(maps * _LEVELS, -127, 127)).astype(jnp.int32) & 255
    return levels[0] | levels[1] << 8 | levels[2] << 16 | levels[3] << 24


def measure(maps: Int32[Array, " pixels"], boxes: Float[Array, "n 5"]) -> Float[Array, "n cues"]:
    """The cues of each box, in the order of `GENERIC_WEIGHTS`."""
    parallel, skew, strength, tone = _sample(maps, boxes)
    profile = tone @ _LINES
    rows = tone.reshape(len(boxes), 2 * len(_ALONG), -1)

    def sides(lines: Array) -> Array:
        return lines.reshape(len(boxes), 2, -1)[..., 2:6]

    cues = [
        parallel @ _POOL,
        jnp.maximum(parallel - 2.5 * abs(skew), 0) @ _POOL,
        skew @ _SIGNED_POOL,
        abs(skew) @ _POOL,
        strength @ _POOL,
        tone @ _POOL,
        abs(rows - jnp.roll(rows, len(_ACROSS), axis=2)).reshape(tone.shape) @ _POOL,
        abs(rows - profile[:, None]).reshape(tone.shape) @ _POOL,
        abs(jnp.diff(sides(profile))).sum(axis=2).mean(axis=1, keepdims=True),
        sides(parallel @ _LINES).max(axis=2).mean(axis=1, keepdims=True),
    ]
    return jnp.concatenate(cues, axis=1) / _LEVELS


def measure_patch(patch: Patch, boxes: Float[Array, "n 5"]) -> Float[Array, "n cues"]:
    return measure(feature_maps(patch), boxes)


def _sample(maps: Int32[Array, " pixels"], boxes: Float[Array, "n 5"]) -> list[Array]:
    """At the pixel nearest each point: edges along and oblique to the box, strength and tone."""

    def gather(cx: Array, cy: Array, w: Array, h: Array, cos: Array, sin: Array) -> tuple:
        x = jnp.clip(cx + w * cos * _U - h * sin * _V, 0, SIDE - 1).astype(jnp.int32)
        y = jnp.clip(cy + w * sin * _U + h * cos * _V, 0, SIDE - 1).astype(jnp.int32)
        words = maps.at[y * SIDE + x].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return words, cos**2 - sin**2, 2 * cos * sin

    def never(*frame: Array) -> tuple:
        return jnp.zeros((len(boxes), len(_U)), jnp.int32), *frame[:2]

    # Nothing is fused across a branch. Without one, XLA repeats the gather for every cue.
    cx, cy, w, h, angle = (column[:, None] for column in columns(boxes))
    frame = (cx + SIDE / 2, cy + SIDE / 2, w / 2, h / 2, jnp.cos(angle), jnp.sin(angle))
    always = jax.lax.optimization_barrier(jnp.array(True))
    words, cos, sin = jax.lax.cond(always, gather, never, *frame)
    level, slant, *others = (((words << 24 - 8 * i) >> 24).astype(jnp.float32) for i in range(4))
    return [-(level * cos + slant * sin), slant * cos - level * sin, *others]
