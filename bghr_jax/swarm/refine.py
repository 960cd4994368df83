"""The search for one label's rotated box: a grid, a swarm that starts from it, and least risk."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bghr_jax import geometry
from bghr_jax.geometry.boxes import Array, namespace
from bghr_jax.swarm import cues, pso
from bghr_jax.swarm.family import box_at
from bghr_jax.swarm.patches import Patch

TURNS = np.linspace(-1, 1, 97, dtype=np.float32)  # the grid; its middle is the label itself
LOG_ASPECTS = np.linspace(0, 3, 31, dtype=np.float32)  # where a class's prior is tabulated
PARTICLES, ITERATIONS = 16, 9
UPRIGHT_BONUS = 1.5  # many objects are labelled exactly upright
HINT_STRENGTH = 7.0  # of a detector's box at weight 1, against the image
_HINT_TOLERANCE = 0.1  # the divergence from a hint at which its pull starts to fade
_HIDDEN = 0.04  # how far a box may run on past the image's border: one deviation, in label sizes
_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)
DRAWS = 12  # from the grid, and as many again from the swarm
_NEAR = 0.6  # the IoU above which a draw is blended into the best one

# A particle is a turn, and the errors in the label's four sides in standard deviations.
_REACH = np.array([1, 3, 3, 3, 3], np.float32)
GRID = np.pad(TURNS[:, None], ((0, 0), (0, 4)))
_SCATTER = np.random.default_rng(0).normal(size=(PARTICLES, 5)).clip(-2, 2) * [0, 1, 1, 1, 1]


class ClassModel(NamedTuple):
    """What the labels and pixels of one class have shown about it."""

    weights: Float[Array, " cues"] = cues.GENERIC_WEIGHTS
    aspect_prior: Float[Array, " aspects"] = -0.15 * LOG_ASPECTS**2  # log odds
    roundness: Float[Array, ""] = 1.0  # see `family`
    noise: Float[Array, ""] = 0.01  # in a label's sides, as a share of its size
    caution: Float[Array, ""] = 0.0  # the lead in fitness that a box needs over its label


class Fit(NamedTuple):
    box: Float[Array, "*n 5"]
    confidence: Float[Array, "*n"]  # the IoU to expect with the true box


def prior(
    boxes: Float[Array, "*n 5"], aspect_prior: Float[Array, " aspects"], hint: Float[Array, "*#n 3"]
) -> Float[Array, "*n"]:
    """The log odds of each box before the image is seen. Takes NumPy arrays too."""
    xp = namespace(boxes)
    log_aspect, off = xp.log(boxes[..., 2] / boxes[..., 3]), boxes[..., 4] - hint[..., 1]
    # The KL divergence from the hint, both having one centre and area: the label fixes those.
    same, crossed = xp.cosh(log_aspect - hint[..., 0]), xp.cosh(log_aspect + hint[..., 0])
    divergence = same + (crossed - same) * xp.sin(off) ** 2 - 1
    pull = HINT_STRENGTH * hint[..., 2] * xp.log1p(divergence / _HINT_TOLERANCE)
    nearest = xp.clip(log_aspect, 0, LOG_ASPECTS[-1])[..., None]
    tents = xp.maximum(1 - abs(nearest - LOG_ASPECTS) / LOG_ASPECTS[1], 0)  # interpolates
    return tents @ aspect_prior - pull


class Problem(NamedTuple):
    """One label's fitness."""

    patch: Patch
    model: ClassModel
    maps: Array

    def boxes(self, particles: Float[Array, "n 5"]) -> Float[Array, "n 5"]:
        error = particles[:, 1:] * self.model.noise * jnp.tile(self.patch.label, 2)
        hidden = abs(particles[:, 1:]) * (_HIDDEN * self.patch.label.max() * _OUTWARDS)
        error = jnp.where(self.patch.cut, hidden, error)
        low, high = error[:, :2], error[:, 2:]
        boxes = box_at(particles[:, 0], self.patch.label + high - low, self.model.roundness)
        return jnp.hstack([(low + high) / 2, boxes[:, 2:]])

    def fitness(self, particles: Float[Array, "n 5"]) -> Float[Array, " n"]:
        """The log of the posterior density, up to a constant."""
        boxes = self.boxes(particles)
        image = cues.measure(self.maps, boxes) @ self.model.weights
        label = -(particles[:, 1:] ** 2).sum(axis=1) / 2
        return image + label + prior(boxes, self.model.aspect_prior, self.patch.hint)


def refine_patch(patch: Patch, model: ClassModel) -> Fit:
    """One label's rotated box, in its patch's frame. Every label gets the same random draws."""
    problem = Problem(patch, model, cues.feature_maps(patch))
    grid = jnp.asarray(GRID)
    scores = problem.fitness(grid) + UPRIGHT_BONUS * (TURNS == 0)
    start = draw(grid, 0.7 * scores, PARTICLES) + _SCATTER
    bounds = pso.Bounds(-_REACH, _REACH)
    swarm = pso.maximise(
        jax.random.key(0), problem.fitness, bounds, start, iterations=ITERATIONS, speed_limit=0.1
    ).swarm
    # The swarm gathers on one peak, so the grid's draws speak for the others. The grid takes the
    # label as exact, so the slacker the labels, the less it is heard.
    draws = [draw(grid, scores, DRAWS), draw(swarm.best_positions, swarm.best_fitness, DRAWS)]
    share = jnp.interp(model.noise, np.array([0.008, 0.022]), np.array([0.3, 0.95]))
    weights = jnp.repeat(jnp.stack([1 - share, share]), DRAWS) / DRAWS
    return least_risk(problem, jnp.vstack(draws), weights, scores, swarm.best_fitness.max())


def least_risk(
    problem: Problem,
    draws: Float[Array, "n 5"],
    weights: Float[Array, " n"],
    grid: Float[Array, " turns"],
    top: Float[Array, ""],
) -> Fit:
    """The draw with the highest mean IoU with the others, blended with those near it; or else the
    label, if that does as well or the image gives no reason to leave it.

    `grid` holds the scores along `TURNS`, and `top` is the best fitness found.
    """
    patch, model, _ = problem
    label = jnp.zeros(5).at[2:4].set(patch.label)
    choices = jnp.vstack([label, problem.boxes(draws)])
    overlaps = geometry.rotated_iou(choices[:, None], choices[1:])
    expected = overlaps @ weights
    lead = grid.max() - grid[len(grid) // 2]
    best = jnp.where(lead > model.caution, expected.argmax(), 0)
    near = weights * jnp.maximum(overlaps[best] - _NEAR, 0)
    box = jnp.where(best == 0, label, problem.boxes(near[None] @ draws / near.sum())[0])
    return Fit(box, jnp.clip(expected[best] - _doubt(box, problem, top), 0.01, 1))


def _doubt(box: Float[Array, " 5"], problem: Problem, top: Float[Array, ""]) -> Float[Array, ""]:
    """IoU lost to what the draws cannot show: a poor fit, coarse pixels, a squat shape, a slack
    or hugging label, and the border."""
    patch, model, _ = problem
    short, tilt = box[2:4].min(), abs(jnp.sin(2 * box[4]))
    return (
        # The label itself fixes an upright box.
        tilt * (0.145 + 2 * model.noise - 0.01 * jnp.clip(top, 0, 14))
        + 0.28 / (short * patch.scale + 1)
        + 0.035 * (1.1 - jnp.minimum(jnp.log(box[2:4].max() / short), 2))
        + 2.5 * model.noise
        + 0.15 * (model.roundness - 1)
        + 0.05 * patch.cut.max()
    )


def draw(
    items: Float[Array, "n d"], scores: Float[Array, " n"], count: int
) -> Float[Array, "count d"]:
    """Items at even steps through the softmax of their scores."""
    steps = (np.arange(count)[:, None] + 0.5) / count
    return items[(jnp.cumsum(jax.nn.softmax(scores)) < steps).sum(axis=1)]
