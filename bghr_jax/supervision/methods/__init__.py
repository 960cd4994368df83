"""One file for each method, with a function `build`. The file's name is the method's.

A method from outside the package is a module `bghr_method_NAME` on Python's path. A run's folder
holds only the name, so opening a run can import no other module.
"""

import importlib
import pkgutil

from bghr_jax.errors import InputError
from bghr_jax.supervision.method import Method, MethodConfig

_PREFIX = "bghr_method_"


def method_names() -> list[str]:
    return sorted(_own_modules() | _added_modules())


def is_built_in(config: MethodConfig) -> bool:
    return config.name in _own_modules()


def build_method(config: MethodConfig) -> Method:
    module = _own_modules().get(config.name) or _added_modules().get(config.name)
    if module is None:
        raise InputError(
            f"no method {config.name!r}; there are: {', '.join(method_names())}. For one of your "
            f"own, put {_PREFIX}{config.name.replace('-', '_')}.py in a folder on PYTHONPATH."
        )
    build = getattr(importlib.import_module(module), "build", None)
    method = build(config) if build else None
    if not isinstance(method, Method):
        raise InputError(f"{module}: needs a function build(config) that returns a Method")
    return method


def _own_modules() -> dict[str, str]:
    found = (module.name for module in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): f"{__name__}.{name}" for name in found}


def _added_modules() -> dict[str, str]:
    found = (module.name for module in pkgutil.iter_modules() if module.name.startswith(_PREFIX))
    return {name.removeprefix(_PREFIX).replace("_", "-"): name for name in found}
