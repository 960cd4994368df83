"""A detector as one file for another runtime: a tile goes in, and its final boxes come out."""

import dataclasses
import functools
import importlib.util
import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped

from bghr_jax.config import override
from bghr_jax.data.images import stretch
from bghr_jax.errors import InputError
from bghr_jax.inference.candidates import Found
from bghr_jax.inference.detector import Detector
from bghr_jax.inference.tile_detector import TileDetector
from bghr_jax.models import portable_convolutions
from bghr_jax.models.network import MEAN_COLOUR

_TILING_FACTS = ("size", "overlap", "scales", "least_side", "fit")


def to_onnx(detector: Detector) -> bytes:
    """A model of standard operators. Its metadata holds the facts, each as JSON."""
    if not importlib.util.find_spec("onnx"):
        raise InputError(
            "ONNX needs an extra: pip install onnx, or add `--with onnx` to `uv tool install`"
        )
    import onnx

    from bghr_jax.export.onnx_graph import Graph
    from bghr_jax.export.onnx_rules import RULES

    model = Graph(RULES).to_model(_function(detector), {"image": _input(detector)})
    onnx.helper.set_model_props(model, {k: json.dumps(v) for k, v in _facts(detector).items()})
    return model.SerializeToString()


def to_stablehlo(detector: Detector) -> bytes:
    """What `jax.export.deserialize` reads. The output `facts` holds the facts as JSON."""
    detect, facts = _function(detector), json.dumps(_facts(detector)).encode()

    def bghr(image: Array) -> dict[str, Any]:
        return detect(image)._asdict() | {"facts": np.frombuffer(facts, np.uint8)}

    export = jax.export.export(jax.jit(bghr), platforms=("cpu", "cuda", "tpu"))
    return bytes(export(_input(detector)).serialize())


def _function(detector: Detector) -> Callable[[Shaped[Array, "1 side side 3"]], Found]:
    config = override(detector.config, {"network.precision": "float32"})
    detect = functools.partial(TileDetector(config, detector.classes), detector.variables)
    low, high = np.array([detector.scaling.low, detector.scaling.high], np.float32)

    def function(image: Shaped[Array, "1 side side 3"]) -> Found:
        if detector.scaling.low:
            image = stretch(jnp.where(abs(image) < np.inf, image, low), low, high)
        with portable_convolutions(True):
            return detect(image)

    return function


def _input(detector: Detector) -> jax.ShapeDtypeStruct:
    side = detector.config.tiling.size
    return jax.ShapeDtypeStruct((1, side, side, 3), "float32" if detector.scaling.low else "uint8")


def _facts(detector: Detector) -> dict[str, Any]:
    """What a caller needs to prepare a tile and to read the answer."""
    scaling, tiling = detector.scaling, detector.config.tiling
    padding = MEAN_COLOUR.round().astype(float)
    if scaling.low:
        padding = scaling.low + padding / 255 * np.subtract(scaling.high, scaling.low)
    return {
        "classes": detector.classes,
        "scaling": dataclasses.asdict(scaling),
        "tiling": {name: getattr(tiling, name) for name in _TILING_FACTS},
        "padding": padding.tolist(),
        "min_score": detector.config.detect.confident,
    }
