"""One file for each method, with a function `build`. The file's name is the method's."""

import importlib
import pkgutil

from bghr_jax.errors import InputError
from bghr_jax.supervision.method import Method, MethodConfig


def method_names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def build_method(config: MethodConfig) -> Method:
    if config.name not in method_names():
        raise InputError(f"no method {config.name!r}; there are: {', '.join(method_names())}")
    return importlib.import_module(f"{__name__}.{config.name.replace('-', '_')}").build(config)
