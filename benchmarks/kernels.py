"""Where a compiled program's time goes, from JAX's profiler."""

import collections
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax

_SHOWN = 20


def profile(run: Callable[[], object]) -> str:
    """The kinds of kernel, and then the single operations, that one call spends most on."""
    with tempfile.TemporaryDirectory() as folder:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        with jax.profiler.trace(folder, profiler_options=options):
            start = time.perf_counter()
            run()
            wall = time.perf_counter() - start
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    plane = "/host:CPU" if jax.default_backend() == "cpu" else "/device:GPU:0"
    kinds, operations = collections.defaultdict(list), collections.defaultdict(list)
    for event in (e for line in trace.find_plane_with_name(plane).lines for e in line.events):
        facts = dict(event.stats)
        if facts.keys() & {"hlo_op", "kernel_details", "memcpy_details"}:
            kinds[re.sub(r"[._]\d+$", "", event.name)[:64]].append(event.duration_ns / 1e6)
            where = f"{event.name[:40]} {facts.get('name', '')[-50:]}"
            operations[where].append(event.duration_ns / 1e6)
    busy, count = sum(map(sum, kinds.values())), sum(map(len, kinds.values()))
    lines = [f"  {count:,} kernels took {busy:.1f} ms of a profiled call's {wall * 1e3:.1f} ms"]
    for table in (kinds, operations):
        top = sorted(table.items(), key=lambda item: -sum(item[1]))[:_SHOWN]
        lines += [f"  {sum(ms):8.2f} ms {len(ms):5} x {name}" for name, ms in top] + [""]
    return "\n".join(lines)
