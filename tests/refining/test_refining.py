import dataclasses

import cv2
import jax
import numpy as np
import pytest

import bghr_jax
from benchmarks import refine as benchmark
from bghr_jax import geometry
from bghr_jax.data.images import PixelScaling, open_image
from bghr_jax.errors import InputError
from bghr_jax.refining import batching, learn_classes, refine_boxes, refine_samples
from bghr_jax.refining.class_model import ClassModel
from bghr_jax.refining.crops import cut_patch
from bghr_jax.refining.search import refine_patch
from bghr_jax.training.auto_settings import angle_free
from tests.refining.painting import boxes_on_grid, iou, paint, sample_of

SCALING = PixelScaling()
ROUND, UPRIGHT = {"aspect": (1, 1), "angle": (0, 0)}, {"angle": (0, 0)}


def scene(shapes=None, seed=0, **look):
    rng = np.random.default_rng(seed)
    truth = boxes_on_grid(rng, **shapes or {})
    return paint(rng, truth, **look), geometry.box_to_hbox(truth), truth


def visible(boxes, edge):
    frame = np.float32([[0, -99], [edge, -99], [edge, 999], [0, 999]])
    quads = np.float32(geometry.box_to_quad(boxes))
    return [cv2.intersectConvexConvex(quad, frame)[1][:, 0] for quad in quads]


def gain(image, hboxes, truth):
    refined = refine_boxes(image, hboxes).boxes
    return iou(refined, truth).mean() - iou(geometry.hbox_to_box(hboxes), truth).mean()


@pytest.mark.parametrize("shift", [(0, 0), (1, -1)])
def test_boxes_follow_where_people_put_theirs_though_no_label_has_both(tmp_path, shift):
    samples, truths = [], []
    for seed in range(3):
        image, hboxes, truth = scene(seed=seed)
        truth[:, :2] += shift
        samples.append(sample_of(tmp_path, image, hboxes if seed else geometry.box_to_hbox(truth)))
        truths.append(truth)
    samples[0].objects.quads[:] = geometry.box_to_quad(truths[0])
    found = np.concatenate([one.boxes for one in refine_samples(samples, SCALING)[1:]])
    off = (found - np.concatenate(truths[1:]))[:, :2].mean(axis=0)
    assert abs(off).max() < 0.1


@pytest.mark.parametrize(
    ("look", "least"),
    [({}, 0.92), ({"contrast": -40}, 0.9), ({"rounded": True, "speckle": True}, 0.82)],
    ids=["optical", "dark", "radar"],
)
def test_finds_rotated_boxes_with_no_settings(look, least):
    image, hboxes, truth = scene(**look)
    boxes, confidence = bghr_jax.refine_boxes(image, hboxes)
    assert iou(boxes, truth).mean() > least
    assert (boxes[:, 2] >= boxes[:, 3]).all() and (abs(boxes[:, 4]) <= np.pi / 2).all()
    assert ((confidence > 0) & (confidence <= 1)).all()


def test_labels_that_hug_a_rounded_object_give_a_box_that_reaches_past_them():
    image, hulls, truth = scene({"across": 8}, rounded=True)
    axis = np.column_stack([np.cos(truth[:, 4]), np.sin(truth[:, 4])])
    half = np.column_stack([np.hypot(*(truth[:, 2:4] * a).T) for a in (axis, axis[:, ::-1])]) / 2
    hugging = np.hstack([truth[:, :2] - half, truth[:, :2] + half])
    for hboxes in (hugging, hulls):
        boxes = refine_boxes(image, hboxes).boxes
        assert np.median(boxes[:, 2] / truth[:, 2]) == pytest.approx(1, abs=0.06)
        assert iou(boxes, truth).mean() > 0.8


def test_the_swarm_mends_sloppy_labels():
    image, hboxes, _ = scene({"across": 8, "aspect": (5, 8)})
    sides = np.tile(hboxes[:, 2:] - hboxes[:, :2], 2)
    sloppy = hboxes + np.random.default_rng(1).normal(0, 0.03, sides.shape) * sides
    hulls = geometry.box_to_hbox(refine_boxes(image, sloppy).boxes)
    assert abs(hulls - hboxes).mean() < 0.85 * abs(sloppy - hboxes).mean()


def test_objects_cut_by_the_edge_are_turned():
    image, hboxes, truth = scene({"angle": (0.5, 1.1)})
    edge, cut = 358, truth[:, 0] > 320
    hboxes[cut] = [np.r_[q.min(0), q.max(0)] for q in visible(truth[cut], edge)]
    boxes, confidence = refine_boxes(image[:, :edge], hboxes)
    found, true = visible(boxes[cut], edge), visible(truth[cut], edge)
    shared = np.array([cv2.intersectConvexConvex(*q)[0] for q in zip(found, true, strict=True)])
    areas = np.array([[cv2.contourArea(q) for q in quads] for quads in (found, true)])
    assert (shared / (areas.sum(axis=0) - shared)).mean() > max(0.85, confidence[cut].mean() - 0.1)


@pytest.mark.parametrize("angle", [0.7, -0.85])
def test_striped_objects_side_by_side_are_not_taken_crosswise(angle):
    centres = geometry.rotate(np.outer(np.arange(-3, 4), [0, 15.0]), angle) + 96
    truth = np.column_stack([centres, np.tile([56, 14, angle], (7, 1))])
    pixels = np.stack(np.meshgrid(*[np.arange(192) + 0.5] * 2), axis=-1)
    along, across = geometry.rotate(pixels - 96, -angle).transpose(2, 0, 1)
    inside = (abs(along) < 28) & (abs(across) < 52) & (abs((across + 7.5) % 15 - 7.5) < 7)
    image = cv2.GaussianBlur(70 + inside * (100 + 60 * np.sign(np.sin(along))), (0, 0), 0.7)
    boxes = refine_boxes(image.astype(np.uint8), geometry.box_to_hbox(truth)).boxes
    assert iou(boxes, truth).min() > 0.75


@pytest.mark.parametrize("across", [1, 2, 6])
@pytest.mark.parametrize(
    ("shapes", "look"),
    [
        (ROUND, {"rounded": True}),
        (ROUND, {"rounded": True, "speckle": True}),
        (ROUND, {}),
        (UPRIGHT, {}),
        (UPRIGHT, {"rounded": True}),
        (UPRIGHT, {"contrast": 0}),
        (ROUND, {"contrast": 0}),
    ],
    ids=["discs", "radar discs", "squares", "bars", "ovals", "no bars", "no squares"],
)
def test_labels_that_were_right_stay_right(shapes, look, across):
    assert gain(*scene(shapes | {"across": across}, **look)) > -0.005


@pytest.mark.parametrize("shapes", [{}, UPRIGHT])
def test_blur_does_no_harm(shapes):
    image, hboxes, truth = scene(shapes)
    assert gain(cv2.GaussianBlur(image, (0, 0), 12), hboxes, truth) > -0.005


def test_a_blank_image_keeps_its_labels():
    image, hboxes, _ = scene()
    boxes = refine_boxes(0 * image, hboxes).boxes
    np.testing.assert_allclose(geometry.box_to_hbox(boxes), hboxes, atol=1e-3)
    assert abs(np.sin(2 * boxes[:, 4])).max() < 1e-6


def test_confidence_predicts_iou():
    image, hboxes, truth = scene()
    image[:, 192:] = scene(contrast=5)[0][:, 192:]
    boxes, confidence = refine_boxes(image, hboxes)
    low, high = np.split(iou(boxes, truth)[np.argsort(confidence)], 2)
    assert high.mean() > low.mean() + 0.05


def test_a_box_does_not_depend_on_its_batch():
    image, hboxes, _ = scene()

    def read(window, size):
        return image[window[1] : window[3], window[0] : window[2]]

    problems = [(cut_patch(read, image.shape[:2], hbox), ClassModel()) for hbox in hboxes]
    together = list(batching.stream(refine_patch, iter(problems)))
    for row in (5, 31, 35):
        [alone] = batching.stream(refine_patch, iter([problems[row]]))
        np.testing.assert_allclose(alone.box, together[row].box, atol=1e-5)


def test_results_repeat_and_owe_nothing_to_unconfirmed_boxes(tmp_path):
    image, hboxes, truth = scene()
    blind = sample_of(tmp_path, image, hboxes)
    quads, confidence = geometry.box_to_quad(truth), np.full(len(truth), 0.9)
    objects = dataclasses.replace(blind.objects, quads=quads, confidence=confidence)
    [first] = refine_samples([blind], SCALING)
    [second] = refine_samples([dataclasses.replace(blind, objects=objects)], SCALING)
    np.testing.assert_array_equal(np.column_stack(first), np.column_stack(second))


def test_new_sizes_and_counts_compile_nothing():
    refine_boxes(*scene()[:2])
    events = []

    def listen(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    for across in (1, 3, 7):
        image, hboxes, _ = scene({"across": across})
        refine_boxes(image[:, :-across], hboxes, np.arange(len(hboxes)) % 2)
    jax.jit(lambda x: -x)(1.0)  # shows that the listener hears
    jax.monitoring.unregister_event_duration_listener(listen)
    assert sum("backend_compile" in event for event in events) == 1


def test_labels_with_nothing_to_look_at_pass_through(tmp_path):
    image, hboxes, truth = scene()
    hboxes[:3] = [[10, 10, 10, 40], [500, 500, 540, 520], [5, 5, 5, 5]]
    sample = sample_of(tmp_path, image, hboxes)
    objects = dataclasses.replace(sample.objects, ignore=np.arange(len(hboxes)) == 3)
    samples = [sample_of(tmp_path, image, hboxes[:0]), dataclasses.replace(sample, objects=objects)]
    progress = []
    empty, (boxes, confidence) = refine_samples(samples, SCALING, None, progress.append)
    np.testing.assert_allclose(geometry.box_to_hbox(boxes[:4]), hboxes[:4], atol=1e-6)
    assert not confidence[:4].any() and iou(boxes[4:], truth[4:]).mean() > 0.9
    assert empty.boxes.shape == (0, 5) and sum(progress) == 2


def test_awkward_labels_give_finite_boxes():
    hboxes = [[0, 0, 384, 384], [-50, -50, 1, 1], [3, 3, 4, 4], [0, 9, 384, 10], [-9e3, 0, 9e3, 50]]
    boxes, confidence = refine_boxes(scene()[0], hboxes)
    assert np.isfinite(boxes).all() and (boxes[:, 2:4] > 0).all() and (confidence > 0).all()
    assert refine_boxes(scene()[0], []).boxes.shape == (0, 5)


def test_deep_and_grey_arrays_work():
    image, hboxes, truth = scene()
    assert gain(image[..., 0].astype(np.uint16) * 9, hboxes, truth) > 0.3


@pytest.mark.parametrize(
    ("hboxes", "labels", "message"),
    [
        ([1, 2, 3, 4], None, r"\[n, 4\]"),
        ([[1, 2, np.nan, 4]], None, "finite"),
        ([[9, 9, 4, 4]], None, "maximum under its minimum"),
        ([[1, 2, 3, 4]], [0, 1], "as many labels"),
    ],
)
def test_bad_arrays_are_named(hboxes, labels, message):
    with pytest.raises(InputError, match=message):
        refine_boxes(np.zeros((20, 20, 3), np.uint8), hboxes, labels)


def test_hints_decide_where_the_image_cannot_and_yield_where_it_can(tmp_path):
    for contrast, sign in ((0, 1), (120, -1)):
        image, hboxes, truth = scene(contrast=contrast)
        hints = np.column_stack([truth * [1, 1, 1, 1, sign], np.full(len(truth), 0.8)])
        [found] = refine_samples([sample_of(tmp_path, image, hboxes)], SCALING, [hints])
        assert iou(found.boxes, truth).mean() > 0.8


def test_round_classes_are_found(tmp_path):
    scenes = [scene(), scene(ROUND, rounded=True), scene({"aspect": (1, 1)}), scene(UPRIGHT)]
    samples = [sample_of(tmp_path, *one[:2], label) for label, one in enumerate(scenes)]
    assert angle_free(learn_classes(samples, SCALING), samples) == [1]


@pytest.mark.parametrize(
    ("name", "least"), [("hrsc", 0.89), ("ssdd_tight", 0.72), ("hit_uav", 0.72), ("coco", 0)]
)
def test_real_labels_improve(real_data, tmp_path, name, least):
    row = benchmark.rows(real_data, False, tmp_path)[name]()
    boxes, confidence = benchmark.refine(row)
    before, after = (iou(b, row.truth) for b in (geometry.hbox_to_box(row.column("hboxes")), boxes))
    kept = row.counted(row.scored)
    assert after[kept].mean() >= max(least, before[kept].mean())
    low, high = np.array_split(after[kept][np.argsort(confidence[kept])], 2)
    assert high.mean() > low.mean() + 0.03
    for own in (row.counted([one]) for one in row.classes):
        assert own.sum() < 30 or after[own].mean() > before[own].mean() - 0.02


def test_every_style_and_hint_gives_a_sound_box_for_the_thinnest_labels():
    rng, (image, _, _) = np.random.default_rng(0), scene()

    def problem():
        corner = rng.choice([0, 30.5], 2)
        hbox = np.r_[corner, corner + rng.choice([1, 2, 4, 30, 300], 2)]
        hint = np.r_[0, 0, rng.choice([1e-3, 5, 1e3], 2), rng.normal(), rng.choice([0, 1])]
        with open_image(image, SCALING) as raster:
            patch = cut_patch(raster.read, raster.size, hbox, hint)
        style = {"roundness": (1, 2), "padding": (-2, 0, 5), "upright": (0, 0.02, 1)}
        style |= {"noise": (0.005, 0.032), "caution": (-1, 0.01)}
        return patch, ClassModel(**{name: rng.choice(ends) for name, ends in style.items()})

    fits = batching.stack(list(batching.stream(refine_patch, (problem() for _ in range(256)))))
    assert np.isfinite(fits.box).all() and (fits.box[:, 2:4] > 0).all()
    assert ((fits.confidence > 0) & (fits.confidence < 1)).all()
