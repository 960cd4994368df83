"""The AP of the horizontal labels themselves, given as answers: what learning no angle is worth."""

import argparse

import numpy as np

from bghr_jax import metrics
from bghr_jax.data.reading import read_dataset, select_split, with_classes
from bghr_jax.data.records import Detections, Objects
from bghr_jax.geometry import hbox_to_box

_SPLITS = ("val", "test")


def as_answers(objects: Objects) -> Detections:
    objects = objects[~objects.ignore]
    return Detections(hbox_to_box(objects.hboxes), np.ones(len(objects)), objects.labels)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hulls", description=__doc__)
    parser.add_argument("data", help="the horizontal labels")
    parser.add_argument("--images", help="their images, if they lie elsewhere")
    parser.add_argument("--truth", help="the rotated labels, if they are another set")
    args = parser.parse_args()
    rotated = read_dataset(args.truth or args.data, for_scoring=True)
    given = with_classes(read_dataset(args.data, images=args.images), rotated.classes)
    answers = {s.name: as_answers(s.objects) for s in select_split(given, None, _SPLITS)[1]}
    _, samples = select_split(rotated, None, _SPLITS)
    truth, found = [s.objects for s in samples], [answers[s.name] for s in samples]
    for name, row in metrics.score(truth, found, rotated.classes).per_class.items():
        print(f"{name}: AP50 {row['ap50']:.3f}, AP75 {row['ap75']:.3f}")


if __name__ == "__main__":
    main()
