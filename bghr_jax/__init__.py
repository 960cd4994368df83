"""Rotated boxes from horizontal labels. Names load on first use, so importing this is instant."""

import importlib
from typing import Any

_HOMES = {"load": "inference.detector", "refine_boxes": "refining"}
__all__ = ["geometry", "load", "refine_boxes"]


def __getattr__(name: str) -> Any:
    if name == "geometry":
        return importlib.import_module(f"{__name__}.geometry")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
