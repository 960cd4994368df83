"""The work that `benchmarks.network` times: ours, plain PyTorch's and mmrotate's.

Each takes `weights`, the path of one set of variables for all, and `images` of uint8 RGB.
"""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Job

CLASSES = tuple("abcdefghijklmno")
COMPARED = 50  # the best detections, whose scores are the answer


def our_outputs(weights: str, images: np.ndarray) -> Job:
    import jax

    _, _, network, variables = _ours(weights, {"network.precision": "float32"})
    apply = jax.jit(network.apply)
    return Job(lambda: np.concatenate(apply(variables, images)[:2], -1))


def our_training(
    weights: str, images: np.ndarray, boxes: np.ndarray, steps: int, method: str, precision: str
) -> Job:
    """The product's step: augmentation, both views, assignment, losses, clipping and AdamW."""
    from bghr_jax.commands import process
    from bghr_jax.supervision.records import Targets
    from bghr_jax.training.input.loader import Batch
    from bghr_jax.training.step import build_step, first_state, replicate, shard

    process.prepare_for_training()
    changes = {"method.name": method, "network.precision": precision}
    config, built, network, variables = _ours(weights, changes)
    state = replicate(first_state(variables.pop("params"), config, 10_000))
    fixed = replicate(variables["fixed"])
    step = build_step(built, network, config, 10_000)
    no = np.zeros(boxes.shape[:2], bool)
    labels = np.broadcast_to(_labels(boxes), no.shape).astype(np.int32)
    targets = Targets(boxes, labels, np.ones(no.shape, np.float32), no, no)
    batch = shard(Batch(images, np.full((len(images), 2), images.shape[1], np.float32), targets))
    losses = []

    def run() -> None:
        nonlocal state
        for _ in range(steps):
            state, terms = step(state, fixed, batch)
            losses.append(terms["loss"])
        state.batches.block_until_ready()

    return Job(run, lambda _: np.array(losses))


def our_inference(weights: str, images: np.ndarray, steps: int, precision: str) -> Job:
    """From the host's pixels to boxes after NMS, through the documented call."""
    from bghr_jax.data.images import PixelScaling
    from bghr_jax.inference.detector import Detector

    changes = {"network.precision": precision, "tiling.size": images.shape[1]}
    config, _, _, variables = _ours(weights, changes)
    detector = Detector(config, CLASSES, PixelScaling(), variables)
    return Job(
        lambda: detector.predict_many([*images] * steps, 0),
        lambda found: np.append(found[0].scores, [0] * COMPARED)[:COMPARED],
    )


def _ours(weights: str, changes: dict[str, Any]) -> tuple:
    import jax
    from flax import traverse_util

    from bghr_jax.commands import process
    from bghr_jax.config import Config, override
    from bghr_jax.supervision import build_method

    process.prepare()
    config = override(Config(), changes)
    if (
        config.network.precision == "float32" and jax.default_backend() != "cpu"
    ):  # a GPU would round the factors to 10 bits
        jax.config.update("jax_default_matmul_precision", "highest")
    method = build_method(config.method)
    variables = jax.device_put(traverse_util.unflatten_dict(dict(np.load(weights)), "/"))
    return config, method, method.network(config.network, len(CLASSES)), variables


def torch_outputs(weights: str, images: np.ndarray) -> Job:
    import torch

    from benchmarks.torch_network import feeder

    torch.backends.cudnn.allow_tf32 = False
    model, device, _ = _torch(weights)
    feed = feeder(images, device)
    return Job(lambda: torch.cat(model(feed(), len(images)), -1).detach().cpu())


def torch_training(weights: str, images: np.ndarray, steps: int) -> Job:
    """Both views, clipping and fused AdamW. A mean square stands in for assignment and losses."""
    import torch

    from benchmarks.torch_network import feeder, with_turned

    model, device, autocast = _torch(weights)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(trained, 1e-4, weight_decay=0.05, fused=True)
    feed = feeder(images, device)

    def run() -> float:
        for _ in range(steps):
            views = with_turned(feed())
            with autocast:
                loss = sum(output.square().mean() for output in model(views, len(images)))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 35.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()

    return Job(run)


def torch_inference(weights: str, images: np.ndarray, steps: int) -> Job:
    """The network and its best candidates, with no NMS: PyTorch has none for rotated boxes."""
    import torch

    from benchmarks.torch_network import feeder

    model, device, autocast = _torch(weights)
    feed = feeder(images, device)

    @torch.no_grad()
    def best() -> torch.Tensor:
        with autocast:
            logits, raw = model(feed(), len(images))
        return (logits.sigmoid() * raw[..., -1:].sigmoid()).flatten(1).topk(2000).values

    return Job(lambda: torch.stack([best() for _ in range(steps)]).cpu())


def _torch(weights: str) -> tuple:
    import torch

    from benchmarks import torch_network

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = torch_network.Detector()
    torch_network.load_weights(model, weights)
    in_hardware = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
    autocast = torch.autocast(device, torch.bfloat16, enabled=in_hardware)
    return model.to(device, memory_format=torch.channels_last), device, autocast


def mmrotate_training(weights: str, images: np.ndarray, boxes: np.ndarray, steps: int) -> Job:
    import torch
    from mmengine.optim import build_optim_wrapper
    from mmengine.structures import InstanceData
    from mmrotate.structures import RotatedBoxes

    config, model = _mmrotate(weights, images.shape[1])
    optimiser = build_optim_wrapper(model.train(), config.optim_wrapper)

    def run() -> float:
        for _ in range(steps):
            batch = _mmrotate_batch(images)
            for sample, own in zip(batch["data_samples"], boxes, strict=True):
                labels = torch.tensor(_labels(boxes))
                sample.gt_instances = InstanceData(bboxes=RotatedBoxes(own), labels=labels)
            terms = model.train_step(batch, optimiser)
        return terms["loss"].item()

    return Job(run)


def mmrotate_inference(weights: str, images: np.ndarray, steps: int) -> Job:
    import torch

    model = _mmrotate(weights, images.shape[1])[1].eval()
    return Job(
        torch.no_grad()(lambda: [model.test_step(_mmrotate_batch(images)) for _ in range(steps)]),
        lambda found: np.append(found[0][0].pred_instances.scores.cpu(), [0] * COMPARED)[:COMPARED],
    )


def _mmrotate(weights: str, side: int) -> tuple:
    import mmrotate
    import torch
    from mmengine import Config
    from mmrotate.registry import MODELS
    from mmrotate.utils import register_all_modules

    from benchmarks.torch_network import load_weights

    register_all_modules()
    configs = Path(mmrotate.__file__).parent / ".mim/configs"
    config = Config.fromfile(configs / "h2rbox/h2rbox-le90_r50_fpn_adamw-1x_dota.py")
    config.model.crop_size = config.model.bbox_head.crop_size = (side, side)
    config.model.data_preprocessor.bgr_to_rgb = False
    model = MODELS.build(config.model)
    load_weights(model, weights)
    return config, model.to("cuda" if torch.cuda.is_available() else "cpu")


def _mmrotate_batch(images: np.ndarray) -> dict[str, list]:
    import torch
    from mmdet.structures import DetDataSample

    shape = images.shape[1:3]
    facts = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
    return {
        "inputs": list(torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()),
        "data_samples": [DetDataSample(metainfo=facts) for _ in images],
    }


def _labels(boxes: np.ndarray) -> np.ndarray:
    return np.arange(boxes.shape[1]) % len(CLASSES)
