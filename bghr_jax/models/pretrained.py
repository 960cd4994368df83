"""ImageNet weights for the backbone, from the Hugging Face hub or a local file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from bghr_jax.errors import InputError
from bghr_jax.models.network import NetworkConfig, Variables

_NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def with_pretrained_backbone(variables: Variables, config: NetworkConfig) -> Variables:
    """Replaces the first `config.pretrained_stages` stages with `config.weights`, if any."""
    if config.weights is None:
        return variables
    source = _read(config.weights)
    flat = traverse_util.flatten_dict(variables)
    for path, fresh in flat.items():
        if not is_pretrained(path[1:], config):
            continue
        name = _torchvision_name(path[2:-1], path[-1])
        value = source.get(name, np.empty(0))
        value = value.transpose(2, 3, 1, 0) if value.ndim == 4 else value
        if value.shape != fresh.shape:
            raise InputError(f"{config.weights}: no {name} that fits this network's {fresh.shape}")
        flat[path] = value.astype(np.float32)
    return traverse_util.unflatten_dict(flat)


def is_pretrained(path: Sequence[str], config: NetworkConfig) -> bool:
    """Whether the variable at this path within its collection starts from `config.weights`."""
    stage = int(match[1]) if (match := re.match(r"layer(\d)", path[1])) else 0
    return bool(config.weights) and path[0] == "backbone" and stage <= config.pretrained_stages


def _torchvision_name(layers: Sequence[str], leaf: str) -> str:
    layer = ".".join(layers).replace("_", ".")
    if leaf == "kernel":
        return layer.replace("downsample", "downsample.0") + ".weight"
    return (
        layer.replace("downsample", "downsample.1").replace("conv", "bn") + "." + _NORM_NAMES[leaf]
    )


def _read(weights: str) -> dict[str, np.ndarray]:
    is_file = weights.endswith(".safetensors") or Path(weights).is_file()
    try:
        return safetensors.numpy.load_file(weights if is_file else _download(weights))
    except safetensors.SafetensorError as error:
        raise InputError(f"{weights}: not a safetensors file: {error}") from error


def _download(name: str) -> str:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:  # a broken transfer raises the kinds of httpx or of Xet
        raise InputError(
            f"could not fetch the weights {name} from huggingface.co: {error}\n"
            "To work offline, pass their model.safetensors as --config.network.weights=FILE."
        ) from error
