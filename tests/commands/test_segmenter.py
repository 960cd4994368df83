"""`--segmenter`, with a threshold standing in for the model; and a real one, if it is installed."""

import sys

import cv2
import numpy as np
import pytest

from bghr_jax import geometry
from bghr_jax.commands import main
from bghr_jax.data.images import PixelScaling
from bghr_jax.data.reading import read_dataset
from bghr_jax.refining import segmenter, sheets
from tests.refining.painting import boxes_on_grid, iou, paint, sample_of


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """Lays out `data`. Its `faint` objects are lost in noise, but for one level of red."""
    monkeypatch.chdir(tmp_path)
    boxes = boxes_on_grid(np.random.default_rng(0), 4)
    clear = paint(np.random.default_rng(0), boxes)
    faint = paint(np.random.default_rng(0), boxes, contrast=0, speckle=True)
    faint[..., 2] = 100 + (clear[..., 2] > 110)
    upright = geometry.box_to_quad(geometry.hbox_to_box(geometry.box_to_hbox(boxes)))
    for folder in ("images", "labelTxt"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    for name, image in (("clear", clear), ("faint", faint)):
        cv2.imwrite(f"data/images/{name}.png", image)
        rows = (f"{' '.join(map(str, quad.ravel()))} {name} 0\n" for quad in upright)
        (tmp_path / f"data/labelTxt/{name}.txt").write_text("".join(rows))
    return boxes


@pytest.fixture
def prompts(monkeypatch):
    """The number of boxes in each call of the stand-in. One named `blind` finds nothing."""
    counts = []

    def load(name):
        def segment(image, hboxes, windows):
            counts.append(len(hboxes))
            for left, top, right, bottom in np.round(windows * len(image)).astype(int):
                cell = image[top:bottom, left:right, 0].astype(np.float32)
                yield cell - (256 if name == "blind" else cell.min() / 2 + cell.max() / 2), 0.9

        return segmenter.Segmenter(name, segment)

    monkeypatch.setattr(segmenter, "load_segmenter", load)
    return counts


def refine(*options):
    return main(["refine", "--data", "data", "--out", "out", *options])


def scores(truth):
    [samples] = read_dataset("out").splits.values()
    return [iou(geometry.quad_to_box(one.objects.outlines), truth).mean() for one in samples]


def test_masks_settle_the_boxes_in_doubt_and_are_found_once(truth, prompts):
    assert refine() == 0
    clear, faint = scores(truth)
    for _ in range(2):
        assert refine("--segmenter") == 0
    assert len(prompts) == 1 and 16 <= prompts[0] < 32
    assert scores(truth)[0] > clear - 0.01 and scores(truth)[1] > max(0.8, faint + 0.1)
    assert refine("--segmenter", "blind") == 0 and scores(truth) == [clear, faint]


def test_masks_of_any_size_return_to_their_places_even_at_the_border(tmp_path, prompts):
    image = np.zeros((300, 400, 3), np.uint8)
    hboxes = np.array(
        [[0, 0, 30, 12], [250, 200, 400, 300], [100, 20, 109, 26], [20, 110, 110, 250]]
    )
    for left, top, right, bottom in hboxes:
        image[top:bottom, left:right] = 200
    samples, chosen = [sample_of(tmp_path, image, hboxes + 0.0)] * 17, [np.ones(4, bool)] * 17
    masked = sheets.with_masks(samples, chosen, PixelScaling(), segmenter.load_segmenter("any"))
    assert prompts == [64, 4]
    for sample in masked:
        found = geometry.quad_to_hbox(np.stack(sample.objects.polygons))
        np.testing.assert_allclose(found.clip(0, [400, 300] * 2), hboxes, atol=0.8)


def test_a_class_kept_horizontal_is_not_segmented(truth, prompts):
    assert refine("--segmenter", "--keep-horizontal", "clear", "faint") == 0 and not prompts


def test_the_missing_extra_is_named(truth, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert refine("--segmenter") == 2 and not (tmp_path / "out").exists()
    assert "needs the `segmenter` extra" in capsys.readouterr().err


def test_a_model_loads_from_a_folder_and_a_spoilt_one_is_refused(truth, tmp_path, capsys):
    """A tiny SAM 2 with random weights."""
    transformers = pytest.importorskip("transformers")
    stages = {"blocks_per_stage": [1] * 4, "embed_dim_per_stage": [8, 16, 32, 64]}
    backbone = stages | {"hidden_size": 8, "global_attention_blocks": []}
    vision = {
        "backbone_config": transformers.Sam2HieraDetConfig(**backbone),
        "backbone_channel_list": [64, 32, 16, 8],
    }
    model = transformers.Sam2Model(transformers.Sam2Config(vision_config=vision))
    model.save_pretrained("tiny")
    transformers.Sam2Processor(transformers.Sam2ImageProcessor()).save_pretrained("tiny")
    image, window = np.zeros((512, 512, 3), np.uint8), np.array([[0.25, 0, 0.75, 0.25]])
    [(logits, score)] = segmenter.load_segmenter("tiny").segment(image, 512 * window, window)
    assert logits.shape == (64, 128) and 0 <= score <= 1

    model.save_pretrained("tiny", state_dict=dict(list(model.state_dict().items())[5:]))
    for folder, cause in (("tiny", "its weights lack"), ("data", "cannot load this")):
        assert refine("--segmenter", folder) == 2 and cause in capsys.readouterr().err
