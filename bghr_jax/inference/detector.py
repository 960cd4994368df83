"""A trained detector, for images of any size."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import operator
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from bghr_jax import runs
from bghr_jax.config import Config, check, override
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.data.output.progress import recipe
from bghr_jax.data.records import Detections
from bghr_jax.data.tiles import Tile, tiles_of
from bghr_jax.errors import InputError
from bghr_jax.inference import sparse
from bghr_jax.inference.candidates import Found
from bghr_jax.inference.merging import CREDIBLE, merge
from bghr_jax.inference.programs import call_kept
from bghr_jax.inference.tile_detector import TileDetector
from bghr_jax.models import Variables
from bghr_jax.models.network import MEAN_COLOUR, Outputs
from bghr_jax.ops import xla
from bghr_jax.supervision.methods import is_built_in

Image = Path | str | np.ndarray
Shape = tuple[int, ...]
Runtime = Callable[[TileDetector, UInt8[np.ndarray, "b h w 3"]], Outputs]  # as `TileDetector.look`

_THREADS = min(os.cpu_count() or 1, 12)
_TILES_READ_AHEAD = 16  # an image with more is read tile by tile, as the device takes them
_BANDS = "data.bands"
# Height and width, in eighths of the tile size. Each canvas costs one compilation.
_CANVASES = ((2, 2), (3, 3), (4, 4), (5, 5), (6, 6), (5, 8), (8, 5), (8, 8))
_BATCH_PIXELS, _LARGEST_BATCH = 8 * 1024**2, 16  # on an accelerator; a CPU gains nothing by batches


class _Piece(NamedTuple):
    image: int
    tile: Tile
    canvas: UInt8[np.ndarray, "height width 3"]


@dataclasses.dataclass(frozen=True)
class Detector:
    config: Config
    classes: tuple[str, ...]
    scaling: PixelScaling
    variables: Variables = dataclasses.field(repr=False)
    keeps_programs: bool = False  # in the cache folder, as the commands do
    runtime: Runtime | None = None  # of the dense network, if not JAX

    def with_settings(self, changes: Mapping[str, Any]) -> Self:
        """The same weights with other `detect.*` or `tiling.*` settings, or other `data.bands`."""
        config = override(self.config, changes)
        if fixed := [
            name for name in changes if not name.startswith(("detect.", "tiling.", _BANDS))
        ]:
            raise InputError(
                f"{fixed[0]} is fixed by training; only detect.*, tiling.* and {_BANDS} can change"
            )
        check(config)
        bands = config.data.bands if _BANDS in changes else self.scaling.bands
        scaling = dataclasses.replace(self.scaling, bands=bands)
        return dataclasses.replace(self, config=config, scaling=scaling)

    def for_hints(self) -> Self:
        """Hints need no second look at each tile."""
        return self.with_settings({"detect.mirror": False})

    def identity(self) -> str:
        """A digest of all that the detections depend on, but for the image."""
        config, weights = self.config, jax.tree.leaves(jax.device_get(self.variables))
        settings = config.network, config.method, config.tiling, config.detect, bool(self.runtime)
        return recipe(settings, self.classes, self.scaling, *weights)

    def predict(self, image: Image, min_score: float | None = None) -> Detections:
        """The objects in a file or an RGB array, best first. `labels` index `self.classes`."""
        return self.predict_many([image], min_score)[0]

    def predict_many(
        self,
        images: Sequence[Image],
        min_score: float | None = None,
        on_progress: Callable[[float], object] = lambda images: None,
        on_error: Callable[[int, Exception], object] | None = None,
    ) -> list[Detections]:
        """With `on_error`, an image that cannot be read is reported to it and gets no boxes."""
        nothing = Detections(np.zeros((0, 5)), np.zeros(0), np.zeros(0, int))
        found = dict(self.stream(images, min_score, on_progress, on_error))
        return [found.get(index, nothing) for index in range(len(images))]

    def stream(
        self,
        images: Iterable[Image],
        min_score: float | None = None,
        on_progress: Callable[[float], object] = lambda images: None,
        on_error: Callable[[int, Exception], object] | None = None,
    ) -> Generator[tuple[int, Detections]]:
        """Each image's index and detections, as soon as all its tiles are done."""
        min_score = self.config.detect.confident if min_score is None else min_score
        parts: dict[int, list[tuple[Tile, Detections]]] = collections.defaultdict(list)
        layouts: dict[int, tuple[tuple[int, int], int]] = {}
        with contextlib.closing(self._run(self._pieces(images, layouts, on_error))) as tiles:
            for piece, found in tiles:
                size, count = layouts[piece.image]
                credible = found.take(found.scores > CREDIBLE * min_score)
                parts[piece.image].append((piece.tile, credible))
                if len(parts[piece.image]) == count:
                    merged = merge(parts.pop(piece.image), size, self.config)
                    yield piece.image, merged.take(merged.scores >= min_score)
                on_progress(1 / count)

    def _pieces(
        self,
        images: Iterable[Image],
        layouts: dict[int, tuple[tuple[int, int], int]],
        on_error: Callable[[int, Exception], object] | None,
    ) -> Iterator[_Piece]:
        def cut(index: int, image: Image) -> Iterator[_Piece]:
            with open_image(image, self.scaling) as raster:
                tiles = self.tiles(raster.size)
                layouts[index] = raster.size, len(tiles)
                for tile in tiles:
                    yield _Piece(index, tile, pad_to(raster.read(*tile), self.canvas(tile)))

        def start(numbered: tuple[int, Image]) -> tuple[list[_Piece], Iterator[_Piece]]:
            pieces = cut(*numbered)
            return list(itertools.islice(pieces, _TILES_READ_AHEAD)), pieces

        for index, started in enumerate(_ahead(start, enumerate(images), _THREADS)):
            try:
                for pieces in started.result():
                    yield from pieces
            except (InputError, OSError) as error:
                if on_error is None:
                    raise
                on_error(index, error)

    def tiles(self, size: tuple[int, int]) -> list[Tile]:
        """Of an image of this width and height: at each scale, those with the fewest pixels."""
        tiling = self.config.tiling
        sides = [h for h, w in self._canvases if h == w > tiling.size]

        def best(scale: float) -> list[Tile]:
            tilings = (
                dataclasses.replace(tiling, size=s, scales=(scale,)) for s in (tiling.size, *sides)
            )
            options = (tiles_of(size, option) for option in tilings)
            return min(options, key=lambda tiles: len(tiles) * math.prod(self.canvas(tiles[0])))

        return [tile for scale in tiling.scales for tile in best(scale)]

    def canvas(self, tile: Tile) -> Shape:
        """The height and width that a tile is padded to."""
        width, height = tile.size
        return min(((h, w) for h, w in self._canvases if h >= height and w >= width), key=math.prod)

    @functools.cached_property
    def _canvases(self) -> list[Shape]:
        """GroupNorm's statistics include the padding, so with it tiles are padded in full."""
        tiling = self.config.tiling
        if self.config.network.group_norm:
            return [(tiling.size, tiling.size)]
        largest = self.config.detect.largest_tile or 0
        # Images often have just that side, so it has a canvas of its own at each scale.
        scaled = [_shares(largest * scale)[-1] for scale in tiling.scales if scale < 1]
        larger = [canvas for canvas in _shares(largest) + scaled if max(canvas) > tiling.size]
        usual = [tiling.usual_tile[::-1]] if tiling.usual_tile else []
        return _shares(tiling.size) + larger + usual

    def tile_detector(self, canvas: Shape) -> TileDetector:
        """With room for boxes by the canvas's area, and no setting that does not bear on a tile."""
        config, detect = self.config, self.config.detect
        room = math.ceil(canvas[0] * canvas[1] / config.tiling.size**2)
        detect = dataclasses.replace(
            detect, candidates=room * detect.candidates, most_boxes=room * detect.most_boxes
        )
        return TileDetector(
            Config(network=config.network, method=config.method, detect=detect), self.classes
        )

    def _run(self, pieces: Iterable[_Piece]) -> Generator[tuple[_Piece, Detections]]:
        """While one batch is on the device, the next is sent and the one before is unpacked.

        Threads wait for the batches, because Ctrl-C reaches only the main one. A batch that nobody
        waited for would still be running when JAX frees its code at exit, and crash the process.
        """
        turn, keep = threading.Lock(), self.keeps_programs and is_built_in(self.config.method)
        free: set[Shape] = set()  # compiled for a CPU, whose cores one tile does not keep busy

        def detect(batch: tuple[list[_Piece], int]) -> Iterable[tuple[_Piece, Detections]]:
            pieces, size = batch
            shape, tiles = pieces[0].canvas.shape, jax.device_put([p.canvas for p in pieces])
            tiles += tiles[:1] * (size - len(tiles))
            with contextlib.nullcontext() if shape in free else turn:
                found = _detect(
                    self.tile_detector(shape), self.variables, tiles, keep, self.runtime
                )
            if _on_cpu():
                free.add(shape)
            return zip(pieces, map(Detections, *jax.device_get(found)), strict=False)

        with contextlib.closing(_ahead(detect, _batches(pieces), 2 if _on_cpu() else 3)) as running:
            for batch in running:
                yield from batch.result()


def load(workdir: Path | str) -> Detector:
    """The detector that `bghr train` left in a folder."""
    xla.take_gpu_memory_as_needed()
    run, weights = runs.read_run(Path(workdir)), runs.read_weights(Path(workdir))
    return Detector(run.config, run.classes, run.scaling, jax.device_put(weights))


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _shares(side: float) -> list[Shape]:
    return [tuple(32 * math.ceil(side * n / 256) for n in canvas) for canvas in _CANVASES]


def _detect(
    detector: TileDetector,
    variables: Variables,
    tiles: Sequence[UInt8[Array, "h w 3"]],
    keep_programs: bool,
    runtime: Runtime | None,
) -> Found:
    if not (runtime or _on_cpu()):
        return _suppress(detector, _propose(detector, variables, tiles))
    call = call_kept if keep_programs else operator.call
    if runtime:
        outputs = jax.device_put(runtime(detector, np.stack(tiles)), may_alias=True)
        found = call(_candidates, detector, variables, outputs)
    else:
        found = call(_propose, detector, variables, tiles)
    each = (sparse.suppress(detector, x, call) for x in map(Detections, *jax.device_get(found)))
    return Found._make(zip(*each, strict=True))  # of a length for each tile


_candidates = jax.jit(TileDetector.candidates, static_argnums=0)
_suppress = jax.jit(TileDetector.suppress, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _propose(
    detector: TileDetector, variables: Variables, tiles: Sequence[UInt8[Array, "h w 3"]]
) -> Found:
    return detector.propose(variables, jnp.stack(tiles))  # which spares the host a copy


def _batches(pieces: Iterable[_Piece]) -> Iterator[tuple[list[_Piece], int]]:
    """Pieces of one canvas size, and the batch size to pad them to: that canvas's full one, or 1.

    Pieces too few to fill one batch go singly, so a lone frame is not padded.
    """
    waiting: dict[Shape, list[_Piece]] = collections.defaultdict(list)
    filled: dict[Shape, int] = {}
    for piece in pieces:
        shape = piece.canvas.shape
        waiting[shape].append(piece)
        full = 1 if _on_cpu() else min(_BATCH_PIXELS // math.prod(shape[:2]), _LARGEST_BATCH)
        if len(waiting[shape]) >= full:
            filled[shape] = len(waiting[shape])
            yield waiting.pop(shape), filled[shape]
    for shape, rest in waiting.items():
        yield from [(rest, filled[shape])] if shape in filled else (([p], 1) for p in rest)


def _ahead(function: Callable, items: Iterable, threads: int) -> Generator[Future]:
    """Calls `function` in threads, a bounded way ahead of the consumer."""
    pool, started = ThreadPoolExecutor(threads), collections.deque[Future]()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            if len(started) > threads:
                yield started.popleft()
        yield from started
    finally:
        pool.shutdown(cancel_futures=True)


def pad_to(
    pixels: UInt8[np.ndarray, "h w 3"], shape: tuple[int, ...]
) -> UInt8[np.ndarray, "height width 3"]:
    """The pixels at the top left of a blank canvas of this height and width."""
    if pixels.shape[:2] == shape:
        return pixels
    canvas = blank(shape).copy()
    canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    return canvas


@functools.cache
def blank(shape: tuple[int, ...]) -> UInt8[np.ndarray, "height width 3"]:
    return np.full((*shape, 3), MEAN_COLOUR.round(), np.uint8)
