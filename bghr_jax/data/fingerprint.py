"""The identity of a set of labelled images."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from bghr_jax.data.records import Sample

_BLOCKS, _BLOCK_BYTES = 16, 1 << 14  # of each image, for the fingerprint


def fingerprint(classes: Sequence[str], samples: Sequence[Sample]) -> str:
    """Changes with the labels and the images, and not when they are moved or copied."""
    digest = hashlib.sha256(ascii(classes).encode())
    for sample in samples:
        digest.update(ascii((sample.name, sample.size)).encode() + _spread_bytes(sample.image))
        objects = sample.objects
        for column in (objects.labels, objects.hboxes, objects.quads, objects.ignore):
            digest.update(column.astype("<f4").tobytes())
    return digest.hexdigest()


def scoring_fingerprint(classes: Sequence[str], samples: Sequence[Sample]) -> str:
    """Also changes with which objects are difficult, which matters only to scores."""
    difficult = b"".join(sample.objects.difficult.tobytes() for sample in samples)
    return hashlib.sha256(fingerprint(classes, samples).encode() + difficult).hexdigest()


def exactness(samples: Sequence[Sample]) -> str:
    """Changes with which rotated labels are a person's."""
    return hashlib.sha256(b"".join(s.objects.exact.tobytes() for s in samples)).hexdigest()


def stamp(path: Path) -> tuple[int, int]:
    """Changes when the file is written to."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _spread_bytes(path: Path) -> bytes:
    """A small file whole, or blocks from all over a large one, so that a large set starts soon."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        blocks = [size.to_bytes(8)]
        for start in range(0, size, max(size // _BLOCKS, _BLOCK_BYTES)):
            file.seek(start)
            blocks.append(file.read(_BLOCK_BYTES))
    return b"".join(blocks)
