import dataclasses
import json

import numpy as np
import pytest

from bghr_jax import geometry, metrics
from bghr_jax.data.records import Detections, Objects
from bghr_jax.errors import InputError
from tests.geometry import oracle


def box(x, w=40, h=10, angle=0.0):
    return [x, 50, w, h, angle]


def objects(boxes, labels=0, difficult=False, ignore=False, rotated=True):
    quads = geometry.box_to_quad(np.array(boxes, float).reshape(-1, 5))
    labels, difficult, ignore, rotated = (
        np.broadcast_to(column, len(quads)) for column in (labels, difficult, ignore, rotated)
    )
    hboxes = geometry.quad_to_hbox(quads)
    return Objects(
        labels, hboxes, np.where(rotated[:, None, None], quads, np.nan), difficult, ignore
    )


def found(boxes, labels=0):
    count = len(boxes)
    boxes = np.array(boxes, float).reshape(-1, 5)
    return Detections(boxes, np.linspace(0.9, 0.1, count), np.broadcast_to(labels, count))


def score(truth, detections, **options):
    return metrics.score([truth], [detections], ["ship", "car"], **options)


def test_both_interpolations_on_a_worked_curve():
    truth = objects([box(100), box(200), box(300), box(400)])
    detections = found([box(100), box(900), box(200), box(300)])
    scores = score(truth, detections)
    np.testing.assert_allclose(
        scores.curves["ship"], [[0.25, 0.25, 0.5, 0.75], [1, 0.5, 2 / 3, 0.75]]
    )
    assert scores.ap50 == pytest.approx((3 * 1 + 5 * 0.75) / 11)
    assert score(truth, detections, interpolation="area").ap50 == pytest.approx((1 + 2 * 0.75) / 4)


def test_thresholds_and_classes_without_truth():
    scores = score(objects([box(100)]), found([box(100, w=40 * 0.72), box(500)], labels=[0, 1]))
    expected = pytest.approx({"ap50": 1, "ap75": 0, "ap": 0.5})
    stored = json.loads(json.dumps(scores.to_json()))
    assert {key: stored[key] for key in ("ap50", "ap75", "ap")} == expected
    assert stored["per_class"] == {"ship": expected}


def test_a_detection_claims_its_best_object_even_if_taken():
    matches = metrics.match(objects([box(100), box(106)]), found([box(100), box(102)]))
    assert matches.truth.tolist() == [0, -1] and matches.missed.tolist() == [False, True]


def test_difficult_objects_count_only_for_mmrotate():
    truth = objects([box(100), box(200), box(300)], difficult=[False, True, True])
    detections = found([box(200), box(200), box(100)])
    assert score(truth, detections).ap50 == 1
    assert metrics.match(truth, detections).ignored.tolist() == [True, True, False]
    counted = score(truth, detections, protocol="mmrotate", interpolation="area")
    assert counted.ap50 == pytest.approx((1 + 2 / 3) / 3)


def test_mmrotate_scores_the_smallest_rectangle():
    truth = objects([box(100)])
    truth.quads[0, :2, 0] = 95, 105  # a trapezium with 5/8 of its rectangle's area
    assert score(truth, found([box(100)])).ap75 == 0
    assert score(truth, found([box(100)]), protocol="mmrotate").ap75 == 1


@pytest.mark.parametrize(
    ("x", "y", "w", "h", "devkit_matches"),  # dotadevkit 1.3.0's verdicts on an IoU of exactly 0.5
    [
        (2551, 1910, 15, 6, False),
        (1182, 2572, 31, 30, False),
        (241, 899, 19, 5, True),
        (225.1, 49.8, 27, 36, False),
        (1679.2, 2805.8, 28, 5, True),
        (2414.3, 2942.6, 38, 27, True),
        (984.2, 2670.2, 29, 26, False),
    ],
)
def test_an_iou_on_the_threshold(x, y, w, h, devkit_matches):
    truth, half = objects([box(0)]), dataclasses.replace(objects([box(0)]), scores=np.ones(1))
    for shape, right in (truth, x + 2 * w), (half, x + w):
        shape.quads[0] = [x, y], [right, y], [right, y + h], [x, y + h]
    assert score(truth, half).ap50 == devkit_matches
    assert score(truth, half, protocol="mmrotate").ap50 == 1


@pytest.mark.parametrize("protocol", ["devkit", "mmrotate"])
def test_a_crowd_excuses_its_own_class_and_hides_no_object(protocol):
    truth = objects([box(100), box(100, 200, 90)], ignore=[False, True])
    detections = found([box(150), box(150), box(100), box(210), box(150)], labels=[0, 0, 0, 0, 1])
    matches = metrics.match(truth, detections, protocol=protocol)
    assert matches.ignored.tolist() == [True, True, False, False, False]
    assert matches.correct.tolist() == [False, False, True, False, False]
    assert score(truth, detections, protocol=protocol).ap50 == 1


def test_a_class_of_regions_only_excuses_every_class():
    truth = objects([box(100), box(300, 200, 90)], labels=[0, 1], ignore=[False, True])
    assert score(truth, found([box(300), box(100)])).per_class.keys() == {"ship"}
    assert score(truth, found([box(300), box(100)])).ap50 == 1
    assert score(truth, found([box(600), box(100)])).ap50 == 0.5


def test_horizontal_truth_is_scored_on_hulls():
    turned = [box(100, angle=0.7), box(300, angle=0.7)]
    scores = score(objects(turned, rotated=False), found(turned))
    assert scores.on_hulls and "hulls" in scores.protocol
    assert scores.ap == 1 and scores.angle_error is None
    # Beside rotated labels, a horizontal one is an upright box, which a turned one misses.
    some = objects(turned, rotated=[True, False])
    assert not score(some, found(turned)).on_hulls
    assert metrics.match(some, found(turned)).correct.tolist() == [True, False]


def test_angle_error_is_over_elongated_matches_in_any_spelling():
    truth = objects([box(100, angle=1.55), box(200), box(300, 20, 20), box(400)])
    guesses = [
        box(100, angle=1.6 - np.pi),
        box(200, 10, 40, np.pi / 2 - 0.15),
        box(300, 20, 20, 0.7),
    ]
    scores = score(truth, found([*guesses, box(400, angle=1.0)]))
    assert scores.angle_error == pytest.approx(np.degrees(0.1))


def test_nothing_found_nothing_there_and_nonsense_score_zero():
    truth = objects([box(100), box(300, h=0)])
    for detections in found([]), found([box(np.nan), box(100, w=np.inf), box(300, h=0)]):
        assert score(truth, detections).per_class == {"ship": {"ap50": 0, "ap75": 0, "ap": 0}}
    empty = score(objects([]), found([box(100)]))
    assert (empty.ap50, empty.per_class, empty.on_hulls) == (0, {}, False)


def test_bad_calls_name_the_cause():
    with pytest.raises(InputError, match="'coco'"):
        score(objects([]), found([]), protocol="coco")
    with pytest.raises(InputError, match="'101'"):
        score(objects([]), found([]), interpolation="101")
    with pytest.raises(InputError, match="1 images and 0 sets"):
        metrics.score([objects([])], [], ["ship"])


def plain_curve(truth, detections, label):
    """One detection at a time, with the oracle's IoU."""
    rows = [
        (-confidence, image, oracle.corners(box))
        for image, (boxes, scores, labels) in enumerate(detections)
        for box, confidence in zip(boxes[labels == label], scores[labels == label], strict=True)
    ]
    truth, taken, verdicts = [t[t.labels == label] for t in truth], set(), []
    for _, image, corners in sorted(rows):
        ious = [oracle.iou(corners, quad) for quad in truth[image].quads]
        best = np.argmax([*ious, 0])
        if max(ious, default=0) <= 0.5:
            verdicts.append(False)
        elif not truth[image].difficult[best]:
            verdicts.append((image, best) not in taken)
            taken.add((image, best))
    hits = np.cumsum(verdicts)
    return hits / sum((~t.difficult).sum() for t in truth), hits / (np.arange(len(hits)) + 1)


def test_random_scenes_match_a_plain_scorer():
    rng, truth, detections = np.random.default_rng(0), [], []
    for count in 12, 0, 7, 10:
        boxes = rng.uniform([0, 0, 30, 10, 0], [40, 40, 50, 20, 0.6], (count, 5))
        labels = rng.integers(0, 2, count)
        truth.append(objects(boxes, labels, difficult=rng.random(count) < 0.2))
        guesses = boxes.repeat(2, axis=0) + rng.normal(size=(2 * count, 5)) * [3, 3, 3, 2, 0.1]
        detections.append(Detections(guesses, rng.random(2 * count), labels.repeat(2)))
    scores = metrics.score(truth, detections, ["ship", "car"])
    assert 0.2 < scores.ap50 < 0.9
    for label, curve in enumerate(scores.curves.values()):
        np.testing.assert_allclose(curve, plain_curve(truth, detections, label))
