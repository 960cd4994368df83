"""Each exported file, run in its stock runtime, gives `predict`'s boxes."""

import json

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

from bghr_jax import export, load
from bghr_jax.commands import main
from bghr_jax.config import Config, override
from bghr_jax.data import scenes
from bghr_jax.data.images import PixelScaling
from bghr_jax.inference.detector import Detector
from bghr_jax.supervision import build_method

PICTURE = scenes.generate(7, 128)[0]


def run_onnx(content, tile):
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""] and not model.functions
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    return session.run(["boxes", "scores", "labels"], {"image": tile[None]}), facts


def run_stablehlo(content, tile):
    outputs = jax.device_get(jax.export.deserialize(bytearray(content)).call(tile[None]))
    found = [outputs[name] for name in ("boxes", "scores", "labels")]
    return found, json.loads(outputs["facts"].tobytes())


RUNTIMES = {"onnx": run_onnx, "stablehlo": run_stablehlo}


def assert_same(outputs, expected, tolerance=0.02):
    boxes, scores, labels = (column[outputs[1] > 0] for column in outputs)
    assert len(expected.scores) >= 3
    assert labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(scores, expected.scores, atol=1e-3)
    np.testing.assert_allclose(boxes, expected.boxes, atol=tolerance)


@pytest.fixture(scope="module")
def paper_style():
    """The paper's layers, narrow and with random weights, for 16-bit images."""
    changes = {
        "network.stage_widths": (8, 8),
        "network.stage_blocks": (1, 1),
        "network.width": 64,
        "network.levels": 3,
        "network.tower_depth": 1,
        "method.angle_free": ("tank",),
        "tiling.size": 64,
        "detect.candidates": 100,
    }
    config = override(Config(), changes)
    variables = build_method(config.method).network(config.network, 2).random_variables(0)
    head = variables["params"]["head"]
    head["class"]["kernel"] *= 20  # scores far enough apart for rounding not to reorder them
    head["class"]["bias"][:] = -1
    head["box"]["bias"][:] = 0.7
    scaling = PixelScaling((3, 2, 1), (100.0, 200.0, 300.0), (3000.0, 4000.0, 5000.0))
    return Detector(config, ("ship", "tank"), scaling, variables)


@pytest.mark.parametrize("format", RUNTIMES)
def test_a_trained_run_with_its_corrector(tiny_run, tmp_path, format):
    out = tmp_path / f"new/model.{format}"
    assert main(["export", "--workdir", str(tiny_run), "--out", str(out)]) == 0
    detector = load(tiny_run)
    outputs, facts = RUNTIMES[format](out.read_bytes(), PICTURE)
    assert_same(outputs, detector.predict(PICTURE, min_score=0))
    assert facts["classes"] == list(detector.classes) and facts["tiling"]["size"] == 128


@pytest.mark.parametrize("format", RUNTIMES)
def test_the_papers_layers_with_scaling_and_padding(paper_style, format):
    image = PICTURE[:64, :48] * np.float32(20)
    image[:4] = np.nan
    content = getattr(export, f"to_{format}")(paper_style)
    _, facts = RUNTIMES[format](content, np.zeros((64, 64, 3), np.float32))
    tile = np.full((64, 64, 3), facts["padding"], np.float32)
    tile[:, :48] = image[..., np.subtract(facts["scaling"]["bands"], 1)]
    assert_same(RUNTIMES[format](content, tile)[0], paper_style.predict(image, min_score=0))


def test_export_replaces_only_an_earlier_export(tiny_run, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        assert main(["export", "--workdir", str(tiny_run), "--out", str(out)]) == 2
        assert str(out) in capsys.readouterr().err
    assert (tmp_path / "notes.txt").read_text() == "mine"
