"""A JAX function as an ONNX graph: the walk over its jaxpr, and sizes known only at run time.

`onnx_rules.py` translates the primitives. One without a rule is refused, never guessed at.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.export import is_symbolic_dim
from jax.extend import core
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 18, 8
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call")
_SMALL = 64  # equal constants of up to this many numbers are stored once


class Value(NamedTuple):
    """A tensor of the graph."""

    name: str
    shape: tuple[Any, ...]  # numbers, and JAX's symbolic sizes
    dtype: np.dtype


class Graph:
    """Collects nodes. A rule takes the graph, a primitive's inputs and its parameters."""

    def __init__(self, rules: Mapping[str, Callable]) -> None:
        self._rules = rules
        self._names = map("t{}".format, itertools.count())
        self._constants: dict[str, Any] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._made: dict[Any, Any] = {}  # the names of what was asked for before
        self._symbols: dict[str, str] = {}
        self._transposed: dict[str, tuple[str, list[int]]] = {}

    def to_model(self, function: Callable, inputs: Mapping[str, Any]) -> onnx.ModelProto:
        """`inputs` give names, shapes and types. The function returns a named tuple."""
        given = [Value(name, like.shape, like.dtype) for name, like in inputs.items()]
        for value in given:
            self.define_sizes(value.name, value.shape)
        results = self.trace(function, *given)._asdict()
        self._nodes += [helper.make_node("Identity", [x.name], [k]) for k, x in results.items()]
        outputs = [value._replace(name=name) for name, value in results.items()]
        used, nodes = set(results), []
        for node in reversed(self._nodes):
            if used.intersection(node.output):
                used.update(node.input)
                nodes.append(node)
        constants = [
            numpy_helper.from_array(np.asarray(array), name)
            for name, array in self._constants.items()
            if name in used
        ]
        graph = helper.make_graph(nodes[::-1], "main", _typed(given), _typed(outputs), constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def op(self, kind: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        """Adds a node, and names its output or `outputs`. Plain numbers become constants."""
        given = list(map(self._name, inputs))
        if (key := (kind, *given, str(attributes))) not in self._made:
            self._made[key] = [next(self._names) for _ in range(outputs or 1)]
            self._nodes.append(helper.make_node(kind, given, self._made[key], **attributes))
        return self._made[key] if outputs else self._made[key][0]

    def define_sizes(self, tensor: str, shape: Sequence[Any]) -> None:
        """Each symbol of the shape stands from now on for the tensor's size along its axis."""
        for axis, size in enumerate(shape):
            if is_symbolic_dim(size):
                self._symbols[str(size)] = self.op("Gather", self.op("Shape", tensor), [axis])

    def cast(self, x: Any, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, x: Value | str, permutation: Any) -> str:
        """One transpose of another is merged with it."""
        source, before = self.untransposed(x)
        order = [before[axis] if before else int(axis) for axis in permutation] or before
        if order == sorted(order):
            return source
        self._transposed[name := self.op("Transpose", source, perm=order)] = source, order
        return name

    def untransposed(self, x: Value | str) -> tuple[str, list[int]]:
        """What `x` is a transpose of, and the order of its axes; or else `x` and no order."""
        return self._transposed.get(name := self._name(x), (name, []))

    def known(self, x: Value) -> Any:
        """The tensor's contents if it is a constant, and otherwise None."""
        return self._constants.get(x.name)

    def trace(self, function: Callable, *inputs: Value) -> Any:
        """Adds the nodes of a JAX function. Scans are unrolled."""
        likes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
        with jax.disable_jit():
            jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*likes)
        return jax.tree.unflatten(jax.tree.structure(results), self._inline(jaxpr, inputs))

    def _inline(self, closed: core.ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        values = [*map(self._constant, closed.consts), *inputs]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], values, strict=True))

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return self._constant(np.asarray(atom.val, atom.aval.dtype))
            return known[atom]

        for equation in jaxpr.eqns:
            made = self._apply(equation, list(map(read, equation.invars)))
            made = made if equation.primitive.multiple_results else [made]
            for variable, result in zip(equation.outvars, made, strict=True):
                like: Any = variable.aval
                known[variable] = Value(self._name(result), like.shape, like.dtype)
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: core.JaxprEqn, inputs: Sequence[Value]) -> Any:
        """Works out constant indices and random draws now. Runtimes fold the weights' sums."""
        primitive, params = equation.primitive.name, equation.params
        if primitive in _CALLS:
            return self._inline(params.get("call_jaxpr") or params["jaxpr"], inputs)
        result: Any = equation.outvars[0].aval
        is_left = primitive in self._rules and result.dtype == np.float32
        is_left |= primitive == "dim_as_value" or is_symbolic_dim(result.size)
        if not is_left and all(x.name in self._constants for x in inputs):
            return equation.primitive.bind(*map(self.known, inputs), **params)
        if primitive not in self._rules:
            raise NotImplementedError(f"no ONNX rule for the JAX primitive {primitive}")
        return self._rules[primitive](self, *inputs, **params)

    def _name(self, x: Any) -> str:
        if isinstance(x, Value | str):
            return x if isinstance(x, str) else x.name
        if isinstance(x, list | tuple) and any(map(is_symbolic_dim, x)):
            return self.op("Concat", *map(self._size, x), axis=0)
        return self._constant(
            np.array(x, np.int64) if isinstance(x, list | tuple | int) else x
        ).name

    def _size(self, size: Any) -> Any:
        """A size such as `2*batch*n + 1`, as a tensor of one number."""

        def product(term: str) -> Any:
            factors = (self._symbols.get(factor) or [int(factor)] for factor in term.split("*"))
            return functools.reduce(functools.partial(self.op, "Mul"), factors)

        terms = str(size).replace("- ", "+ -1*").removeprefix("+ ").split(" + ")
        return functools.reduce(functools.partial(self.op, "Add"), map(product, terms))

    def _constant(self, array: Any) -> Value:
        name = next(self._names)
        if array.size <= _SMALL and not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            key = array.shape, array.dtype, np.asarray(array).tobytes()
            name = self._made.setdefault(key, name)
        self._constants[name] = array
        return Value(name, array.shape, array.dtype)


def _typed(values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(dtype),
            [str(size) if is_symbolic_dim(size) else size for size in shape],
        )
        for name, shape, dtype in values
    ]
