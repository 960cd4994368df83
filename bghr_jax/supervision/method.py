"""What a method is, and the loss that it defines."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from bghr_jax.models import Network, NetworkConfig, Variables
from bghr_jax.models.anchor_points import Grid
from bghr_jax.ops.xla import stored
from bghr_jax.supervision.assign import Owner
from bghr_jax.supervision.coders import Coder, Distances
from bghr_jax.supervision.consistency import Form, Minimum
from bghr_jax.supervision.labels import Boxes, Confidence, Labels, horizontal, seeded
from bghr_jax.supervision.records import Prediction, Scalar, Scene, Targets, Terms, Views

Loss = Callable[[Scene], Terms]

_SQUARE_ASPECT = 1.2


@dataclasses.dataclass(frozen=True)
class MethodConfig:
    """A method's name and switches. `None` leaves a switch at the method's own value."""

    # `bghr-swarm`, `bghr`, `h2rbox`, `h2rbox-v2`, `fcos`, `true-seeds`, or a method of your own.
    name: str = "bghr"
    # Classes with no meaningful angle, which get horizontal boxes. `none` finds them in the data.
    angle_free: tuple[str, ...] | None = ()
    distances: Distances = "relu"  # the activation of FCOS's distances to a box's four sides
    reach: float = 8.0  # an FPN level takes boxes whose sides are up to this many strides away
    radius: float | None = None  # centre sampling radius in strides; `none` is the method's own
    alpha: float = 1.0  # the class score's exponent in PRA's PM score; 0 gives the KO score
    beta: float = 2.0  # the exponent of the KLD term in that score
    # The consistency loss of `bghr` and `h2rbox`: by each box's longer side (`bghr`'s own), Eq. 13
    # as printed, H2RBox's (its own), or only the first branch of Eq. 13.
    form: Form | None = None
    # Whether `printed` and `h2rbox` take their lesser branch for the batch or at each anchor point.
    minimum: Minimum = "batch"
    crop: bool = False  # for `bghr` and `h2rbox`: cut both views to the square that no turn leaves
    consistency_weight: float | None = None  # consistency loss weight; `none` is the method's own
    corrector: bool = True  # for `bghr-swarm`: a second stage that moves and rescores each box
    # For `bghr-swarm`, from 0 to 1: n objects of a class in a crop weigh `n ** (1 - balance)` in
    # the loss.
    balance: float = 0.0


@dataclasses.dataclass(frozen=True)
class Method:
    """Pure functions over the shared network. Make a variant with `dataclasses.replace`."""

    labels: Callable[[Labels], tuple[Boxes, Confidence]]
    views: Callable[[PRNGKeyArray, Array, Targets], Views]
    coder: Coder
    positives: Callable[[Grid, Prediction, Targets, Scalar], Owner]
    class_loss: Loss
    box_loss: Loss
    consistency_loss: Loss | None = None
    correction_loss: Loss | None = None
    needs_seeds: bool = False
    any_angle: bool = False  # whether its labels survive a turn by any angle

    @property
    def needs_angles(self) -> bool:
        """Whether it is meant to read rotated labels, as the supervised yardsticks are."""
        return self.labels not in (horizontal, seeded)

    def network(self, config: NetworkConfig, classes: int) -> Network:
        return Network(config, classes, self.coder.outputs, self.correction_loss is not None)

    def terms(
        self,
        network: Network,
        variables: Variables,
        images: Float[Array, "b side side 3"],
        targets: Targets,
        batch_key: PRNGKeyArray,
        image_keys: PRNGKeyArray,
        progress: Scalar,
        axis_name: str | None = None,
    ) -> Terms:
        """This device's share of each term. Shares, and their gradients, add up over devices."""

        def total(values: Array) -> Scalar:
            local = jax.lax.stop_gradient(values).sum(dtype=jnp.float32)
            return jax.lax.psum(local, axis_name) if axis_name else local

        variables = jax.tree.map(lambda x: stored(x) if x.ndim == 2 else x, variables)
        views = self.views(batch_key, images, targets)
        count = len(views.targets.labels)
        apply = cast(Callable[..., Any], functools.partial(network.apply, variables))
        logits, raw, maps = apply(views.images, count)
        grid = Grid.of(views.images.shape[1], network.config.strides)
        prediction = Prediction(logits, raw, self.coder.decode(raw, grid))
        labelled = jax.tree.map(lambda x: jax.lax.stop_gradient(x[:count]), prediction)
        owner = jax.vmap(lambda p, t: self.positives(grid, p, t, progress))(labelled, views.targets)
        correct = functools.partial(apply, maps, method=Network.correct)
        scene = Scene(grid, views, prediction, owner, correct, total, image_keys, progress)
        terms = _watch_squares(scene)
        for loss in (self.class_loss, self.box_loss, self.consistency_loss, self.correction_loss):
            terms |= loss(scene) if loss else {}
        return terms


def _watch_squares(scene: Scene) -> Terms:
    """The share of clearly long labels that are answered with a square: a sign of collapse."""

    def aspect_over(boxes: Array, ratio: float) -> Array:
        return boxes[..., 2:4].max(-1) > ratio * boxes[..., 2:4].min(-1)

    long = scene.positive & aspect_over(scene.owned.boxes, _SQUARE_ASPECT**2)
    return {"watch/squares": scene.mean(~aspect_over(scene.boxes, _SQUARE_ASPECT), long)}
