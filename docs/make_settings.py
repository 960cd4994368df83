"""Writes settings.md from the config classes. A field's comment is its description."""

import dataclasses
import inspect
import re
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin, get_type_hints

from bghr_jax.config import Config, flatten, load_config

PAGE = Path(__file__).with_name("settings.md")

_INTRODUCTION = """\
# Settings

<!-- Written by `python docs/make_settings.py` from the comments in the config classes. -->

`--config.GROUP.NAME=VALUE` overrides a setting. Write a list as `a,b`, and clear an optional
setting with `none`. A run's `run.json` holds all its values.

**Default** is the value in `Config()`, which the papers' presets start from. **`small`** is the
value in the preset that `bghr train --data PATH` uses, where it differs. *Automatic* ones are
[chosen from the data](method.md) unless you set them.
"""
_HEADER = "| Setting | Type | Default | `small` | Meaning |\n|---|---|---|---|---|"
_FIELD = re.compile(r"((?:^    # .*\n)*)^    (\w+): .*?(?:  # (.*))?$", re.MULTILINE)


def comments(group: type) -> dict[str, str]:
    """Each field's comment, from the lines above it or the end of its own."""
    fields = _FIELD.findall(inspect.getsource(group))
    return {
        name: " ".join([*above.replace("    # ", "").split(), *beside.split()])
        for above, name, beside in fields
    }


def page() -> str:
    hints = get_type_hints(Config)
    groups = {name: kind for name, kind in hints.items() if dataclasses.is_dataclass(kind)}
    sections = [f"## `{name}`\n\n{_table(kind, f'{name}.')}" for name, kind in groups.items()]
    return "\n".join([_INTRODUCTION, *sections, f"## Others\n\n{_table(Config, '')}"])


def _table(group: type, prefix: str) -> str:
    preset = load_config("small")
    defaults, small, meanings = flatten(Config()), flatten(preset), comments(group)
    rows = [_HEADER]
    for field, kind in get_type_hints(group).items():
        if (name := prefix + field) not in defaults:
            continue
        if not (meaning := meanings.get(field)):
            raise ValueError(f"{name} has no description; give its field a comment")
        own = "" if small[name] == defaults[name] else _value(small[name])
        own = "*automatic*" if name in preset.auto else own
        own = "those marked *automatic*" if name == "auto" else own
        meaning = meaning[0].upper() + meaning[1:].removesuffix(".")
        rows.append(f"| `{name}` | {_type(kind)} | {_value(defaults[name])} | {own} | {meaning} |")
    return "\n".join(rows) + "\n"


def _type(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(map(_value, get_args(kind)))
    if get_origin(kind) is tuple:
        return f"list of {_type(get_args(kind)[0])}"
    if get_args(kind):
        return " or ".join(map(_type, get_args(kind)))
    return "`none`" if kind is NoneType else kind.__name__


def _value(value: Any) -> str:
    """As it is written on the command line."""
    if isinstance(value, tuple):
        return f"`{','.join(map(str, value))}`" if value else "empty"
    return f"`{value if isinstance(value, str) else str(value).lower()}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
