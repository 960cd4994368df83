"""The dense network in OpenVINO. The boxes stay in JAX, as bfloat16 is too coarse for them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
import openvino
from jaxtyping import Array, UInt8

from bghr_jax.config import override
from bghr_jax.export.onnx_graph import Graph
from bghr_jax.export.onnx_rules import RULES
from bghr_jax.inference.tile_detector import TileDetector
from bghr_jax.models import Variables, portable_convolutions
from bghr_jax.models.network import Outputs


class _FlatOutputs(NamedTuple):
    logits: Array
    raw_boxes: Array
    fine_map: Array
    coarse_map: Array


class OpenVinoRuntime:
    """`TileDetector.look` with these weights, compiled once for each shape."""

    def __init__(self, variables: Variables) -> None:
        self._compiled = functools.cache(functools.partial(_compile, variables))

    def __call__(self, detector: TileDetector, tiles: UInt8[np.ndarray, "b h w 3"]) -> Outputs:
        request = self._compiled(detector, tiles.shape).create_infer_request()
        logits, raw_boxes, *maps = request.infer(tiles, True, share_outputs=True).to_tuple()
        return Outputs(logits, raw_boxes, (maps[0], maps[1]))


def _compile(variables: Variables, detector: TileDetector, shape: tuple[int, ...]) -> Any:
    config = override(detector.config, {"network.precision": "float32"})  # OpenVINO then chooses
    detector = dataclasses.replace(detector, config=config)

    def look(tiles: Array) -> _FlatOutputs:
        with portable_convolutions(True):
            logits, raw_boxes, maps = detector.look(variables, tiles.astype(np.float32))
        return _FlatOutputs(logits, raw_boxes, *maps)

    model = Graph(RULES).to_model(look, {"tiles": jax.ShapeDtypeStruct(shape, np.uint8)})
    core = openvino.Core()
    return core.compile_model(core.read_model(model.SerializeToString()), "CPU")
