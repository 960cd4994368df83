import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bghr_jax.commands import main
from bghr_jax.data import scenes
from bghr_jax.data.formats import dota

# No name holds a space, a comma or a quotation mark, which DOTA's text cannot.
CLASSES = ("<img/src=x/onerror=alert(1)>", "Brücke&船", "car")
IMAGES = ("<b>0&amp", "1", "2", "3")


@pytest.fixture(scope="session")
def refined_once(tmp_path_factory):
    """Holds `set`, generated scenes with horizontal labels, and `out`, what refine made of it."""
    folder = tmp_path_factory.mktemp("review")
    for part in ("images", "labelTxt"):
        (folder / "set" / part).mkdir(parents=True)
    for seed, name in enumerate(IMAGES):
        image, objects = scenes.generate(seed, 288)
        labels, quads = np.arange(len(objects)) % len(CLASSES), objects.quads * np.nan
        text = dota.to_text(dataclasses.replace(objects, labels=labels, quads=quads), CLASSES)
        Image.fromarray(image).save(folder / f"set/images/{name}.png")
        (folder / f"set/labelTxt/{name}.txt").write_text(text, encoding="utf-8")
    assert main(["refine", "--data", str(folder / "set"), "--out", str(folder / "out")]) == 0
    return folder


@pytest.fixture
def out(refined_once, tmp_path, monkeypatch):
    """Works in a copy of both, to which they have so been moved."""
    shutil.copytree(refined_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path("out")
