"""What can be checked of Windows from another system."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "training" / "format_1"
ABSENT = {"array-record", "tensorflow-datasets"}
COMMANDS = """
import sys
import grain, psutil  # they do without ArrayRecord and `resource` only on Windows itself
for name in list(sys.modules):
    if name.startswith("array_record"):
        del sys.modules[name]
sys.modules.update(dict.fromkeys(["array_record", "tensorflow_datasets", "resource", "uvloop"]))
import bghr_jax.training.run, bghr_jax.training.loop
from bghr_jax import commands
for name in commands.COMMANDS:
    __import__(f"bghr_jax.commands.{name}")
print(commands.main(["check", "--data", "data"]), commands.main(["check", "--data", "tfds:voc"]))
"""


def test_what_has_no_build_there_is_not_required():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = map(Requirement, project["dependencies"])
    there = {r.name for r in needs if not r.marker or r.marker.evaluate({"sys_platform": "win32"})}
    assert "jax" in there and not ABSENT & there


def test_the_commands_load_without_it(tmp_path):
    shutil.copytree(STORED / "data", tmp_path / "data")
    command = [sys.executable, "-c", COMMANDS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("0 2\n") and "use WSL" in done.stderr, done.stderr
