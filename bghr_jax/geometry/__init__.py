"""Boxes, overlaps, Gaussians, suppression and warps. `docs/boxes.md` has the conventions.

Names load on first use, so that reading labels and scoring results never import JAX.
"""

import importlib
from typing import Any

_EXPORTS = {
    "boxes": (
        "box_to_hbox",
        "box_to_quad",
        "canonical",
        "hbox_iou",
        "hbox_to_box",
        "polygon_area",
        "quad_to_box",
        "quad_to_hbox",
        "rotate",
        "wrap_angle",
    ),
    "gaussian": ("box_to_gaussian", "gaussian_to_box", "kld"),
    "iou": ("rotated_iou",),
    "nms": ("rotated_nms",),
    "nms_jit": ("nms_fixed",),
    "pairs": ("overlapping_pairs",),
    "warp": ("sample_bilinear", "warp_affine"),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
