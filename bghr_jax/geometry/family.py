"""The rotated boxes that agree with a horizontal label: a curve, with the label itself mid-way.

An object of sides w, h at an angle spans ((w |cos|)^p + (h |sin|)^p)^(1/p) along x, where the
roundness p is 1 for a rectangle and 2 for an ellipse. Write d(a, b) = (a^p - b^p) / (a^p + b^p).
The boxes that span a W x H label are then those on the hyperbola d(w, h) d(cos, sin) = d(W, H).
Neither the angle nor the aspect ratio can trace it alone (a square label fits squares at any angle,
and any aspect ratio at 45 degrees), but the difference of the two factors can.
"""

import math

from jaxtyping import Float

from bghr_jax.geometry.boxes import Array, columns, namespace

MAX_ASPECT = 24.0  # a label that is nearly as thin itself may hold a thinner box


def box_at(
    turn: Float[Array, "*#n"], label: Float[Array, "*#n 2"], roundness: Float[Array, "*#n"] | float
) -> Float[Array, "*n 5"]:
    """The box, centred on 0, that is the label at `turn` 0 and one of its diagonals at -1 and 1."""
    xp, p = namespace(turn, label, roundness), roundness
    width, height = columns(label)
    wide, total = width >= height, width**p + height**p
    flatness = xp.maximum(abs(width**p - height**p) / total, 1e-4)
    thinnest = xp.maximum((MAX_ASPECT**p - 1) / (MAX_ASPECT**p + 1), (2 + flatness) / 3)
    gap = flatness - 1 + abs(turn) * (thinnest - flatness / thinnest + 1 - flatness)
    thinness = (gap + xp.sqrt(gap**2 + 4 * flatness)) / 2
    level = xp.where(turn == 0, 1, xp.minimum(thinness - gap, 1))
    tangent = ((1 - level) / (1 + level)) ** (1 / p)
    sides = total * (1 + level) / 4 * (1 + tangent**2) ** (p / 2)
    w, h = (sides * (1 + thinness)) ** (1 / p), (sides * (1 - thinness)) ** (1 / p)
    angle = xp.where(wide, xp.atan(tangent), math.pi / 2 - xp.atan(tangent))
    return xp.stack([0 * w, 0 * w, w, h, xp.where(turn < 0, -angle, angle)], axis=-1)


def spans(
    boxes: Float[Array, "*#n 5"], roundness: Float[Array, "*#n"] | float
) -> Float[Array, "*n 2"]:
    """The width and height of the label that each box agrees with."""
    xp, p = namespace(boxes, roundness), roundness
    _, _, w, h, angle = columns(boxes)
    cos, sin = abs(xp.cos(angle)), abs(xp.sin(angle))
    sides = [((w * a) ** p + (h * b) ** p) ** (1 / p) for a, b in ((cos, sin), (sin, cos))]
    return xp.stack(sides, axis=-1)
