"""Traced programs, kept in the cache folder.

JAX's cache holds what they compile to, but tracing takes far longer than detecting in a photograph.
"""

import contextlib
import functools
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from bghr_jax.data import cache_folder, files
from bghr_jax.data.atomic import write_whole
from bghr_jax.data.output.progress import recipe
from bghr_jax.inference.candidates import Found

_FILE = "program"
_LAYOUTS = jax.export.DisabledSafetyCheck.custom_call("LayoutConstraint")  # as JAX cannot differ


def call_kept(function: Callable[..., Found], static: Any, *args: Any) -> Found:
    """Calls a function of the package, compiled. Its `static` first argument must print in full."""
    leaves, tree = jax.tree.flatten(args)
    shapes = tuple((x.shape, x.dtype) for x in leaves)
    return Found(*_program(function, static, tree, shapes)(*leaves))


@functools.cache
def _program(function: Any, static: Any, tree: Any, shapes: tuple) -> Callable:
    @jax.jit
    def flat(*leaves: jax.Array) -> tuple:
        return tuple(function(static, *tree.unflatten(leaves)))

    def write(folder: Path) -> None:
        export = jax.export.export(flat, disabled_checks=[_LAYOUTS])
        program = export(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).serialize()
        write_whole(folder / _FILE, bytes(program))

    libraries = jax.__version__, metadata.version("flax"), jax.default_backend(), jax.config.values
    key = recipe(function.__name__, static, str(tree), shapes, libraries)
    folder = files.cache_folder() / cache_folder.PROGRAMS / key
    with contextlib.suppress(OSError):  # a cache that is full or read-only only costs time
        cache_folder.build_once(folder, write)
        return jax.jit(jax.export.deserialize(bytearray((folder / _FILE).read_bytes())).call)
    return flat
