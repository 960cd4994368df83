"""What whole scenes and mixed folders cost a trained run, in accuracy, memory and time.

mosaic   AP of a split's images pasted into one scene, against the same images taken singly
refine   AP with each way of refining detections
folder   compilations, and the share of time outside compiled work, on images of mixed sizes
large    peak memory of `bghr predict` on a generated GeoTIFF
"""

import argparse
import dataclasses
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import rasterio
from PIL import Image

from bghr_jax import metrics
from bghr_jax.commands.options import add_workdir, detector_from, gather_overrides
from bghr_jax.data import scenes
from bghr_jax.data.images import find_images, read_image
from bghr_jax.data.reading import read_dataset, select_split, with_classes
from bghr_jax.data.records import Objects, Sample
from bghr_jax.inference import detector as detection
from bghr_jax.inference import image_files
from bghr_jax.inference.detector import Detector


def paste(samples: Sequence[Sample], detector: Detector) -> tuple[np.ndarray, Objects]:
    """The images edge to edge in rows, as one roughly square scene, and its labels."""
    width = max(math.isqrt(sum(math.prod(s.size) for s in samples)), *(s.size[0] for s in samples))
    corners, x, y, height = [], 0, 0, 0
    for w, h in (sample.size for sample in samples):
        if x + w > width:
            x, y = 0, height
        corners.append((x, y))
        x, height = x + w, max(height, y + h)
    scene, columns = np.zeros((height, width, 3), np.uint8), []
    for sample, (x, y) in zip(samples, corners, strict=True):
        (w, h), objects = sample.size, sample.objects
        scene[y : y + h, x : x + w] = read_image(sample.image, detector.scaling)
        moved = {
            "hboxes": np.add(objects.hboxes, (x, y, x, y)),
            "quads": np.add(objects.quads, (x, y)),
        }
        columns.append(dataclasses.astuple(dataclasses.replace(objects, **moved))[:5])
    return scene, Objects(*map(np.concatenate, zip(*columns, strict=True)))


def mosaic(detector: Detector, args: argparse.Namespace) -> None:
    samples = _samples(detector, args)
    scene, truth = paste(samples, detector)
    print(f"{len(samples)} images in a scene of {scene.shape[1]} x {scene.shape[0]}")
    _score("singly", detector, [s.image for s in samples], [s.objects for s in samples])
    _score("tiled", detector, [scene], [truth])
    _score("NMS alone", detector.with_settings({"tiling.mind_seams": False}), [scene], [truth])


def refine(detector: Detector, args: argparse.Namespace) -> None:
    samples = _samples(detector, args)
    for how in ("none", "average", "swarm"):
        chosen = detector.with_settings({"detect.refine": how})
        _score(how, chosen, [s.image for s in samples], [s.objects for s in samples])


def folder(detector: Detector, args: argparse.Namespace) -> None:
    """The compiled work's time is that of running the same batches again, with nothing else."""
    picture = Image.fromarray(scenes.generate(0, 1024)[0])
    sizes = np.geomspace(100, 2000, args.count)[:, None] * [1, 0.7]
    with tempfile.TemporaryDirectory() as name:
        for index, size in enumerate(np.random.default_rng(0).permutation(sizes).astype(int)):
            picture.resize(tuple(size)).save(Path(name, f"{index}.jpg"))
        images = find_images([name])
        for out in ("compiling", "timed"):
            with mock.patch.object(detection, "_detect", wraps=detection._detect) as detect:
                start = time.perf_counter()
                image_files.predict_files(
                    detector, images, Path(name, out), "dota", 0.3, False, lambda _: None
                )
                whole = time.perf_counter() - start
    start = time.perf_counter()
    jax.block_until_ready([detection._detect(*call.args) for call in detect.call_args_list])
    outside = 1 - (time.perf_counter() - start) / whole
    shapes = {call.args[2][0].shape for call in detect.call_args_list}
    print(f"{len(images)} images: {whole:.1f} s, {outside:.0%} outside, {len(shapes)} compilations")


def large(_: Detector, args: argparse.Namespace) -> None:
    side, patch = args.side, scenes.generate(0, 512)[0].transpose(2, 0, 1)
    band = np.tile(patch, (1, 1, side // 512 + 1))[..., :side]
    place = "EPSG:32633", rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 5e6)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "scene.tif")
        with rasterio.open(path, "w", "GTiff", side, side, 3, *place, "uint8", tiled=True) as file:
            for y in range(0, side, 512):
                file.write(band[:, : side - y], window=((y, min(y + 512, side)), (0, side)))
        command = ["predict", path, "--workdir", args.workdir, "--out", name, "--format", "geojson"]
        command += [f"--config.{setting}" for setting in args.set]
        subprocess.run([sys.executable, "-m", "bghr_jax", *command], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{side} x {side}: {used.ru_maxrss / 1e6:.2f} GB at most, {used.ru_utime:.0f} s of CPU")


def _samples(detector: Detector, args: argparse.Namespace) -> list[Sample]:
    dataset = with_classes(read_dataset(args.data, for_scoring=True), detector.classes)
    return select_split(dataset, args.split, ("val", "test"))[1][:: args.every]


def _score(title: str, detector: Detector, images: list, truth: list[Objects]) -> None:
    found = detector.predict_many(images, 0)
    eleven, area = (
        metrics.score(truth, found, detector.classes, interpolation=kind)
        for kind in ("11-point", "area")
    )
    print(
        f"{title:10} AP50 {eleven.ap50:.3f}  AP75 {eleven.ap75:.3f}  AP {eleven.ap:.3f}  "
        f"by area: {area.ap50:.3f} {area.ap75:.3f} {area.ap:.3f}"
    )


def main() -> None:
    jobs = {job.__name__: job for job in (mosaic, refine, folder, large)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    add_workdir(parser)
    parser.add_argument("--data", default="data/hrsc", help="for mosaic and refine")
    parser.add_argument("--split", help="default: val, else test")
    parser.add_argument("--every", type=int, default=1, help="take every Nth image of the split")
    parser.add_argument("--count", type=int, default=60, help="images in the folder")
    parser.add_argument("--side", type=int, default=25_000, help="of the large GeoTIFF")
    args = parser.parse_args(gather_overrides(sys.argv[1:]))
    jobs[args.job](detector_from(args), args)


if __name__ == "__main__":
    main()
