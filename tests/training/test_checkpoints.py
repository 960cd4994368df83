import shutil

import numpy as np
import pytest

from bghr_jax.errors import InputError
from bghr_jax.training.checkpoints import Checkpoints


def arrays(step):
    noise = np.random.default_rng(step).integers(0, 256, 20_000, np.uint8)
    return {"a.noise": noise, "count": np.array(step, np.int32)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for step in (8, 9, 10):
        Checkpoints(folder).save(step, arrays(step))
    return folder


def test_the_newest_two_are_kept(saved):
    assert {path.name for path in saved.iterdir()} == {"9", "10"}
    step, found = Checkpoints(saved).restore(pytest.fail)
    assert step == 10
    np.testing.assert_equal(found, arrays(10))


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage", [flip_a_bit, lambda path: path.write_bytes(b""), lambda path: path.unlink()]
)
def test_no_damage_to_any_file_gives_wrong_arrays(saved, tmp_path, damage):
    steps = []
    for number, file in enumerate(p for p in (saved / "10").rglob("*") if p.is_file()):
        folder, warnings = shutil.copytree(saved, tmp_path / str(number)), []
        damage(folder / file.relative_to(saved))
        step, found = Checkpoints(folder).restore(warnings.append)
        np.testing.assert_equal(found, arrays(step))
        assert bool(warnings) == (step == 9) == (not (folder / "10").exists())
        steps.append(step)
    assert steps.count(9) >= 3


def test_a_full_disk_is_a_message_and_leaves_the_earlier_checkpoints(saved, tmp_path, full_disk):
    folder = shutil.copytree(saved, tmp_path / "copy")
    with pytest.raises(InputError, match="disk full"):
        full_disk(Checkpoints(folder).save)(11, arrays(11))
    # Orbax's threads may still be writing the unfinished folder, which the next start removes.
    assert {path.name for path in folder.iterdir()} - {"11.orbax-checkpoint-tmp"} == {"9", "10"}
    assert Checkpoints(folder).restore(pytest.fail)[0] == 10


def test_the_next_start_removes_an_unfinished_checkpoint(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "copy")
    shutil.copytree(folder / "10", folder / "11.orbax-checkpoint-tmp")
    assert Checkpoints(folder).restore(pytest.fail)[0] == 10
    assert {path.name for path in folder.iterdir()} == {"9", "10"}
