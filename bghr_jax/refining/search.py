"""The search for one label's rotated box: a grid, a swarm that starts from it, and least risk."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bghr_jax import geometry
from bghr_jax.geometry.boxes import Array
from bghr_jax.refining.class_model import ClassModel
from bghr_jax.refining.confidence import confidence
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.fitness import Problem, prior
from bghr_jax.refining.maps import feature_maps
from bghr_jax.refining.masks import turns_to_own_mask
from bghr_jax.refining.network import Opinion
from bghr_jax.swarm import pso

TURNS = np.linspace(-1, 1, 73, dtype=np.float32)  # the grid
MIDDLE = len(TURNS) // 2  # where it holds the label itself
PARTICLES, ITERATIONS = 16, 6
DRAWS = 12  # from the grid, and as many again from the swarm
# Log odds for the label, if a box would overhang the image. Labelling tools often forbid that, so
# people leave such objects level, and it takes a very clear image to overrule them.
_LEFT_LEVEL = 8.0
_WARY = 0.75  # of the chance that a label is right, so that an image that dissents leaves doubt
_NEAR = 0.6  # the IoU above which a draw is blended into the best one

# A particle is a turn, and the errors in the label's four sides in standard deviations.
_REACH = np.array([1, 3, 3, 3, 3], np.float32)
_SCATTER = np.random.default_rng(0).normal(size=(PARTICLES // 2, 5)).clip(-2, 2) * [0, 1, 1, 1, 1]
_SCATTER = np.hstack([_SCATTER, -_SCATTER]).reshape(PARTICLES, 5)
_OVERHANGS = 2.1 * (np.outer(np.arange(len(TURNS)) - MIDDLE, [0.62, 0.41, 0.62, 0.41]) % 1)

Particles = Float[Array, "n 5"]
Explore = Callable[[Problem, Particles, Float[Array, " n"]], tuple[Particles, Float[Array, " n"]]]


class Fit(NamedTuple):
    """In the patch's frame."""

    box: Float[Array, "*n 5"]  # the one of least risk
    confidence: Float[Array, "*n"]
    agreement: Float[Array, "*n"]  # the box's mean IoU with boxes drawn from the posterior
    opinion: Opinion  # of the grid's boxes, averaged by their chances
    grid: Float[Array, "*n turns 5"]
    log_odds: Float[Array, "*n turns"]  # by the image alone
    chances: Float[Array, "*n turns"]


def fly(problem: Problem, grid: Particles, scores: Float[Array, " n"]) -> tuple[Particles, Array]:
    """Each particle's best place, and its fitness. Every label gets the same random draws."""
    start = draw(grid, jax.nn.softmax(0.7 * scores), PARTICLES)
    start += _SCATTER * jnp.r_[1, 1 - 0.7 * problem.patch.cut]
    bounds = pso.Bounds(-_REACH, _REACH)
    swarm = pso.maximise(
        jax.random.key(0), problem.fitness, bounds, start, iterations=ITERATIONS
    ).swarm
    return swarm.best_positions, swarm.best_fitness


def refine_patch(patch: Patch, model: ClassModel, explore: Explore = fly) -> Fit:
    problem = Problem(patch, model, feature_maps(patch))
    grid = jnp.column_stack([TURNS, _OVERHANGS * patch.cut])
    boxes = problem.boxes(grid)
    opinion = problem.judge(boxes)
    scores = opinion.log_odds + prior(boxes, patch, model)
    found, fitness = explore(problem, grid, scores)

    # The swarm gathers on one peak, so the grid's draws speak for the others. The grid takes the
    # label as exact, so the slacker the labels, the less it is heard.
    chances, merits = jax.nn.softmax(scores), jax.nn.softmax(0.4 * fitness)
    draws = jnp.vstack([draw(grid, chances, DRAWS), draw(found, merits, DRAWS)])
    slack = model.noise + 0.02 * patch.cut.max()
    share = jnp.clip(45 * slack - 0.05, 0.15, 0.9)
    weights = jnp.repeat(jnp.stack([1 - share, share]), DRAWS) / DRAWS
    overhang = _overhang(problem, boxes, chances)
    odds = model.upright * len(TURNS) * chances[MIDDLE]
    odds *= jnp.exp(_LEFT_LEVEL * overhang * (1 - model.hugging))
    upright = odds / (odds + 1 - model.upright + 1e-9)
    mean = Opinion(*jnp.stack(opinion) @ chances)
    box, agreement = least_risk(problem, draws, weights, upright)
    return Fit(
        box,
        confidence(problem, box, agreement, mean, overhang),
        agreement,
        mean,
        boxes,
        opinion.log_odds,
        chances,
    )


def _overhang(problem: Problem, boxes: Float[Array, "n 5"], chances: Float[Array, " n"]) -> Array:
    """0 if the object lies within the image, rising to 1 if it clearly runs on past the border."""
    shift = chances @ abs(boxes[:, :2]).max(axis=1) / problem.patch.label.max()
    return problem.patch.cut.max() * jnp.clip(shift / 0.03 - 0.3, 0, 1)


def least_risk(
    problem: Problem, draws: Particles, weights: Float[Array, " n"], upright: Float[Array, ""]
) -> tuple[Float[Array, " 5"], Float[Array, ""]]:
    """The draw with the highest mean IoU with the others, blended with those near it, and that
    mean; or else the label, if it does nearly as well. `upright` is the chance that it is right."""
    patch, model, _ = problem
    label = jnp.zeros(5).at[2:4].set(patch.label)
    choices = jnp.vstack([label, problem.boxes(draws)])
    overlaps = geometry.rotated_iou(choices[:, None], choices)
    expected = overlaps @ jnp.r_[upright, (1 - upright) * weights]
    best = 1 + expected[1:].argmax()
    near = weights * jnp.maximum(overlaps[best, 1:] - _NEAR, 0)
    hidden = jnp.r_[0, patch.cut]
    blend = problem.boxes(near @ jnp.where(hidden, abs(draws), draws) / near.sum())
    turned = expected[best] - expected[0] > model.caution
    if patch.mask.size:
        turned = jnp.where(patch.mask_score == 1, turns_to_own_mask(blend, patch, model), turned)
    blend = blend.at[:2].add(model.shift / patch.scale)
    wary = _WARY * upright
    chosen = overlaps[jnp.where(turned, best, 0)]
    return jnp.where(turned, blend, label), chosen @ jnp.r_[wary, (1 - wary) * weights]


def draw(
    items: Float[Array, "n d"], chances: Float[Array, " n"], count: int
) -> Float[Array, "count d"]:
    """Items at even steps through their chances."""
    steps = (np.arange(count)[:, None] + 0.5) / count
    return items[(jnp.cumsum(chances) < steps).sum(axis=1)]
