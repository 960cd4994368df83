import os
import subprocess
import sys

import pytest

from bghr_jax.commands import main
from bghr_jax.data import cache_folder
from bghr_jax.data.cache_folder import build_once

MIB = 2**20
HOLDER = """
import pathlib, sys
from bghr_jax.data import cache_folder
cache_folder.hold(pathlib.Path(sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """With room for two entries."""
    monkeypatch.setenv("BGHR_CACHE", str(tmp_path))
    monkeypatch.setenv("BGHR_CACHE_GIB", str(2.5 / 1024))
    return tmp_path


def use(cache, letter, kind="tiles"):
    folder = cache / kind / (letter * 20)
    build_once(folder, lambda new: (new / "pixels").write_bytes(bytes(MIB)))
    return folder


def command(cache, letters, kind="tiles"):
    with cache_folder.bounded():
        return [use(cache, letter, kind) for letter in letters]


def kept(cache):
    return "".join(sorted(path.parent.name[0] for path in cache.glob("*/*/pixels")))


def test_what_was_used_least_recently_goes_first(cache):
    (first,), (second,) = command(cache, "a"), command(cache, "b", "tfds")
    for time, folder in enumerate([first, second]):
        os.utime(folder, (time, time))
    command(cache, "a")
    command(cache, "c", "scenes")
    assert kept(cache) == "ac"


def test_a_run_may_pass_the_limit_only_while_it_lives(cache):
    with cache_folder.bounded():
        for letter in "abcd":
            use(cache, letter)
        assert kept(cache) == "abcd"
    assert len(kept(cache)) == 2 and not list(cache.glob("leases/*.held"))


def test_another_process_holds_its_tiles_until_it_is_killed(cache):
    (folder,) = command(cache, "a")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, folder], **pipes) as holder:
        holder.stdout.readline()
        os.utime(folder, (0, 0))
        command(cache, "bc")
        assert "a" in kept(cache) and len(kept(cache)) == 2
        holder.kill()
    command(cache, "d")
    assert "a" not in kept(cache)


def test_compiled_programs_count_and_other_files_are_left(cache):
    names = "compiled/old-cache compiled/old-atime compiled/new-cache tiles/mine/a.png notes.txt"
    for time, name in enumerate(names.split()):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(bytes(MIB))
        os.utime(cache / name, (time, time))
    command(cache, "a")
    assert [(cache / name).exists() for name in names.split()] == [False, False, True, True, True]


def test_every_command_trims_and_a_bad_limit_is_refused(cache, monkeypatch, capsys):
    command(cache, "ab")
    for limit, left in [("lots", "ab"), ("-1", "ab"), ("0", "")]:
        monkeypatch.setenv("BGHR_CACHE_GIB", limit)
        main(["check", "--data", str(cache / "absent")])
        assert kept(cache) == left and ("BGHR_CACHE_GIB" in capsys.readouterr().err) == bool(left)
