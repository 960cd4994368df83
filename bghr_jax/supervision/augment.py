"""Random changes to one image and its targets, as a single warp on the device."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from bghr_jax.geometry import rotate, rotated_iou, warp_affine, wrap_angle
from bghr_jax.models.network import MEAN_COLOUR
from bghr_jax.ops.xla import stored
from bghr_jax.supervision.coders import upright
from bghr_jax.supervision.records import Targets

_CROPS_ON_OBJECTS = 0.75  # the rest fall anywhere, so that all kinds of background are seen
_LEAST_VISIBLE = 0.6  # an object that a crop cuts further is ignored
_NEARLY = 0.8  # unless it is too large for any crop, and this one shows nearly all that it can


@dataclasses.dataclass(frozen=True)
class AugmentConfig:
    """The defaults are the paper's: the whole tile, flipped at random on both axes."""

    crop: int | None = None  # the side of a random crop, a multiple of 32; `none` takes the tile
    turn: bool = False  # rotate at random: by any angle if the method allows, else by quarter turns
    upright_share: float = 0.0  # the share of images that are only flipped left to right
    zoom: float = 1.0  # the largest factor of random scaling, either way
    colour: float = 0.0  # the largest relative change of brightness and contrast
    # Repeat-factor sampling, from 0 to 1: a class in n tiles gets crops in proportion to `n ** (1 -
    # balance)`.
    balance: float = 0.0
    # On, an object that a crop mostly cuts off is ignored. Off, it trains the score but not the
    # box.
    ignore_cut: bool = True


def augment(
    key: PRNGKeyArray,
    image: UInt8[Array, "h w 3"],
    extent: Float[Array, " 2"],
    targets: Targets,
    config: AugmentConfig,
    any_angle: bool,
    focus: Bool[Array, " objects"] | None = None,
) -> tuple[Float[Array, "side side 3"], Targets]:
    """`extent` is the width and height of the part of `image` that is not padding.

    A crop is usually placed on one of the objects in `focus`.
    """
    pose_key, crop_key, colour_key = jax.random.split(key, 3)
    side = config.crop or len(image)
    mirror, angle, zoom = _random_pose(pose_key, config, any_angle)
    middle = jnp.full(2, side / 2)
    wanted = targets.present if focus is None else targets.present & focus
    centre = middle
    if config.crop:
        centre = _crop_centre(crop_key, extent, targets.boxes, wanted, side / zoom)
    overhangs = _visible_share(targets.boxes, extent) < _LEAST_VISIBLE

    # A point p of the image lands at zoom * R(angle) * mirror * (p - centre) + middle.
    linear = rotate(jnp.eye(2), -angle).T * mirror[:, None] / zoom
    matrix = jnp.column_stack([linear, centre - (linear * middle).sum(-1)])
    if config.crop:
        warped = stored(warp_affine(image, matrix, (side, side), "nearest"))
        warped = jnp.where(_on_image(matrix, side, extent)[..., None], warped, MEAN_COLOUR)
    else:
        warped = stored(warp_affine(image, matrix, (side, side), "mirror"))

    boxes = targets.boxes
    moved = zoom * rotate((boxes[:, :2] - centre) * mirror, angle) + middle
    turned = wrap_angle(boxes[:, 4:] * mirror.prod() + angle)
    boxes = jnp.concatenate([moved, boxes[:, 2:4] * zoom, turned], axis=-1)
    # Horizontal labels stay horizontal under quarter turns, and so do round objects under any.
    level = targets.angle_free if any_angle else targets.boxes[:, 4] == 0
    targets = targets._replace(boxes=jnp.where(level[:, None], upright(boxes), boxes))
    if config.crop:
        most = jnp.minimum(side / targets.boxes[:, 2:4], 1).prod(-1)  # that a crop can show
        shown = _visible_share(targets.boxes, 2 * middle)
        cut = shown < jnp.minimum(_LEAST_VISIBLE, _NEARLY * most)
        if config.ignore_cut:
            targets = targets._replace(ignore=targets.ignore | cut)
        else:
            targets = targets._replace(confidence=targets.confidence * ~(cut | overhangs))
    return _recolour(colour_key, warped, config.colour), targets


def _random_pose(
    key: PRNGKeyArray, config: AugmentConfig, any_angle: bool
) -> tuple[Float[Array, " 2"], Float[Array, ""], Float[Array, ""]]:
    flip_x, flip_y, turn, zoom, stay = jax.random.uniform(key, (5,))
    free = stay >= config.upright_share
    mirror = jnp.where(jnp.stack([flip_x < 0.5, (flip_y < 0.5) & free]), -1.0, 1.0)
    quarters = 4 * turn if any_angle else jnp.floor(4 * turn)
    return mirror, quarters * jnp.pi / 2 * (free & config.turn), config.zoom ** (2 * zoom - 1)


def _crop_centre(
    key: PRNGKeyArray,
    extent: Float[Array, " 2"],
    boxes: Float[Array, "objects 5"],
    wanted: Bool[Array, " objects"],
    side: Float[Array, ""],
) -> Float[Array, " 2"]:
    """Usually a place from which one object is seen whole, and as little padding as may be."""
    draws = jax.random.uniform(key, (4,))
    where, which, on_object = draws[:2], draws[2], draws[3] < _CROPS_ON_OBJECTS
    counted = jnp.cumsum(wanted)
    box = boxes[jnp.argmax(counted > which * counted[-1])]
    room = jnp.maximum(side - box[2:4].max(), 0.2 * side) / 2
    anywhere, near = where * extent, box[:2] + (2 * where - 1) * room
    centre = jnp.where(on_object & (counted[-1] > 0), near, anywhere)
    margin = jnp.minimum(0.4 * side, extent / 2 - 0.05 * side)
    return jnp.clip(centre, margin, extent - margin)


def _on_image(
    matrix: Float[Array, "2 3"], side: int, extent: Float[Array, " 2"]
) -> Bool[Array, "side side"]:
    y, x = jnp.arange(side)[:, None] + 0.5, jnp.arange(side) + 0.5
    across, down = (row[0] * x + row[1] * y + row[2] for row in matrix)
    return (across > 0) & (across < extent[0]) & (down > 0) & (down < extent[1])


def _visible_share(boxes: Float[Array, "n 5"], window: Float[Array, " 2"]) -> Float[Array, " n"]:
    iou = rotated_iou(boxes, jnp.concatenate([window / 2, window, jnp.zeros(1)]))
    area, room = boxes[:, 2] * boxes[:, 3], window.prod()
    return iou / (1 + iou) * (area + room) / jnp.minimum(area, room)


def _recolour(
    key: PRNGKeyArray, image: Float[Array, "h w 3"], strength: float
) -> Float[Array, "h w 3"]:
    if not strength:
        return image
    draws = strength * jax.random.uniform(key, (5,), minval=-1)
    gain, offset = (1 + draws[0]) * (1 + draws[1:4] / 4), 64 * draws[4]
    return jnp.clip(image * gain + offset, 0, 255)
