"""One run fine-tunes on awkward data with other classes, accumulating gradients."""

import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image

from benchmarks import kills
from bghr_jax import runs
from bghr_jax.config import override
from bghr_jax.errors import InputError
from bghr_jax.training import loop, step
from bghr_jax.training.display import Silent
from bghr_jax.training.run import train as train_run

CROWD = [(x, y, x + 2, y + 1.5, "ant") for x in range(0, 90, 2) for y in range(0, 90, 2)]
IMAGES = {
    (96, 96): CROWD,
    (80, 70): [],
    (3, 2): [(0, 0, 3, 2, "ant")],
    (330, 9): [(2, 1, 328, 8, "Truck")],  # longer than any tile
    (33, 150): [(5, 100, 25, 140, "Truck"), (0, 0, 30, 30, "DontCare")],
}


@pytest.fixture(scope="module")
def trained(unbroken, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    (root / "data").mkdir()
    for (width, height), boxes in IMAGES.items():
        pixels = rng.integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(root / "data" / f"{width}.png")
        rows = (f"{a} {b} {c} {b} {c} {d} {a} {d} {name} 0\n" for a, b, c, d, name in boxes)
        (root / "data" / f"{width}.txt").write_text("".join(rows))
    changes = {
        "data.path": str(root / "data"),
        "tiling.fit": None,
        "tiling.empty_share": 9,
        "network.width": 16,
        "network.frozen_stages": 1,
        "method.name": "h2rbox",
        "train.start_from": str(shutil.copytree(unbroken, root / "earlier")),
        "train.optimiser": "sgd",
        "train.batch_size": 1,
        "train.accumulate": 2,
        "train.steps": 12,
    }
    config, calls = override(kills.get_config(), changes), []

    def build_step(*args):
        def recording(state, fixed, batch):
            calls.append((update, jax.tree.map(np.array, (state, fixed, batch))))
            return update(state, fixed, batch)

        update = step.build_step(*args)
        return recording

    chex.clear_trace_counter()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "build_step", build_step)
        # One compilation for the crowd's tile, and one for all the others.
        patch.setattr(step, "augment", chex.assert_max_traces(step.augment, n=2))
        detector, _ = train_run(config, root / "run", Silent())
    return root, config, detector, calls


def test_every_label_and_every_image_reaches_the_step(trained):
    root, _, detector, calls = trained
    assert detector.classes == ("Truck", "ant")
    batches = [batch for _, (_, _, batch) in calls]
    seen = {(*b.extents.ravel().tolist(), int(b.targets.present.sum())) for b in batches}
    assert {(96, 96, 2025), (80, 70, 0), (3, 2, 1), (96, 9, 1), (33, 96, 1)} <= seen
    assert any(b.targets.ignore.any() and b.extents.ravel()[0] == 33 for b in batches)
    assert [row["step"] for row in runs.read_history(root / "run")] == list(range(1, 13))


def test_accumulating_steps_by_the_mean_of_the_gradients(trained):
    _, config, _, calls = trained
    (update, (first, fixed, batch)), (_, (second, _, next_batch)), (_, (third, _, _)) = calls[:3]
    chex.assert_trees_all_equal(first.params, second.params)

    def gradient(state, batch):
        after, _ = update(
            step.replicate(state), step.replicate(fixed), step.shard(unsharded(batch))
        )
        return jax.device_get(after.optimiser.acc_grads)

    def unsharded(batch):
        return jax.tree.map(lambda x: x[0], batch)

    gradients = gradient(first, batch), gradient(first._replace(batches=second.batches), next_batch)
    mean = jax.tree.map(lambda a, b: (a + b) / 2, *gradients)
    norm = np.sqrt(sum(np.square(leaf).sum() for leaf in jax.tree.leaves(mean)))
    clip, train = min(config.train.clip_norm / norm, 1), config.train
    expected = jax.tree.map(
        lambda p, g: p - train.learning_rate / 3 * (clip * g + train.weight_decay * p),
        first.params,
        mean,
    )
    assert norm > 0.01
    chex.assert_trees_all_close(third.params, expected, atol=1e-6)


def test_fine_tuning_keeps_the_network_and_matches_classes_by_name(trained, unbroken):
    _, _, detector, calls = trained
    state, fixed, _ = calls[0][1]
    earlier = runs.read_weights(unbroken)["params"]
    assert detector.config.network.width == 4
    chex.assert_trees_all_equal(state.params["pyramid"], earlier["pyramid"])
    now_frozen = fixed["backbone"]["conv1"]["kernel"]
    np.testing.assert_array_equal(now_frozen, earlier["backbone"]["conv1"]["kernel"])
    truck = runs.read_run(unbroken).classes.index("truck")
    old, new = earlier["head"]["class"], state.params["head"]["class"]
    np.testing.assert_array_equal(new["kernel"][..., 0], old["kernel"][..., truck])
    assert new["bias"][1] == pytest.approx(-np.log(99))


def test_the_earlier_run_may_move_but_not_be_swapped(trained, unbroken):
    root, config, _, _ = trained
    with pytest.raises(InputError, match="start_from was"):
        train_run(override(config, {"train.start_from": str(unbroken)}), root / "run", Silent())
    (root / "moved").mkdir()
    moved = (root / "earlier").rename(root / "moved" / "earlier")
    train_run(override(config, {"train.start_from": str(moved)}), root / "run", Silent())
