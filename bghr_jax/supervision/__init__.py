"""How labels become losses. A `Method` is a record of pure functions over one shared network."""

from bghr_jax.supervision.method import Method, MethodConfig
from bghr_jax.supervision.methods import build_method, method_names

__all__ = ["Method", "MethodConfig", "build_method", "method_names"]
