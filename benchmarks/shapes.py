"""Generated objects of many kinds, each with its true box and a horizontal label.

They are all that refine's network is trained on. A scene is painted with its object level, and is
then turned, shrunk, spoilt and perhaps cut off.
"""

import functools
import string
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from bghr_jax import geometry

Rng = np.random.Generator
Image = UInt8[np.ndarray, "h w 3"]
Mask = UInt8[np.ndarray, "h w"]

_CANVAS, _DIAGONAL = 208, 100  # of a scene and of its object, in pixels
_WHITE = (255,) * 3


class Example(NamedTuple):
    image: Image
    hbox: Float[np.ndarray, " 4"]
    box: Float[np.ndarray, " 5"]
    fill: float  # the share of its tightest box that the object's convex hull covers
    round: bool


def generate(rng: Rng) -> Example:
    paint, aspects = _KINDS[rng.choice(len(_KINDS), p=_SHARES)][1:]
    aspect = _log_uniform(rng, *aspects)
    height = max(round(_DIAGONAL / np.hypot(aspect, 1)), 5)
    width = max(round(height * aspect), height)
    scene, mask = _ground(rng), paint(rng, width, height)
    _populate(rng, scene, mask, lined=paint is _court)

    angle = (
        rng.uniform(-np.pi, np.pi)
        if rng.random() < 0.85 and paint is not _disc
        else rng.normal(0, 0.06)
    )
    zoom = min(_log_uniform(rng, max(0.11, 2.5 / height), 1.4), 1)
    outline = cv2.convexHull(cv2.findNonZero(mask))[:, 0] + 0.5 - (width / 2, height / 2)
    side = round(1.45 * _DIAGONAL * zoom) + 4
    level_centre = _corner(mask) + np.array([width, height]) / 2
    image = _spoil(rng, _turn(scene, level_centre, angle, zoom, side))

    # People leave a margin, not the same on each side, unless there is a straight edge to follow.
    margins = rng.random() * (1.9 + 0.07 * zoom * height) * rng.uniform(0.3, 1.3, (2, 2))
    margins *= paint not in (_block, _court, _text) or rng.random() < 0.5
    low, high = outline.min(0) * zoom - margins[0], outline.max(0) * zoom + margins[1]
    box = np.r_[geometry.rotate((low + high) / 2, angle) + side / 2, high - low + zoom, angle]
    hugs = rng.random() < 0.4
    points = geometry.rotate(outline * zoom, angle) + side / 2
    points = points if hugs else geometry.box_to_quad(box)
    hbox = np.r_[points.min(0), points.max(0)]
    if rng.random() < 0.15:  # the image ends near the object, or part of the way across it
        image = image[:, : int(hbox[0] + rng.uniform(0.55, 1.1) * (hbox[2] - hbox[0])) + 1]
    fill = cv2.contourArea(np.float32(outline)) / np.ptp(outline, axis=0).prod()
    return Example(image, hbox, geometry.canonical(box), fill, paint is _disc)


def _log_uniform(rng: Rng, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _colour(rng: Rng) -> list[float]:
    return (rng.uniform(10, 245) + rng.normal(0, 45 * rng.random() ** 2, 3)).clip(0, 255).tolist()


def _bar(image: np.ndarray, x: tuple, y: tuple, colour: object, thickness: int = -1) -> None:
    """A rectangle, from and to shares of the image's width and height."""
    corners = np.rint(np.array([x, y]).T * np.subtract(image.shape[1::-1], 1)).astype(int)
    cv2.rectangle(image, *corners.tolist(), colour, thickness)  # ty: ignore[no-matching-overload]


def _block(rng: Rng, width: int, height: int) -> Mask:
    """A rectangle, at times seen from an angle."""
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    points = abs(corners - rng.choice([0, 0, 0.15]) * rng.random((4, 2)) * (height / width, 1))
    return _polygon(points, width, height)


def _polygon(points: Float[np.ndarray, "k 2"], width: int, height: int) -> Mask:
    points = (points - points.min(0)) / np.ptp(points, axis=0) * (width - 1, height - 1)
    canvas = np.zeros((height, width), np.uint8)
    return cv2.fillPoly(canvas, [np.rint(points).astype(np.int32)], _WHITE)


def _disc(rng: Rng, width: int, height: int) -> Mask:
    """A tank, a tree or a ring."""
    radius = np.hypot(np.linspace(-1, 1, width), np.linspace(-1, 1, height)[:, None])
    inner, outer = np.sort(rng.uniform(0, 0.9, 2)) * rng.integers(2)
    return ((radius <= 1) & ((radius < inner) | (radius >= outer))) * np.uint8(255)


def _rounded(rng: Rng, width: int, height: int) -> Mask:
    """Each end is anything from square to pointed, as with cars, boats, seeds and tools."""
    x, y = np.linspace(-1, 1, width), abs(np.linspace(-1, 1, height + 2)[1:-1, None])
    reach = np.minimum(rng.uniform(0.2, 3, 2) * height / width, 1)[(x > 0) * 1]
    power = rng.choice([1.3, 1.7, 2, 3, 4, 8], 2)[(x > 0) * 1]
    nose = np.maximum(abs(x) - 1 + reach, 0) / reach * 0.98
    return (nose**power + y**power <= 1) * np.uint8(255)


def _worn(rng: Rng, width: int, height: int) -> Mask:
    """Each corner is rounded on its own, as with pools, tracks and fans."""
    x, y = np.linspace(-1, 1, width) * width / height, np.linspace(-1, 1, height)[:, None]
    mask, radii = np.ones((height, width), bool), rng.uniform(0, 1, 4) * rng.integers(2, size=4)
    radii = rng.permutation([1.8, 0, 0.1, 0.1]) if rng.random() < 0.4 else radii
    for (sx, sy), radius in zip([(1, 1), (1, -1), (-1, 1), (-1, -1)], radii, strict=True):
        beyond = np.maximum(sx * x - width / height + radius, 0), np.maximum(sy * y - 1 + radius, 0)
        mask &= np.hypot(*beyond) <= radius + 1e-6
    return mask * np.uint8(255)


def _blob(rng: Rng, width: int, height: int) -> Mask:
    angles = np.linspace(0, 2 * np.pi, rng.integers(6, 14), endpoint=False)
    points = np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.65, 1, (len(angles), 1))
    return _polygon(points, width, height)


def _branched(rng: Rng, width: int, height: int) -> Mask:
    """A spine with arms: a jetty, a hammer, a comb, a bicycle."""
    mask, thick = np.zeros((height, width), np.uint8), rng.uniform(0.08, 0.4)
    at = rng.choice([0, 0.5, 0.5, 1, rng.random()]) * (1 - thick)
    _bar(mask, (0, 1), (at, at + thick), 255)
    many = rng.random() < 0.4
    places = np.arange(0, 1, rng.uniform(0.06, 0.15)) if many else rng.random(rng.integers(3))
    for index, x in enumerate([rng.choice([1, 1, rng.random()]), *places]):
        span = rng.uniform(0.01, 0.06 if many else 0.3)
        ends = (rng.uniform(0, 0.25), rng.uniform(0.75, 1)) if index else (0, 1)
        _bar(mask, (x * (1 - span), x * (1 - span) + span), ends, 255)
    return mask


def _winged(rng: Rng, width: int, height: int) -> Mask:
    """An aircraft, which flies along either side of its box."""
    body, root, sweep, chord = rng.uniform([0.04, 0.2, 0, 0.1], [0.1, 0.45, 0.3, 0.3])
    half = [(0, 0), (0.1, body), (root, body), (root + sweep, 0.5), (root + sweep + 0.07, 0.5)]
    half += [(root + chord + sweep / 3, body), (0.85, body / 2), (0.95, 0.2), (1, 0.2), (0.97, 0)]
    points = np.vstack([half, np.multiply(half, (1, -1))[::-1]])
    return _polygon(points[:, :: rng.choice([1, -1])], width, height)


def _text(rng: Rng, width: int, height: int) -> Mask:
    count = max(round(width / height * rng.uniform(1, 2)), 2)
    word = "".join(rng.choice(list(string.ascii_letters + string.digits), count))
    page = np.zeros((48, 32 * count), np.uint8)
    cv2.putText(page, word, (2, 32), cv2.FONT_HERSHEY_SIMPLEX, 1, _WHITE, int(rng.integers(1, 4)))
    x, y, w, h = cv2.boundingRect(page)
    return cv2.resize(page[y : y + h, x : x + w], (width, height), interpolation=cv2.INTER_AREA)


def _court(rng: Rng, width: int, height: int) -> Mask:
    """Lines, with the ground showing between them."""
    mask = np.zeros((height, width), np.uint8)
    _bar(mask, (0, 1), (0, 1), 255, int(rng.integers(1, 3)))
    for x, y in rng.uniform(0, 0.5, (rng.integers(4), 2)) * rng.choice([0, 1, 1], 2):
        for ends in [(x, 1 - x)] if rng.random() < 0.5 else [(0, x), (1 - x, 1)]:
            _bar(mask, ends, (y, 1 - y), 255, 1)
    return mask


# How common each kind is, what paints its outline, and the range of its aspect ratio.
_KINDS = [
    (5, _block, (1, 9)),
    (9, _rounded, (1.4, 11)),
    (2, _worn, (1, 2.2)),
    (1.5, _blob, (1.1, 4)),
    (3, _branched, (1, 12)),
    (1, _winged, (1, 1.6)),
    (1.5, _disc, (1, 1.1)),
    (1.8, _text, (1.5, 20)),
    (2.2, _court, (1.1, 2.6)),
]
_SHARES = np.array([kind[0] for kind in _KINDS]) / sum(kind[0] for kind in _KINDS)


@functools.cache
def _texture(seed: int) -> Image:
    """Clouds at every scale, or a litter of discs, bars and lines."""
    rng, side = np.random.default_rng(seed), 2 * _CANVAS
    image, slope = np.full((side, side, 3), 128, np.float32), rng.uniform(-0.4, 0.6)
    for cells in (4, 9, 20, 45, 100, 220):
        noise = rng.normal(size=(cells, cells, 1)) + rng.normal(0, 0.3, (cells, cells, 3))
        image += cv2.resize(noise * 16 * (30 / cells) ** slope, (side, side), None, 0, 0, 2)
    for _ in range(rng.choice([0, 0, 30, 200, 800])):
        size = _log_uniform(rng, 3, 50)
        turn = rng.uniform(0, np.pi) if seed % 2 else rng.choice([0, np.pi / 2])
        box = np.r_[rng.uniform(0, side, 2), size, size / _log_uniform(rng, 1, 8), turn]
        if rng.random() < 0.3:
            cv2.circle(image, box[:2].astype(int).tolist(), int(size / 4), _colour(rng), -1)
        else:
            cv2.fillPoly(image, [geometry.box_to_quad(box).astype(np.int32)], _colour(rng))
    return image.clip(0, 255).astype(np.uint8)


def _surface(rng: Rng, width: int, height: int, colour: list[float]) -> Image:
    x, y = rng.integers(_CANVAS, size=2)
    gain = _log_uniform(rng, 0.04, 1)
    matrix = np.c_[gain * np.eye(3), np.subtract(colour, 128 * gain)]
    return cv2.transform(_texture(rng.integers(200))[y : y + height, x : x + width], matrix)


def _ground(rng: Rng) -> Image:
    """With roads, quays and markings, some of which run with the object."""
    scene = _surface(rng, _CANVAS, _CANVAS, _colour(rng))
    if rng.random() < 0.5:
        matrix = cv2.getRotationMatrix2D((_CANVAS / 2,) * 2, rng.uniform(0, 180), 1)
        scene = cv2.warpAffine(scene, matrix, (_CANVAS,) * 2, borderMode=cv2.BORDER_REFLECT)
    plain = scene.copy()
    for _ in range(rng.choice([0, 0, 1, 2, 3, 6])):
        turn = rng.choice([0, 0, np.pi / 2, *rng.uniform(0, np.pi, 2)])
        band = np.r_[rng.uniform(20, _CANVAS - 20, 2), 500, _log_uniform(rng, 1, 70), turn]
        cv2.fillPoly(scene, [geometry.box_to_quad(band).astype(np.int32)], _colour(rng))
    share = rng.random()
    return cv2.addWeighted(scene, share, plain, 1 - share, 0)


def _skin(rng: Rng, mask: Mask, colour: list[float]) -> Image:
    """With windows, decks, stripes, a shaded side or a rim."""
    height, width = mask.shape
    skin = _surface(rng, width, height, colour)
    plain = skin.copy()
    if rng.random() < 0.25:
        depth = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L1, 3)[1:-1, 1:-1]
        skin[depth > rng.uniform(0.08, 0.3) * height] = _colour(rng)
    if rng.random() < 0.2:
        skin[: round(rng.uniform(0.1, 0.45) * height)] //= 2
    for _ in range(rng.choice([0, 1, 2, 4, 8])):
        x, y = rng.random(), rng.uniform(0, 0.4)
        across = (y, 1 - y) if rng.random() < 0.7 else np.sort(rng.random(2))
        _bar(skin, (x - (span := _log_uniform(rng, 0.02, 0.4)), x + span), across, _colour(rng))
    if rng.random() < 0.25:
        step, other, crosswise = rng.uniform(0.08, 0.4), _colour(rng), rng.random() < 0.6
        for at in np.arange(rng.random() * step, 1, step):
            _bar(skin, *[(at, at + step * 0.4), (0, 1)][:: 1 if crosswise else -1], other)
    if rng.random() < 0.2:
        _bar(skin, (0, 1), (0, 1), _colour(rng), int(rng.integers(1, 7)))
    share = rng.uniform(0.3, 1)
    return cv2.addWeighted(skin, share, plain, 1 - share, 0)


def _corner(mask: Mask) -> np.ndarray:
    return (_CANVAS - np.array(mask.shape[::-1])) // 2


def _paste(scene: Image, skin: Image, cover: np.ndarray, corner: np.ndarray) -> None:
    x, y = np.rint(corner).astype(int).tolist()
    target = scene[max(y, 0) : max(y + len(cover), 0), max(x, 0) : max(x + cover.shape[1], 0)]
    if target.size:
        part = np.s_[max(-y, 0) :, max(-x, 0) :]
        skin, cover = (a[part][: target.shape[0], : target.shape[1]] for a in (skin, cover))
        target[:] = cv2.blendLinear(skin, target, cover, 1 - cover)


def _populate(rng: Rng, scene: Image, mask: Mask, lined: bool) -> None:
    """Paints the object, its neighbours, their shadows, and whatever it lies on or against."""
    height, width = mask.shape
    corner, cover = _corner(mask), mask / np.float32(255)
    if rng.random() < (0.6 if lined else 0.3):  # a surround, a road that it carries, or a quay
        size = rng.choice([1.1, 1.3, 1.6, 4], 2) * rng.uniform(0.92, 1.1, 2) * (width, height)
        size = np.minimum(size, _CANVAS).astype(int)
        aside = (0, (size[1] + height) / 2) if rng.random() < 0.4 and not lined else (0, 0)
        under = _surface(rng, size[0], size[1], _colour(rng))
        _paste(scene, under, np.ones(size[::-1], np.float32), (_CANVAS - size) / 2 + aside)
    if lined and rng.random() < 0.5:
        cover = np.maximum(cover, np.float32(rng.uniform(0.1, 0.8)))

    places = [corner]
    if rng.random() < 0.45:
        step = np.array([rng.choice([0, 0, rng.normal(0, height / 2)]), height])
        step = step + np.array([0, _log_uniform(rng, 1, 1 + height)])
        rows = [corner + k * step for k in (-3, -2, -1, 1, 2, 3) if rng.random() < 0.8]
        places += [place + np.array([rng.normal(0, 2), 0]) for place in rows]
    if rng.random() < 0.25:
        step = np.array([rng.choice([-1, 1]) * (width + _log_uniform(rng, 1, 25)), 0])
        places += [place + step for place in places]
    if rng.random() < 0.5 and not lined:
        fall, dark = rng.normal(0, 0.2 * min(height, 25), 2), np.float32(rng.uniform(0.3, 0.9))
        for place in places:
            _paste(scene, np.zeros((height, width, 3), np.uint8), cover * dark, place + fall)
    colour, alike = _colour(rng), rng.random() < 0.5
    skin = _skin(rng, mask, colour)
    cover = cover * np.float32(rng.uniform(0.15, 1) if rng.random() < 0.3 else 1)
    for place in places[::-1]:
        _paste(scene, skin if alike else _skin(rng, mask, _colour(rng)), cover, place)


def _turn(scene: Image, centre: np.ndarray, angle: float, zoom: float, side: int) -> Image:
    """A square of `side` pixels round `centre`."""
    large = round(side / zoom)
    matrix = cv2.getRotationMatrix2D(centre - 0.5, -np.degrees(angle), zoom * large / side)
    matrix[:, 2] += large / 2 - centre
    turned = cv2.warpAffine(scene, matrix, (large, large), borderMode=cv2.BORDER_REFLECT)
    return cv2.resize(turned, (side, side), interpolation=cv2.INTER_AREA)


def _spoil(rng: Rng, image: Image) -> Image:
    """As lenses, radar, thermal cameras and compression do."""
    pixels = image.astype(np.float32)
    if rng.random() < 0.3:
        pixels = pixels.mean(axis=2, keepdims=True)
        if rng.random() < 0.35:
            looks = rng.uniform(1, 6)
            pixels = pixels**2 / 180 * rng.gamma(looks, 1 / looks, pixels.shape)
    if rng.random() < 0.6:
        pixels = np.atleast_3d(cv2.GaussianBlur(pixels, (0, 0), _log_uniform(rng, 0.4, 1.4)))
    grain = rng.standard_normal((*image.shape[:2], 1), np.float32) * _log_uniform(rng, 0.5, 8)
    pixels = pixels * rng.uniform(0.4, 1.2) + grain
    image = np.broadcast_to(pixels.clip(0, 255), image.shape).astype(np.uint8, order="C")
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 100))]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR))
