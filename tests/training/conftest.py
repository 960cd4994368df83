import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import kills
from bghr_jax import commands

# Any use of the network from Python, imports included, ends the process before it happens.
OFFLINE = """
import os, sys
def refuse(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("network:", event, args, flush=True)
        os._exit(9)
sys.addaudithook(refuse)
from bghr_jax.commands import main
sys.exit(main())
"""


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished run, trained with no network. It has checkpoints at steps 15 and 30."""
    root = tmp_path_factory.mktemp("unbroken")
    kills.write_scenes(root / "data")
    argv = kills.command(root / "data", root / "run")
    done = subprocess.run([sys.executable, "-c", OFFLINE, *argv], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return root / "run"


@pytest.fixture
def data(unbroken, tmp_path):
    """A copy of the run's data, in another place."""
    return shutil.copytree(unbroken.parent / "data", tmp_path / "data")


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


@pytest.fixture
def halfway(finished):
    """The run as a kill before its last checkpoint leaves it."""
    for step in finished.glob("checkpoints/*"):
        if step.name != "15":
            shutil.rmtree(step)
    for name in ("weights.safetensors", "scores.json"):
        (finished / name).unlink()
    return finished


@pytest.fixture
def train(data, tmp_path, capsys):
    """Repeats the command on the copies. Returns its status and all that it printed."""

    def run(*options):
        status = commands.main(kills.command(data, tmp_path / "run", *options))
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def own_tiles(tmp_path, monkeypatch):
    """An empty cache of tiles, beside the shared one of compiled programs."""
    compiled = Path(os.environ["BGHR_CACHE"]) / "compiled"
    compiled.mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "compiled").symlink_to(compiled)
    monkeypatch.setenv("BGHR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tiles"
