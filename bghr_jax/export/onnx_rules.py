"""The JAX primitives that detection uses, in standard ONNX operators.

Runtimes differ in which operators take booleans, so those that seldom do are given integers.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from bghr_jax.export.onnx_graph import Graph, Value

_DIRECT = {
    "abs": "Abs", "add": "Add", "and": "And", "copy": "Identity", "cos": "Cos", "div": "Div",
    "erf": "Erf", "exp": "Exp", "floor": "Floor", "ge": "GreaterOrEqual",
    "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logistic": "Sigmoid", "lt": "Less",
    "min": "Min", "mul": "Mul", "neg": "Neg", "not": "Not", "or": "Or", "pow": "Pow",
    "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "stop_gradient": "Identity", "sub": "Sub",
    "tanh": "Tanh",
}  # fmt: skip
_REDUCTIONS = {
    "reduce_and": "ReduceMin", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin",
    "reduce_or": "ReduceMax", "reduce_sum": "ReduceSum",
}  # fmt: skip


_LARGEST_TOP_K = 3840  # TensorRT's limit
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def _direct(kind: str, g: Graph, *inputs: Value, **_: Any) -> str:
    """Maps stay channels first between convolutions, since not every runtime sees to that.

    Images go channels first too: loops over their three colours are slow.
    """
    if not any(x.shape[3:] == (3,) or g.untransposed(x)[1] == _CHANNELS_LAST for x in inputs):
        return g.op(kind, *inputs)
    moved = (g.transpose(x, _CHANNELS_FIRST) if x.shape else x for x in inputs)
    return g.transpose(g.op(kind, *moved), _CHANNELS_LAST)


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise NotImplementedError(f"no ONNX rule for {what}")


def _as_number(g: Graph, x: Value) -> Value | str:
    return g.cast(x, np.int32) if x.dtype == bool else x


def _equal(g: Graph, a: Value, b: Value) -> str:
    return g.op("Equal", _as_number(g, a), _as_number(g, b))


def _reshape(g: Graph, x: Value | str, shape: Sequence[Any]) -> str:
    """A lone free size is left to be inferred, which lets runtimes see the others."""
    if sum(map(is_symbolic_dim, shape)) == 1:
        shape = [-1 if is_symbolic_dim(size) else size for size in shape]
    return g.op("Reshape", x, shape)


def _max(g: Graph, x: Value, y: Value) -> str:
    """Runtimes fuse a ReLU into the layer before it."""
    is_relu = x.dtype == np.float32 and not y.shape and g.known(y) == 0
    return _direct("Relu", g, x) if is_relu else _direct("Max", g, x, y)


def _others(rank: int, *taken: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in taken]


def _reduce(kind: str, g: Graph, x: Value, axes: Sequence[int], **_: Any) -> str:
    source, order = g.untransposed(x)
    if order == _CHANNELS_LAST and tuple(axes) == (1, 2):
        x, axes = x._replace(name=source), (2, 3)
    return g.cast(g.op(kind, _as_number(g, x), axes, keepdims=0, noop_with_empty_axes=1), x.dtype)


def _select(g: Graph, which: Value, no: Value, yes: Value) -> str:
    chosen = g.op("Where", which, _as_number(g, yes), _as_number(g, no))
    return g.cast(chosen, bool) if yes.dtype == bool else chosen


def _round(g: Graph, x: Value, rounding_method: Any) -> str:
    _require(rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN, "rounding halves away")
    return g.op("Round", x)


def _atan2(g: Graph, y: Value, x: Value) -> Value:
    def in_quadrant(angle: jax.Array, y: jax.Array, x: jax.Array) -> jax.Array:
        angle = jnp.where(y == 0, 0, angle)
        angle = jnp.where(x < 0, math.pi - angle, angle)
        return jnp.where(y < 0, -angle, angle)

    slope = g.trace(lambda y, x: abs(y / x), y, x)
    return g.trace(in_quadrant, slope._replace(name=g.op("Atan", slope)), y, x)


def _broadcast(g: Graph, x: Value, shape: Any, broadcast_dimensions: Any, **_: Any) -> str:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    reshaped = _reshape(g, x, aligned)
    if aligned == tuple(shape):
        return reshaped
    return g.op(
        "Expand", reshaped, [1 if a == b else b for a, b in zip(aligned, shape, strict=True)]
    )


def _iota(g: Graph, dtype: Any, shape: Any, dimension: int, **_: Any) -> str:
    count = g.cast(g.op("Range", 0, g.op("Reshape", [shape[dimension]], ()), 1), dtype)
    return _broadcast(g, Value(count, (shape[dimension],), dtype), shape, [dimension])


def _slice(g: Graph, x: Value, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    cuts = zip(start_indices, limit_indices, strides or [1] * len(x.shape), strict=True)
    cuts = {axis: cut for axis, cut in enumerate(cuts) if cut != (0, x.shape[axis], 1)}
    if not cuts:
        return x.name
    starts, limits, steps = zip(*cuts.values(), strict=True)
    return g.op("Slice", x, starts, limits, list(cuts), steps)


def _reverse(g: Graph, x: Value, dimensions: Sequence[int]) -> str:
    backwards, past_the_start = [-1] * len(dimensions), [-x.shape[d] - 1 for d in dimensions]
    return g.op("Slice", x, backwards, past_the_start, list(dimensions), backwards)


def _pad(g: Graph, x: Value, value: Value, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    _require(not any(between), "padding between elements")
    return g.op("Pad", x, before + after, value)


def _stack(g: Graph, *parts: Value, axis: int) -> str:
    return g.op("Concat", *(g.op("Unsqueeze", part, [axis]) for part in parts), axis=axis)


def _top_k(g: Graph, x: Value, k: int, axis: int = -1, **_: Any) -> list[str]:
    """More than the limit are taken in turns, each without those before."""
    rest, turns = x, []
    for taken in range(0, k, _LARGEST_TOP_K):
        turns.append(g.op("TopK", rest, [min(k - taken, _LARGEST_TOP_K)], axis=axis, outputs=2))
        values, places = turns[-1]
        gone = g.op("Min", values, np.array(np.finfo(np.float32).min))
        rest = g.op("ScatterElements", rest, places, gone, axis=axis)
    values, places = (g.op("Concat", *parts, axis=axis) for parts in zip(*turns, strict=True))
    return [values, g.cast(places, np.int32)]


def _nonzero(g: Graph, mask: Value, count: Any) -> str:
    places = g.op("NonZero", mask)
    g.define_sizes(places, (len(mask.shape), count))
    return g.cast(places, np.int32)


def _cumsum(g: Graph, x: Value, axis: int, reverse: bool) -> str:
    return g.op("CumSum", x, axis, reverse=int(reverse))


def _max_pool(g: Graph, x: Value, window_dimensions: Any, window_strides: Any, **p: Any) -> Any:
    over_maps = len(x.shape) == 4 and window_dimensions[::3] == window_strides[::3] == (1, 1)
    _require(over_maps and max(*p["base_dilation"], *p["window_dilation"]) == 1, "this pooling")
    before, after = zip(*p["padding"][1:3], strict=True)
    y = g.op(
        "MaxPool",
        g.transpose(x, _CHANNELS_FIRST),
        kernel_shape=window_dimensions[1:3],
        strides=window_strides[1:3],
        pads=before + after,
    )
    return g.transpose(y, _CHANNELS_LAST)


def _sort(g: Graph, *xs: Value, dimension: int, num_keys: int, **_: Any) -> list[str]:
    _require(num_keys == 1, "sorting by several keys")
    order = g.op("TopK", xs[0], [xs[0].shape[dimension]], axis=dimension, largest=0, outputs=2)[1]
    return [g.op("GatherElements", x, order, axis=dimension) for x in xs]


def _dot(g: Graph, a: Value, b: Value, dimension_numbers: Any, **_: Any) -> str:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = _others(len(a.shape), *a_summed, *a_batch)
    b_free = _others(len(b.shape), *b_summed, *b_batch)

    def matrices(x: Value, *groups: Sequence[int]) -> str:
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        moved = g.transpose(x, [i for group in groups for i in group])
        return _reshape(g, moved, sizes if groups[0] else sizes[1:])

    left, right = matrices(a, a_batch, a_free, a_summed), matrices(b, b_batch, b_summed, b_free)
    shape = [a.shape[i] for i in (*a_batch, *a_free)] + [b.shape[i] for i in b_free]
    return _reshape(g, g.op("MatMul", left, right), shape)


def _conv(g: Graph, x: Value, kernel: Value, dimension_numbers: Any, **params: Any) -> Any:
    _require(max(*params["lhs_dilation"], params["batch_group_count"]) == 1, "this convolution")
    before, after = zip(*params["padding"], strict=True)
    y = g.op(
        "Conv",
        g.transpose(x, dimension_numbers.lhs_spec),
        g.transpose(kernel, dimension_numbers.rhs_spec),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
        pads=before + after,
    )
    return g.transpose(y, np.argsort(dimension_numbers.out_spec))


def _dynamic_slice(g: Graph, x: Value, *starts: Value, slice_sizes: Any) -> Any:
    axes = tuple(range(len(starts)))
    numbers = jax.lax.GatherDimensionNumbers(axes, (), axes)
    return g.trace(
        lambda x, *at: jax.lax.gather(x, jnp.stack(at), numbers, slice_sizes, mode="clip"),
        x,
        *starts,
    )


def _gather(g: Graph, x: Value, indices: Value, dimension_numbers: Any, **params: Any) -> Any:
    """ONNX gathers single places along the indexed axes, so each place of a window is listed."""
    offsets, collapsed, indexed, x_batch, index_batch = dimension_numbers
    whole, sizes = _others(len(x.shape), *indexed, *x_batch), params["slice_sizes"]
    _require(all(sizes[axis] == x.shape[axis] for axis in whole), "a partial axis with no index")
    last = g.cast([x.shape[axis] - sizes[axis] for axis in indexed], indices.dtype)
    inside = indices._replace(name=g.op("Min", g.op("Max", indices, np.int32(0)), last))
    order = [*index_batch, *_others(len(indices.shape), *index_batch)]
    window = np.moveaxis(np.indices([sizes[axis] for axis in indexed], indices.dtype), 0, -1)
    places = g.trace(
        lambda i: i.transpose(order)[..., None, :] + window.reshape(-1, len(indexed)), inside
    )
    data = g.transpose(x, [*x_batch, *indexed, *whole])
    if len(indexed) == 1 and not x_batch:  # the same, but faster
        taken = g.op("Gather", data, places)
    else:
        taken = g.op("GatherND", data, g.cast(places, np.int64), batch_dims=len(x_batch))
    kept = [axis for axis in (*indexed, *whole) if axis not in collapsed]
    taken = _reshape(g, taken, [*places.shape[:-2], *(sizes[axis] for axis in kept)])
    index_axes = _others(len(order) - 1 + len(offsets), *offsets)
    targets = [index_axes[i] for i in order[:-1]] + [offsets[sorted(kept).index(a)] for a in kept]
    taken = g.transpose(taken, np.argsort(targets))
    if params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return taken
    found = g.trace(lambda i, j: jnp.expand_dims((i == j).all(-1), offsets), indices, inside)
    fill = np.array(params["fill_value"], x.dtype)
    return g.op("Where", found, taken, fill)


def _scatter(g: Graph, x: Value, indices: Value, updates: Value, **p: Any) -> str:
    """Gathering from a count shows where each update goes. Dropped ones go to a spare place."""
    window, inserted, _, x_batch, _ = numbers = p["dimension_numbers"]
    axes = _others(len(x.shape), *inserted, *x_batch)
    widths = {axis: updates.shape[i] for axis, i in zip(axes, window, strict=True)}
    sizes, size = [widths.get(axis, 1) for axis in range(len(x.shape))], math.prod(x.shape)

    def places(indices: Any) -> jax.Array:
        count, same = jnp.arange(size).reshape(x.shape), jax.lax.GatherDimensionNumbers(*numbers)
        return jax.lax.gather(count, indices, same, sizes, mode=p["mode"], fill_value=-1).ravel()

    flat = g.op("Pad", g.op("Reshape", _as_number(g, x), [-1]), [0, 1])
    flat_updates = g.op("Reshape", _as_number(g, updates), [-1])
    flat = g.op("ScatterElements", flat, g.trace(places, indices), flat_updates)
    return g.cast(_reshape(g, g.op("Slice", flat, [0], [-1]), x.shape), x.dtype)


RULES: dict[str, Callable] = {
    **{name: functools.partial(_direct, kind) for name, kind in _DIRECT.items()},
    **{name: functools.partial(_reduce, kind) for name, kind in _REDUCTIONS.items()},
    "argmax": lambda g, x, axes, index_dtype: g.cast(
        g.op("ArgMax", _as_number(g, x), axis=axes[0], keepdims=0), index_dtype
    ),
    "atan2": _atan2,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, *parts, dimension: g.op("Concat", *parts, axis=dimension),
    "conv_general_dilated": _conv,
    "convert_element_type": lambda g, x, new_dtype, **_: g.cast(x, new_dtype),
    "cumsum": _cumsum,
    "dim_as_value": lambda g, dim: g.cast(g.op("Reshape", [dim], ()), np.int32),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "eq": _equal,
    "gather": _gather,
    "integer_pow": lambda g, x, y: g.op("Pow", x, np.array(y, x.dtype)),
    "iota": _iota,
    "is_finite": lambda g, x: g.trace(lambda x: abs(x) < np.inf, x),
    "log1p": lambda g, x, **_: g.trace(lambda x: jnp.log(1 + x), x),
    "max": _max,
    "ne": lambda g, a, b: g.op("Not", _equal(g, a, b)),
    "nonzero": _nonzero,
    "pad": _pad,
    "reduce_window_max": _max_pool,
    "rem": lambda g, a, b: g.op("Mod", a, b, fmod=1),
    "reshape": lambda g, x, new_sizes, dimensions, **_: _reshape(
        g, g.transpose(x, dimensions or ()), new_sizes
    ),
    "rev": _reverse,
    "round": _round,
    "rsqrt": lambda g, x, **_: g.op("Reciprocal", g.op("Sqrt", x)),
    "scatter": _scatter,
    "select_n": _select,
    "slice": _slice,
    "sort": _sort,
    "split": lambda g, x, sizes, axis: g.op("Split", x, sizes, axis=axis, outputs=len(sizes)),
    "square": lambda g, x: g.op("Mul", x, x),
    "squeeze": lambda g, x, dimensions: g.op("Squeeze", x, dimensions),
    "stack": _stack,
    "tile": lambda g, x, reps: g.op("Tile", x, reps),
    "top_k": _top_k,
    "transpose": Graph.transpose,
    "unstack": lambda g, x, axis: [g.op("Gather", x, i, axis=axis) for i in range(x.shape[axis])],
}
