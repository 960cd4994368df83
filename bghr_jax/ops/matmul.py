"""Matrix products on a CPU, and their gradients, in the forms that XLA runs fastest."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from bghr_jax.ops.xla import stored

_SHORTEST_SIDE = 64  # below this, rounding or copying a factor costs more than it saves


def matmul(
    a: Float[Array, "*batch m k"], b: Float[Array, "*batch k n"], factors: DTypeLike
) -> Float[Array, "*batch m n"]:
    """`a @ b`, summed in float32. Factors may be rounded to that type, in the gradient too."""
    if min(*a.shape[-2:], b.shape[-1]) < _SHORTEST_SIDE:
        return a.astype(jnp.float32) @ b.astype(jnp.float32)
    types = a.dtype, b.dtype

    def forward(a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
        a, b = stored(a.astype(factors)), stored(b.astype(factors))
        return _dot("...mk,...kn->...mn", a, b), (a, b)

    def backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
        (a, b), g = saved, stored(cotangent.astype(factors))
        # A transposed left factor would halve the speed, so the narrower one is copied.
        if a.shape[-1] <= g.shape[-1]:
            by_b = _dot("...km,...mn->...kn", _transposed(a), g)
        else:
            by_b = stored(_dot("...nm,...mk->...nk", _transposed(g), a).mT)
        return _dot("...mn,...kn->...mk", g, b).astype(types[0]), by_b.astype(types[1])

    product = jax.custom_vjp(lambda a, b: forward(a, b)[0])
    product.defvjp(forward, backward)
    return product(a, b)


def _dot(axes: str, a: Array, b: Array) -> Array:
    return stored(jnp.einsum(axes, a, b, preferred_element_type=jnp.float32))


def _transposed(x: Array) -> Array:
    """Through integers, which XLA moves without widening them."""
    bits = x if x.dtype == jnp.float32 else stored(x.view(jnp.uint16))
    return stored(stored(bits.mT).view(x.dtype))
