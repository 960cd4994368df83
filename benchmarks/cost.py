"""Table 4: parameters, multiply-adds and frames a second, beside the paper's figures.

Run `python -m benchmarks.cost`. It needs no data and no weights, and uses the GPU if JAX has one.
"""

import argparse
import functools
import statistics
import timeit

import jax
import numpy as np

from benchmarks import timing
from bghr_jax.commands import process
from bghr_jax.config import Config, override
from bghr_jax.configs import table4
from bghr_jax.inference.tile_detector import TileDetector
from bghr_jax.models import Network, portable_convolutions
from bghr_jax.supervision import build_method

COLUMNS = {"parameters": "Parameters (M)", "gflops": "Multiply-adds (G)", "fps": "Frames a second"}


def network_of(config: Config) -> Network:
    return build_method(config.method).network(config.network, len(config.data.classes))


def size(config: Config) -> dict[str, float]:
    """Trainable parameters, and the work of one tile with plain convolutions, as XLA counts it."""
    network, side = network_of(config), config.tiling.size
    tile = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    with portable_convolutions(True), jax.default_device(jax.devices("cpu")[0]):
        variables = jax.eval_shape(network.init, jax.random.key(0), tile)
        lowered = jax.jit(network.apply).lower(variables, tile)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    return {"parameters": parameters / 1e6, "gflops": lowered.cost_analysis()["flops"] / 2e9}


def speed(config: Config, repeats: int) -> dict[str, float]:
    """One tile at a time, from the host's pixels to its boxes, with no candidate filtered out."""
    config, side = override(config, {"detect.min_probability": 0}), config.tiling.size
    variables = jax.device_put(network_of(config).random_variables(0))
    tile = np.random.default_rng(0).integers(0, 256, (1, side, side, 3), np.uint8)
    detect = functools.partial(jax.jit(TileDetector(config, config.data.classes)), variables, tile)
    _, *seconds = timeit.repeat(lambda: jax.device_get(detect()), number=1, repeat=1 + repeats)
    return {"fps": 1 / statistics.median(seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="0 leaves out the timing")
    repeats = parser.parse_args().repeats
    process.prepare()
    print(
        f"{jax.devices()[0].device_kind}; {timing.hardware()}. In brackets, the paper's figure.\n"
    )
    print(f"| Method | {' | '.join(COLUMNS.values())} |\n{'| --- ' * (1 + len(COLUMNS))}|")
    for name, row in table4.ROWS.items():
        config = table4.get_config(name)
        figures = size(config) | (speed(config, repeats) if repeats > 0 else {})
        texts = {key: f"{value:.2f}" for key, value in figures.items()}
        cells = (f"{texts.get(key, '-')} ({row.paper[key]})" for key in COLUMNS)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
