import contextlib
import io
import os
import resource
from pathlib import Path

import pytest

from bghr_jax.commands import process

# Tests keep their tiles and compiled programs apart from the user's.
os.environ["BGHR_CACHE"] = str(Path(__file__).parents[1] / ".pytest_cache" / "bghr")


def pytest_collection_modifyitems(items):
    """One worker takes all the users of a trained run, or else a whole file, so that little is
    trained or compiled twice."""
    for item in items:
        runs = [name for name in ("tiny_run", "unbroken") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(runs[0] if runs else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def compiled_programs_are_kept():
    process.prepare_for_training()


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets that `BGHR_TEST_DATA` names. Tests that need it skip without."""
    folder = os.environ.get("BGHR_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BGHR_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """The demo's method and network, on a few generated scenes, for a few steps."""
    from bghr_jax.config import load_config, override
    from bghr_jax.data import scenes

    folder = tmp_path_factory.mktemp("scenes")
    scenes.write_dataset(folder, {"train": 32, "val": 8}, 128)
    changes = {
        "data.path": str(folder),
        "tiling.size": 128,
        "tiling.overlap": 64,
        "augment.crop": 96,
        "method.angle_free": (),
        "train.batch_size": 4,
        "train.steps": 200,
        "train.validations": 1,
    }
    return override(load_config("demo"), changes)


@pytest.fixture(scope="session")
def tiny_run(tiny_config, tmp_path_factory):
    """A finished run that finds objects. Copy it before changing it."""
    from bghr_jax.commands.terminal import Terminal
    from bghr_jax.training.run import train

    workdir = tmp_path_factory.mktemp("run")
    with contextlib.redirect_stdout(io.StringIO()):
        train(tiny_config, workdir, Terminal())
    return workdir


@pytest.fixture
def full_disk():
    """Wraps a function so that, while it runs, no file can grow past 4 kB."""

    @contextlib.contextmanager
    def limited():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited()
