"""What the library and the commands set in their process. Each case needs a new one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parent / "training" / "format_1" / "run"
WATCH = """
import json, os, sys
from jax._src import xla_bridge
from jaxlib import xla_client
import bghr_jax, jax
from bghr_jax import commands
from bghr_jax.commands import process
tuned = []
process.keep_freed_memory = lambda: tuned.append(True)
def report():  # where a GPU's plugin would read its options
    preallocate = xla_client.generate_pjrt_gpu_plugin_options().get("preallocate", True)
    cached = bool(jax.config.jax_compilation_cache_dir)
    print(json.dumps([preallocate, bool(tuned), cached]), flush=True)
    os._exit(0)
xla_bridge._discover_and_register_pjrt_plugins = report
"""


@pytest.mark.parametrize(
    ("call", "is_command"),
    [
        ("bghr_jax.load(sys.argv[1])", False),
        ("bghr_jax.refine_boxes(f'{images}/train_00000.jpg', [[9, 9, 40, 30]])", False),
        ("commands.main(['predict', images, '--workdir', sys.argv[1], '--out', 'out'])", True),
        ("commands.main(['refine', '--data', f'{images}/..', '--out', 'out'])", True),
    ],
)
def test_no_gpu_is_taken_whole_and_only_commands_tune_the_process(call, is_command, tmp_path):
    script = f"{WATCH}\nimages = {str(RUN.parent / 'data/train/images')!r}\n{call}"
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_COMP"))}
    done = subprocess.run(
        [sys.executable, "-c", script, RUN], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.stdout, done.stderr.decode()
    assert json.loads(done.stdout.splitlines()[-1]) == [False, is_command, is_command]
