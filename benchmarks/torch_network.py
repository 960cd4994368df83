"""The paper's network, written plainly in PyTorch under mmrotate's parameter names."""

import re
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

MEAN, SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CLASSES, WIDTH, LEVELS = 15, 256, 5

_RENAMES = (  # from the names of bghr-jax, in this order
    (r"^(params|fixed)/", ""),
    (r"layer(\d)_(\d)", r"layer\1/\2"),
    (r"(backbone.*)conv(\d)/(?!kernel)", r"\1bn\2/"),
    (r"downsample/kernel", "downsample/0/kernel"),
    (r"downsample/(?!0)", "downsample/1/"),
    (r"pyramid/lateral(\d)", r"neck/lateral_convs/\1/conv"),
    (r"pyramid/level(\d)", r"neck/fpn_convs/\1/conv"),
    (r"Conv_(\d)", r"\1/conv"),
    (r"GroupNorm_(\d)", r"\1/gn"),
    (r"head/class_tower", "bbox_head/cls_convs"),
    (r"head/box_tower", "bbox_head/reg_convs"),
    (r"head/class/", "bbox_head/conv_cls/"),
    (r"/(kernel|scale)$", "/weight"),
    (r"/(mean|var)$", r"/running_\1"),
    (r"/", "."),
)


def load_weights(model: nn.Module, path: str) -> None:
    """Copies in the variables of bghr-jax, saved by `numpy.savez` under their paths."""
    state = {}
    for name, value in np.load(path).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        state[name] = torch.tensor(value.transpose(3, 2, 0, 1) if value.ndim == 4 else value)
    for leaf in ("weight", "bias"):
        parts = state.pop(f"head.box.{leaf}").split([4, 1, 1])
        for layer, part in zip(("reg", "angle", "centerness"), parts, strict=True):
            state[f"bbox_head.conv_{layer}.{leaf}"] = part
    for level, gain in enumerate(state.pop("head.level_gain")):
        state[f"bbox_head.scales.{level}.scale"] = gain[0]
    state["bbox_head.scale_angle.scale"] = state.pop("head.shared_gain")[0]
    model.load_state_dict(state)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = torchvision.models.resnet50()
        del self.backbone.fc
        for frozen in (self.backbone.conv1, self.backbone.bn1, self.backbone.layer1):
            frozen.requires_grad_(False)
        self.neck = nn.Module()
        self.neck.lateral_convs = nn.ModuleList(
            _layers(conv=nn.Conv2d(width, WIDTH, 1)) for width in (512, 1024, 2048)
        )
        self.neck.fpn_convs = nn.ModuleList(
            _layers(conv=nn.Conv2d(WIDTH, WIDTH, 3, stride, 1)) for stride in (1, 1, 1, 2, 2)
        )
        self.bbox_head = head = nn.Module()
        head.cls_convs, head.reg_convs = _tower(), _tower()
        head.conv_cls, head.conv_reg, head.conv_angle, head.conv_centerness = (
            nn.Conv2d(WIDTH, channels, 3, padding=1) for channels in (CLASSES, 4, 1, 1)
        )
        head.scales = nn.ModuleList(_gain() for _ in range(LEVELS))
        head.scale_angle = _gain()
        self.eval()  # BatchNorm keeps to its stored statistics

    def forward(self, images: Tensor, classified: int) -> tuple[Tensor, Tensor]:
        """Class logits of the first `classified` images, and raw boxes of all, cell by cell."""
        head, logits, boxes = self.bbox_head, [], []
        outputs = (head.conv_reg, head.conv_angle, head.conv_centerness)
        weight, bias = torch.cat([c.weight for c in outputs]), torch.cat([c.bias for c in outputs])
        for x, gain in zip(self._pyramid(images), head.scales, strict=True):
            logits.append(head.conv_cls(head.cls_convs(x[:classified])).flatten(2))
            raw = functional.conv2d(head.reg_convs(x), weight, bias, padding=1).flatten(2)
            sides, angle, centerness = raw.split([4, 1, 1], 1)
            boxes.append(
                torch.cat([sides * gain.scale, angle * head.scale_angle.scale, centerness], 1)
            )
        return torch.cat(logits, 2).mT.float(), torch.cat(boxes, 2).mT.float()

    def _pyramid(self, images: Tensor) -> list[Tensor]:
        resnet, neck = self.backbone, self.neck
        x = resnet.layer1(resnet.maxpool(resnet.relu(resnet.bn1(resnet.conv1(images)))))
        stages = [x := stage(x) for stage in (resnet.layer2, resnet.layer3, resnet.layer4)]
        sums = [lateral(x) for lateral, x in zip(neck.lateral_convs, stages, strict=True)]
        for i in (1, 0):
            sums[i] = sums[i] + functional.interpolate(sums[i + 1], scale_factor=2)
        maps = [conv(x) for conv, x in zip(neck.fpn_convs, sums, strict=False)]
        sixth = neck.fpn_convs[3](maps[-1])
        return [*maps, sixth, neck.fpn_convs[4](sixth.relu())]


def feeder(images: np.ndarray, device: str) -> Callable[[], Tensor]:
    """Each call sends the images to the device, without waiting, and normalises them."""
    pixels = torch.from_numpy(images)
    pixels = pixels.pin_memory() if device == "cuda" else pixels
    mean, spread = (torch.tensor(values, device=device) for values in (MEAN, SPREAD))
    return lambda: ((pixels.to(device, non_blocking=True) - mean) / spread).permute(0, 3, 1, 2)


def with_turned(images: Tensor) -> Tensor:
    """The batch, then its copy turned by a random angle."""
    turn = torch.rand((), device=images.device) * 2 * torch.pi
    cos, sin = turn.cos(), turn.sin()
    matrix = torch.stack([cos, -sin, 0 * turn, sin, cos, 0 * turn]).view(2, 3)
    grid = functional.affine_grid(matrix.expand(len(images), 2, 3), images.shape, True)
    turned = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=True)
    return torch.cat([images, turned]).contiguous(memory_format=torch.channels_last)


def _layers(**layers: nn.Module) -> nn.Sequential:
    sequence = nn.Sequential()
    for name, layer in layers.items():
        sequence.add_module(name, layer)
    return sequence


def _tower() -> nn.Sequential:
    def block() -> nn.Sequential:
        conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False)
        return _layers(conv=conv, gn=nn.GroupNorm(32, WIDTH), relu=nn.ReLU(inplace=True))

    return nn.Sequential(*(block() for _ in range(4)))


def _gain() -> nn.Module:
    gain = nn.Module()
    gain.scale = nn.Parameter(torch.tensor(1.0))
    return gain
