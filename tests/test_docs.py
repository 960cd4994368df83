"""The manual keeps up with the code."""

import dataclasses
import runpy
from pathlib import Path

import pytest

from bghr_jax.config import Config, flatten

DOCS = Path(__file__).parents[1] / "docs"
SETTINGS = runpy.run_path(str(DOCS / "make_settings.py"))


@dataclasses.dataclass
class Example:
    # On two
    # lines.
    above: int = 0
    beside: str = "a"  # at the end
    bare: int = 0


def test_the_settings_page_is_current():
    page = SETTINGS["PAGE"].read_text(encoding="utf-8")
    assert page == SETTINGS["page"](), "run `python docs/make_settings.py`"
    assert [name for name in flatten(Config()) if f"\n| `{name}` |" not in page] == []


def test_a_description_is_the_comment_above_or_beside_its_field():
    expected = {"above": "On two lines.", "beside": "at the end", "bare": ""}
    assert SETTINGS["comments"](Example) == expected


def test_a_setting_with_no_description_fails(monkeypatch):
    monkeypatch.setitem(SETTINGS["page"].__globals__, "comments", lambda group: {})
    with pytest.raises(ValueError, match=r"data\.path has no description"):
        SETTINGS["page"]()
