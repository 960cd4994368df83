"""The network: a ResNet, a feature pyramid, a dense head and an optional box corrector."""

from bghr_jax.models.head import BoxOutputs
from bghr_jax.models.network import Network, NetworkConfig, Outputs, Variables
from bghr_jax.ops.xla import portable_convolutions

__all__ = [
    "BoxOutputs",
    "Network",
    "NetworkConfig",
    "Outputs",
    "Variables",
    "portable_convolutions",
]
