"""A detector as one file for another runtime: tiles or whole images go in, and boxes come out."""

import dataclasses
import functools
import importlib.util
import json
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from bghr_jax.config import override
from bghr_jax.data.images import resize, stretch
from bghr_jax.data.images.decoding import Size
from bghr_jax.data.tiles import Tile, least_sides
from bghr_jax.errors import InputError
from bghr_jax.export.loop_free import FixedShapes, FreeShapes
from bghr_jax.inference.candidates import VOTERS, Found, joined
from bghr_jax.inference.detector import Detector
from bghr_jax.inference.tile_detector import TileDetector
from bghr_jax.models import portable_convolutions
from bghr_jax.models.network import MEAN_COLOUR

Pixels = Float[Array, "b h w 3"]

_TILING_FACTS = ("size", "overlap", "scales", "least_side", "fit")
_GET_ONNX = "pip install onnx, or add `--with onnx` to `uv tool install`"
_GET_OPENVINO = (  # its dependencies are an older NumPy, and telemetry
    "pip install --no-deps openvino, or for a uv tool: uv pip install --no-deps openvino --python "
    '"$(uv tool dir)/bghr-jax"'
)
_PADDING = MEAN_COLOUR.round()
_SIZES_FOR_A_SCALE = 8  # at most this many of a graph's sizes depend on the pixels


def to_onnx(detector: Detector, size: Size | None = None, nms: bool = True) -> bytes:
    """A model of standard operators and no loop. Its metadata holds the facts, each as JSON.

    It takes whole images of a `size` (width, height), and otherwise tiles.
    """
    _require("onnx", _GET_ONNX)
    import onnx

    from bghr_jax.export.onnx_graph import Graph
    from bghr_jax.export.onnx_rules import RULES

    names = [f"n{i}" for i in range(_SIZES_FOR_A_SCALE * len(detector.config.tiling.scales))]
    batch, *sizes = jax.export.symbolic_shape(
        ",".join(["batch", *names]), constraints=[f"{name} >= {VOTERS}" for name in names]
    )
    form = functools.partial(FreeShapes, sizes=iter(sizes)) if nms else FixedShapes
    function, image = _function(detector, form, size, nms), _input(detector, batch, size)
    model = Graph(RULES).to_model(function, {"image": image})
    facts = {name: json.dumps(fact) for name, fact in _facts(detector, size, nms).items()}
    onnx.helper.set_model_props(model, facts)
    return model.SerializeToString()


def to_stablehlo(detector: Detector, size: Size | None = None, nms: bool = True) -> bytes:
    """What `jax.export.deserialize` reads. The output `facts` holds the facts as JSON."""
    detect = _function(detector, TileDetector, size, nms)
    facts = json.dumps(_facts(detector, size, nms)).encode()

    def bghr(image: Array) -> dict[str, Any]:
        return detect(image)._asdict() | {"facts": np.frombuffer(facts, np.uint8)}

    export = jax.export.export(jax.jit(bghr), platforms=("cpu", "cuda", "tpu"))
    return bytes(export(_input(detector, *jax.export.symbolic_shape("batch"), size)).serialize())


def with_openvino(detector: Detector) -> Detector:
    """Its dense network runs in OpenVINO: several times as fast on a CPU that has bfloat16."""
    _require("onnx", _GET_ONNX)
    _require("openvino", _GET_OPENVINO)
    from bghr_jax.export.openvino_runtime import OpenVinoRuntime

    return dataclasses.replace(detector, runtime=OpenVinoRuntime(detector.variables))


def _require(package: str, remedy: str) -> None:
    if not importlib.util.find_spec(package):
        raise InputError(f"this needs an extra: {remedy}")


def _function(
    detector: Detector, form: Callable[..., TileDetector], size: Size | None, nms: bool
) -> Callable[[Array], Found]:
    low, high = np.array([detector.scaling.low, detector.scaling.high], np.float32)
    tiles = _one_tile_for_each_scale(detector, size) if size else []

    def core_for(canvas: tuple[int, ...]) -> TileDetector:
        config = override(detector.tile_detector(canvas).config, {"network.precision": "float32"})
        return form(config, detector.classes)

    def detect(pixels: Pixels) -> Found:
        core = core_for(pixels.shape[1:3])
        with portable_convolutions(True):
            found = core.propose(detector.variables, pixels)
        return core.suppress(found) if nms else core.finished(found)

    def at_scale(pixels: Pixels, tile: Tile, least: float) -> Found:
        shape = tile.size[::-1]
        room = [(0, side) for side in np.subtract(detector.canvas(tile), shape).tolist()]
        found = detect(
            jnp.pad(_resized(pixels, shape) - _PADDING, [(0, 0), *room, (0, 0)]) + _PADDING
        )
        boxes = found.boxes * tile.boxes_to_image(np.ones((1, 5))).astype(np.float32)
        return Found(boxes, found.scores * (boxes[..., 2] >= least), found.labels)

    def function(image: Array) -> Found:
        pixels = image.astype(jnp.float32)  # TensorRT can do nothing else with uint8
        if detector.scaling.low:
            pixels = stretch(jnp.where(abs(pixels) < np.inf, pixels, low), low, high)
        if not tiles:
            return detect(pixels)
        shortest = least_sides(tiles, detector.config.tiling)
        found = joined([at_scale(pixels, *pair) for pair in zip(tiles, shortest, strict=True)])
        largest = max(map(detector.canvas, tiles), key=math.prod)
        return core_for(largest).nms(found) if nms and len(tiles) > 1 else found

    return function


def _one_tile_for_each_scale(detector: Detector, size: Size) -> list[Tile]:
    tiles = detector.tiles(size)
    if len(tiles) > len(detector.config.tiling.scales):
        side = 32 * int(max(size) * max(tile.scale for tile in tiles) // 32 + 1)
        raise InputError(
            f"an image of {size[0]} x {size[1]} px is cut into tiles, which an export cannot "
            f"merge; add --config.tiling.size={side}, or leave out --size to export for tiles"
        )
    return tiles


def _resized(pixels: Pixels, shape: tuple[int, int]) -> Pixels:
    """As `predict` resizes. Resizing an identity matrix shows how that weighs the pixels."""
    for axis, (before, after) in enumerate(zip(pixels.shape[1:3], shape, strict=True), 1):
        if before != after:
            matrix = resize(np.eye(before, dtype=np.float32), (before, after))
            taps = np.argsort(-matrix)[:, : (matrix > 0).sum(1).max()]
            weights = np.take_along_axis(matrix, taps, 1).T.reshape(-1, after, *[1] * (3 - axis))
            pixels = sum(
                jnp.take(pixels, tap, axis, mode="clip") * weight
                for tap, weight in zip(taps.T, weights, strict=True)
            )
    return jnp.floor(pixels + 0.5)


def _input(detector: Detector, batch: Any, size: Size | None) -> jax.ShapeDtypeStruct:
    width, height = size or (detector.config.tiling.size,) * 2
    dtype = "float32" if detector.scaling.low else "uint8"
    return jax.ShapeDtypeStruct((batch, height, width, 3), dtype)


def _facts(detector: Detector, size: Size | None, nms: bool) -> dict[str, Any]:
    """What a caller needs to prepare the input and to read the answer."""
    scaling, config, padding = detector.scaling, detector.config, _PADDING.astype(float)
    if scaling.low:
        padding = scaling.low + padding / 255 * np.subtract(scaling.high, scaling.low)
    return {
        "classes": detector.classes,
        "image_size": size,
        "scaling": dataclasses.asdict(scaling),
        "tiling": {name: getattr(config.tiling, name) for name in _TILING_FACTS},
        "padding": padding.tolist(),
        "min_score": config.detect.confident,
        "nms": nms,
        "nms_iou": config.detect.nms_iou,
    }
