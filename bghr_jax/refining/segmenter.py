"""A promptable segmentation model, such as SAM 2, run by Hugging Face's `transformers`."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from bghr_jax.data.output.progress import recipe
from bghr_jax.errors import InputError

Logits = Float[np.ndarray, "h w"]  # at the model's own resolution
Boxes = Float[np.ndarray, "n 4"]

_MAPS = {
    "image_embeddings",
    "image_positional_embeddings",
    "dense_prompt_embeddings",
    "high_resolution_features",
}


class Segmenter(NamedTuple):
    identity: str  # a digest of its weights
    # From an RGB image, hboxes in it, and the window in which to look for each, in shares of the
    # image's sides: a mask over each window, and the IoU that the model expects of it.
    segment: Callable[[UInt8[np.ndarray, "h w 3"], Boxes, Boxes], Iterable[tuple[Logits, float]]]


def load_segmenter(name: str) -> Segmenter:
    """The model of that name on the Hugging Face hub, or in that folder."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    # PyTorch would import this compiler for nothing, and it prints pages of leaks at exit.
    sys.modules.setdefault("triton", None)  # ty: ignore[no-matching-overload]
    try:
        import torch
        import torchvision  # noqa: F401  (the processors need it)
        import transformers
    except ImportError:
        raise InputError(
            "--segmenter needs the `segmenter` extra: pip install torch torchvision transformers, "
            "or add `--with torchvision,transformers` to `uv tool install`"
        ) from None
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModelForMaskGeneration.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True, dtype=torch.float32
        )
        processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub, the weights and the configuration each raise their own
        raise InputError(
            f"--segmenter {name}: cannot load this as a folder, or from huggingface.co, as a "
            f"promptable model such as SAM 2: {error}"
        ) from error
    if missing := report["missing_keys"]:  # which would be left random
        raise InputError(f"--segmenter {name}: its weights lack {min(missing)}")
    identity = recipe(*(weights.numpy() for weights in model.state_dict().values()))
    model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    halved = any(map(torch.cpu.get_capabilities().get, ("amx_bf16", "avx512_bf16")))

    @torch.inference_mode()
    def segment(image: np.ndarray, hboxes: Boxes, windows: Boxes) -> list[tuple[Logits, float]]:
        inputs: Any = processor(images=image, input_boxes=[hboxes.tolist()], return_tensors="pt")
        inputs = inputs.to(model.device, torch.float32)
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):  # too coarse for the prompts
            embeddings = model.get_image_embeddings(inputs["pixel_values"])
        embeddings, masks = jax.tree.map(torch.Tensor.float, embeddings), []
        for box, window in zip(inputs["input_boxes"].split(1, dim=1), windows, strict=True):
            # The decoder's time goes by the area that it sees. Half a window more each way is
            # nearly as good as the whole image.
            seen = np.clip(1.5 * window - 0.5 * np.roll(window, 2), 0, 1)
            with model.mask_decoder.register_forward_pre_hook(
                lambda _, args, maps, seen=seen: (args, _cropped(maps, seen)), with_kwargs=True
            ):
                found = model(image_embeddings=embeddings, input_boxes=box, multimask_output=False)
            own = (window - np.tile(seen[:2], 2)) / np.tile(seen[2:] - seen[:2], 2)
            logits = _crop(found.pred_masks[0, 0, 0], own).cpu().numpy()
            masks.append((logits, found.iou_scores.item()))
        return masks

    return Segmenter(identity, segment)


def _cropped(arguments: dict[str, Any], window: Float[np.ndarray, " 4"]) -> dict[str, Any]:
    """The decoder's arguments, with only that window of each feature map."""
    crop = functools.partial(_crop, window=window)
    return arguments | {name: jax.tree.map(crop, arguments[name]) for name in _MAPS & {*arguments}}


def _crop(maps: Any, window: Float[np.ndarray, " 4"]) -> Any:
    left, top, right, bottom = np.round(window * np.tile(maps.shape[:-3:-1], 2)).astype(int)
    return maps[..., top:bottom, left:right]
