import json

import pytest

from bghr_jax import metrics
from bghr_jax.data.reading import read_dataset
from bghr_jax.data.reading.detections import read_results


def test_dota_val_scores_are_the_devkits(real_data):
    folder = real_data / "dota_val_scoring"
    dataset = read_dataset(folder / "labelTxt", need_images=False)
    (samples,) = dataset.splits.values()
    found = read_results(folder / "results", dataset, samples)
    scores = metrics.score([sample.objects for sample in samples], found, dataset.classes)
    devkit = json.loads((folder / "devkit_ap.json").read_text())
    for key, threshold in ("ap50", "0.5"), ("ap75", "0.75"):
        got = {name: row[key] for name, row in scores.per_class.items()}
        assert got | {"mean": getattr(scores, key)} == pytest.approx(devkit[threshold], abs=1e-4)
