"""Two devices, and two real processes on loopback, against one device."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

from benchmarks import kills
from bghr_jax import commands, runs
from tests.training import probes


def assert_same_run(workdir, unbroken):
    """Sums over devices round differently, and nothing else differs."""
    ours, theirs = kills.outcome(workdir)[2], kills.outcome(unbroken)[2]
    for our_row, their_row in zip(ours, theirs, strict=True):
        assert our_row == pytest.approx(their_row, rel=2e-3, abs=1e-5)
    close = partial(np.testing.assert_allclose, atol=2e-3)
    jax.tree.map(close, runs.read_weights(workdir), runs.read_weights(unbroken))


def test_a_run_moves_to_two_devices(unbroken, halfway, data, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    process = kills.start(kills.command(data, halfway), tmp_path / "output.txt")
    process.join()
    said = (tmp_path / "output.txt").read_text()
    assert process.exitcode == 0 and "Resuming at step 15" in said and "2 x cpu" in said, said
    assert_same_run(halfway, unbroken)


def test_a_batch_that_does_not_divide_names_the_override(train, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 3)
    status, said = train()
    assert status == 2 and "--config.train.batch_size=6" in said


@pytest.fixture
def two_hosts(data, tmp_path, monkeypatch):
    """Runs the command in two processes. Returns the status and the output of each."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def run(*preparations, second=()):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        options = f"--coordinator={address}", "--processes=2"
        outputs = [tmp_path / f"output-{i}.txt" for i in (0, 1)]
        # The second host needs no sight of the run's folder.
        commands = (
            kills.command(data, tmp_path / "run", *options, "--process-id=0"),
            kills.command(data, tmp_path / "unused", *options, "--process-id=1", *second),
        )
        processes = [
            kills.start(commands[0], outputs[0], probes.print_images_opened),
            kills.start(commands[1], outputs[1], probes.print_images_opened, *preparations),
        ]
        try:
            for process in processes:
                process.join(600)
            return [p.exitcode for p in processes], [path.read_text() for path in outputs]
        finally:
            for process in processes:
                process.kill()

    return run


def test_two_hosts_match_one_and_survive_a_kill(unbroken, two_hosts, tmp_path):
    at_row = partial(partial, kills.signal_at_call, "bghr_jax.training.checkpoints:Recorder.log")
    statuses, said = two_hosts(at_row(18, signal.SIGKILL))
    assert statuses[0] not in (0, None) and statuses[1] == -9, said
    assert "repeat the command" in said[0]

    statuses, said = two_hosts(at_row(3, signal.SIGTERM))
    assert statuses == [143, 143] and "Resuming at step 15" in said[0], said
    assert "Stopped at step 20" in said[0] and "Resuming" not in said[1]
    opened = [[line for line in text.splitlines() if line.startswith("val_")] for text in said]
    assert opened == [["val_00000", "val_00002"], ["val_00001"]]

    statuses, said = two_hosts()
    assert statuses == [0, 0], said
    assert_same_run(tmp_path / "run", unbroken)
    assert not (tmp_path / "unused").exists()


def test_hosts_with_different_commands_stop(two_hosts):
    statuses, said = two_hosts(second=["--seed=1"])
    assert 0 not in statuses and "hosts 0 and 1 differ in seed" in "".join(said)


@pytest.mark.parametrize(
    ("options", "detection"),
    [
        (["--slurm"], "slurm"),
        (["--coordinator=127.0.0.1:1", "--processes=2", "--process-id=1"], "deactivate"),
    ],
)
def test_jax_is_never_left_to_look_for_a_cluster(options, detection, monkeypatch):
    def initialize(*args, cluster_detection_method, **_):
        raise SystemExit(cluster_detection_method)

    for name in ("JOB_ID", "STEP_NODELIST", "NTASKS", "PROCID", "LOCALID"):
        monkeypatch.setenv(f"SLURM_{name}", "1")
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(SystemExit, match=detection):
        commands.main(["train", *options])


@pytest.mark.parametrize("nodes", ["node07", "node07,other", "node[07-09,12],other[1-2]"])
def test_under_slurm_the_coordinator_listens_as_the_first_node(nodes, monkeypatch):
    def initialize(coordinator, *args, coordinator_bind_address, **_):
        raise SystemExit(f"{coordinator} {coordinator_bind_address}")

    for name in ("JOB_ID", "NTASKS", "PROCID", "LOCALID"):
        monkeypatch.setenv(f"SLURM_{name}", "2")
    monkeypatch.setenv("SLURM_STEP_NODELIST", nodes)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(SystemExit, match=r"^node07:61442 node07:61442$"):
        commands.main(["train", "--slurm"])


LISTEN = """
import os, sys, jax, psutil
from bghr_jax.training import hosts
start = jax.distributed.initialize
def initialize(*args, **options):
    assert options["coordinator_bind_address"].startswith("127."), "it would listen everywhere"
    start(*args, **options)
    print(*(c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"))
    sys.stdout.flush()
    os._exit(0)
jax.distributed.initialize = initialize
hosts.join(sys.argv[1], 1, 0)
"""


def test_the_coordinator_listens_only_where_it_is_told(capsys):
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert (
            commands.main(["train", f"--coordinator={address}", "--processes=2", "--process-id=0"])
            == 2
        )
        assert f"cannot listen at {address}" in capsys.readouterr().err
    said = subprocess.check_output([sys.executable, "-c", LISTEN, address], env=environment)
    assert said.decode().strip().removeprefix("::ffff:") == "127.0.0.1"
