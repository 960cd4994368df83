"""Each exported file, run in its stock runtime, gives `predict`'s boxes."""

import json

import cv2
import jax
import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

from bghr_jax import export, geometry, load
from bghr_jax.commands import main
from bghr_jax.config import Config, override
from bghr_jax.data import scenes
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.records import Detections
from bghr_jax.inference.detector import Detector
from bghr_jax.supervision import build_method

PICTURES = np.stack([scenes.generate(seed, 128)[0] for seed in (7, 8)])
OUTPUTS = ["boxes", "scores", "labels"]
IN_TENSORRT = """Abs Add And ArgMax Atan Cast Concat Conv Cos CumSum Div Equal Exp Expand Floor
Gather GatherElements GatherND Greater GreaterOrEqual Identity Less LessOrEqual Log MatMul Max
MaxPool Min Mod Mul Neg NonZero Not Or Pad Pow Range Reciprocal ReduceMax ReduceMin ReduceSum Relu
Reshape Round ScatterElements Shape Sigmoid Sign Sin Slice Split Sqrt Squeeze Sub Tanh Tile TopK
Transpose Unsqueeze Where"""


def in_onnxruntime(content):
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return lambda images: session.run(OUTPUTS, {"image": images})


def in_opencv(content):
    net = cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))
    return lambda images: net.setInput(images) or net.forward(OUTPUTS)


def in_openvino(content):
    core = openvino.Core()
    model = core.compile_model(core.read_model(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda images: model(images).to_tuple()


def in_jax(content):
    model = jax.export.deserialize(bytearray(content))
    return lambda images: list(map(jax.device_get(model.call(images)).get, OUTPUTS))


def onnx_facts(content):
    return {p.key: json.loads(p.value) for p in onnx.load_from_string(content).metadata_props}


def assert_same(outputs, expected):
    for *columns, wanted in zip(*outputs, expected, strict=True):
        found = Detections(*columns).take(columns[1] > 0)
        assert len(wanted.scores) >= 3
        assert found.labels.tolist() == wanted.labels.tolist()
        np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-3)
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=0.02)


def exported(run, out, *options):
    assert main(["export", "--workdir", str(run), "--out", str(out), *options]) == 0
    return out.read_bytes()


@pytest.fixture(scope="module")
def for_tiles(tiny_run, tmp_path_factory):
    return exported(tiny_run, tmp_path_factory.mktemp("export") / "new/model.onnx")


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


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_opencv, in_openvino])
def test_a_trained_run_in_batches_of_any_size(tiny_run, for_tiles, runtime):
    run, expected = runtime(for_tiles), load(tiny_run).predict_many(PICTURES, min_score=0)
    assert_same(run(PICTURES), expected)
    assert_same(run(PICTURES[1:]), expected[1:])


@pytest.mark.parametrize("mirror", [False, True])
def test_openvino_behind_predict_finds_the_same_objects(tiny_run, mirror, monkeypatch):
    """In bfloat16 if the CPU has it, which must not reach the boxes' coordinates."""
    detector = load(tiny_run).with_settings({"detect.mirror": mirror})
    expected, faster = detector.predict(PICTURES[0], 0.2), export.with_openvino(detector)
    monkeypatch.setattr("bghr_jax.inference.detector._propose", None)
    found = faster.predict(PICTURES[0], 0.15)
    overlaps = np.asarray(geometry.rotated_iou(expected.boxes[:, None], found.boxes))
    assert len(overlaps) >= 3 and np.median(overlaps.max(1)) > 0.99
    np.testing.assert_allclose(found.scores[overlaps.argmax(1)], expected.scores, atol=0.01)
    assert faster.identity() != detector.identity()


def test_stablehlo_has_the_same_boxes_and_facts(tiny_run, for_tiles, tmp_path):
    content, detector = exported(tiny_run, tmp_path / "model.stablehlo"), load(tiny_run)
    outputs = jax.device_get(jax.export.deserialize(bytearray(content)).call(PICTURES))
    assert_same(map(outputs.get, OUTPUTS), detector.predict_many(PICTURES, min_score=0))
    facts = json.loads(outputs["facts"].tobytes())
    assert facts == onnx_facts(for_tiles)
    assert facts["classes"] == list(detector.classes) and facts["tiling"]["size"] == 128


def test_whole_images_are_resized_padded_and_joined_inside(tiny_run, tmp_path):
    changes = {"tiling.scales": (0.8, 0.48), "tiling.least_side": 16}
    options = "--config.tiling.scales=0.8,0.48 --config.tiling.least_side=16 --size 150 125"
    content = exported(tiny_run, tmp_path / "model.onnx", *options.split())
    image = scenes.generate(7, 160)[0][:125, :150].copy()
    found = load(tiny_run).with_settings(changes).predict(image, min_score=0)
    for runtime in in_onnxruntime, in_opencv:
        assert_same(runtime(content)(image[None]), [found])


def test_an_image_that_needs_tiles_is_refused_with_the_size_that_it_needs(
    tiny_run, tmp_path, capsys
):
    command = ["export", "--workdir", str(tiny_run), "--out", str(tmp_path / "model.onnx")]
    assert main([*command, "--size", "2000", "100"]) == 2
    assert "--config.tiling.size=2016" in capsys.readouterr().err


@pytest.mark.parametrize(("format", "runtime"), [("onnx", in_opencv), ("stablehlo", in_jax)])
def test_the_papers_layers_with_scaling_and_padding(paper_style, format, runtime):
    image = PICTURES[0, :64, :48] * np.float32(20)
    image[:4] = np.nan
    run = runtime(getattr(export, f"to_{format}")(paper_style, (48, 64)))
    bands = np.ascontiguousarray(image[None, ..., ::-1])
    assert_same(run(bands), [paper_style.predict(image, min_score=0)])


def test_without_nms_the_facts_let_a_caller_do_the_rest(paper_style):
    content, image = export.to_onnx(paper_style, nms=False), PICTURES[0, :64, :48] * np.float32(20)
    facts = onnx_facts(content)
    tile = np.full((1, 64, 64, 3), facts["padding"], np.float32)
    tile[0, :, :48] = image[..., np.subtract(facts["scaling"]["bands"], 1)]
    boxes, scores, labels = (column[0] for column in in_onnxruntime(content)(tile))
    keep = geometry.rotated_nms(boxes, scores, facts["nms_iou"], labels) & (labels == 0)
    expected = paper_style.predict(image, min_score=0)  # the other class's boxes are made level
    assert keep.sum() < (labels == 0).sum()
    assert_same([[x[keep]] for x in (boxes, scores, labels)], [expected.take(expected.labels == 0)])
    assert "NonZero" not in {node.op_type for node in onnx.load_from_string(content).graph.node}


def test_the_graph_keeps_to_tensorrts_rules(tiny_run):
    changes = {"tiling.size": 512, "detect.corrected_share": 1}  # for 4,096 candidates
    model = onnx.load_from_string(export.to_onnx(load(tiny_run).with_settings(changes)))
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""] and not model.functions
    nodes, constants = model.graph.node, {c.name: c for c in model.graph.initializer}
    assert {node.op_type for node in nodes} <= set(IN_TENSORRT.split())
    sizes = [constants[node.input[1]] for node in nodes if node.op_type == "TopK"]
    assert max(onnx.numpy_helper.to_array(k).item() for k in sizes) == 3840
    assert {node.op_type for node in nodes if "image" in node.input} == {"Cast", "Shape"}
    casts = {node.attribute[0].i for node in nodes if node.op_type == "Cast"}
    types = casts | {constant.data_type for constant in constants.values()}
    assert set(map(onnx.TensorProto.DataType.Name, types)) <= {"BOOL", "FLOAT", "INT32", "INT64"}


def test_no_map_is_transposed_between_two_convolutions(for_tiles):
    """OpenVINO would take longer over that than over the network."""
    nodes = onnx.load_from_string(for_tiles).graph.node
    made_by = {node.output[0]: node.op_type for node in nodes}
    assert "Transpose" not in [made_by[n.input[0]] for n in nodes if n.op_type == "Conv"]


def test_export_replaces_only_an_earlier_export(tiny_run, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt"):
        assert main(["export", "--workdir", str(tiny_run), "--out", str(out)]) == 2
        assert str(out) in capsys.readouterr().err
    assert (tmp_path / "notes.txt").read_text() == "mine"
