"""Each image's results, kept as they come so that a repeated command need not find them again."""

import base64
import functools
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import numpy as np

from bghr_jax.data.atomic import Journal
from bghr_jax.data.output.ledger import digest


class Progress:
    """Arrays by name. They are given back only for the recipe by which they were made."""

    def __init__(self, path: Path) -> None:
        self._journal = Journal(path)

    def get(self, name: str, recipe: str) -> list[np.ndarray] | None:
        made_by, arrays = self._journal.items.get(name, (None, ()))
        if made_by != recipe:
            return None
        return [
            np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()
            for dtype, shape, data in arrays
        ]

    def put(self, name: str, recipe: str, arrays: Iterable[np.ndarray]) -> None:
        packed = [(a.dtype.str, a.shape, base64.b64encode(a.tobytes()).decode()) for a in arrays]
        self._journal.add(name, (recipe, packed))

    def tidy(self) -> None:
        self._journal.rewrite(self._journal.items)


def recipe(*parts: object) -> str:
    """A digest of arrays, of values that print in full, and of the code that works on them."""
    plain = [
        (part.dtype.str, part.shape, digest(part.tobytes()))
        if isinstance(part, np.ndarray)
        else part
        for part in parts
    ]
    return digest(ascii((_code(), plain)).encode())


@functools.cache
def _code() -> str:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return digest(b"".join(map(Path.read_bytes, sources))) + metadata.version("jaxlib")
