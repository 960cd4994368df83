"""A JAX function as an ONNX graph: the walk over its jaxpr, and its loops.

`onnx_rules.py` translates the other primitives. One without a rule is refused, never guessed at.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 18, 8  # the first in which a scatter can take the maximum
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call")


class Value(NamedTuple):
    """A tensor of the graph."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


class Graph:
    """Collects nodes. A rule takes the graph, a primitive's inputs and its parameters."""

    def __init__(self, rules: Mapping[str, Callable]) -> None:
        self._rules = {**rules, "while": Graph._while}
        self._names = map("t{}".format, itertools.count())
        self._constants: dict[str, Any] = {}
        self._nodes: list[onnx.NodeProto] = []

    def to_model(self, function: Callable, inputs: Mapping[str, Any]) -> onnx.ModelProto:
        """`inputs` give names, shapes and types. The function returns a named tuple."""
        given = [Value(name, like.shape, like.dtype) for name, like in inputs.items()]
        results = self.trace(function, *given)
        outputs = [self._named(value, name) for name, value in results._asdict().items()]
        used = _names_used(self._nodes)
        constants = [
            numpy_helper.from_array(np.asarray(array), name)
            for name, array in self._constants.items()
            if name in used
        ]
        graph = helper.make_graph(self._nodes, "main", _typed(given), _typed(outputs), constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def op(self, kind: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        """Adds a node, and names its output or `outputs`. Plain numbers become constants."""
        names = [next(self._names) for _ in range(outputs or 1)]
        given = list(map(self._name, inputs))
        self._nodes.append(helper.make_node(kind, given, names, **attributes))
        return names if outputs else names[0]

    def cast(self, x: Value | str, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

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
        if not is_left and all(x.name in self._constants for x in inputs):
            return equation.primitive.bind(*map(self.known, inputs), **params)
        if primitive not in self._rules:
            raise NotImplementedError(f"no ONNX rule for the JAX primitive {primitive}")
        return self._rules[primitive](self, *inputs, **params)

    def _while(self, *inputs: Value, cond_nconsts: int, body_nconsts: int, **params: Any) -> Any:
        """ONNX's loop is given the first verdict, and its body works out each later one."""
        cond_consts, rest = inputs[:cond_nconsts], inputs[cond_nconsts:]
        body_consts, state = rest[:body_nconsts], rest[body_nconsts:]

        def goes_on(state: Sequence[Value]) -> Value:
            (verdicts,) = self._inline(params["cond_jaxpr"], [*cond_consts, *state])
            if np.prod(verdicts.shape) > 1:
                raise NotImplementedError("no ONNX rule for a batch of loops")
            return verdicts._replace(name=self.op("Reshape", verdicts, ()), shape=())

        first, outer, self._nodes = goes_on(state), self._nodes, []
        before = [x._replace(name=next(self._names)) for x in (_TURN, first, *state)]
        after = self._inline(params["body_jaxpr"], [*body_consts, *before[2:]])
        after = [self._named(x, next(self._names)) for x in (goes_on(after), *after)]
        body = helper.make_graph(self._nodes, "body", _typed(before), _typed(after))
        self._nodes = outer
        return self.op("Loop", "", first, *state, outputs=len(state), body=body)

    def _named(self, value: Value, name: str) -> Value:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        return value._replace(name=name)

    def _name(self, x: Any) -> str:
        if isinstance(x, Value | str):
            return x if isinstance(x, str) else x.name
        return self._constant(
            np.array(x, np.int64) if isinstance(x, list | tuple | int) else x
        ).name

    def _constant(self, array: Any) -> Value:
        self._constants[name := next(self._names)] = array
        return Value(name, array.shape, array.dtype)


_TURN = Value("", (), np.dtype(np.int64))  # a loop's counter


def _typed(values: Sequence[Value]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
        for name, shape, dtype in values
    ]


def _names_used(nodes: Any) -> set[str]:
    bodies = (_names_used(attribute.g.node) for node in nodes for attribute in node.attribute)
    return {name for node in nodes for name in node.input}.union(*bodies)
