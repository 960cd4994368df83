"""The search for one label's rotated box: a grid, a swarm that starts from it, and least risk."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from bghr_jax import geometry
from bghr_jax.geometry.boxes import Array
from bghr_jax.refining import cues
from bghr_jax.refining.confidence import Fit, least_risk
from bghr_jax.refining.crops import Patch
from bghr_jax.refining.fitness import ClassModel, Problem
from bghr_jax.swarm import pso

TURNS = np.linspace(-1, 1, 97, dtype=np.float32)  # the grid; its middle is the label itself
PARTICLES, ITERATIONS = 16, 9
UPRIGHT_BONUS = 1.5  # many objects are labelled exactly upright
DRAWS = 12  # from the grid, and as many again from the swarm
ALTERNATIVES, _ALIKE = 9, 0.75  # at most so many for a label; the IoU at which two count as one

# A particle is a turn, and the errors in the label's four sides in standard deviations.
_REACH = np.array([1, 3, 3, 3, 3], np.float32)
GRID = np.pad(TURNS[:, None], ((0, 0), (0, 4)))
_SCATTER = np.random.default_rng(0).normal(size=(PARTICLES, 5)).clip(-2, 2) * [0, 1, 1, 1, 1]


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


def distinct_fits(patch: Patch, model: ClassModel) -> Fit:
    """The best boxes along the grid that are unlike each other, best first."""
    problem = Problem(patch, model, cues.feature_maps(patch))
    boxes, scores = problem.boxes(jnp.asarray(GRID)), problem.fitness(jnp.asarray(GRID))
    overlaps = geometry.rotated_iou(boxes[:, None], boxes)

    def pick(left: Array, _: None) -> tuple[Array, Array]:
        best = left.argmax()
        return left - 1e3 * (overlaps[best] > _ALIKE), best

    _, picks = jax.lax.scan(pick, scores, length=ALTERNATIVES)
    return Fit(boxes[picks], jnp.maximum(overlaps[picks] @ jax.nn.softmax(scores), 0.01))


def draw(
    items: Float[Array, "n d"], scores: Float[Array, " n"], count: int
) -> Float[Array, "count d"]:
    """Items at even steps through the softmax of their scores."""
    steps = (np.arange(count)[:, None] + 0.5) / count
    return items[(jnp.cumsum(jax.nn.softmax(scores)) < steps).sum(axis=1)]
