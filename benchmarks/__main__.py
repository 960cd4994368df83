"""Times bghr-jax and each installed peer on the same inputs. docs/speed.md has the method."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import detectors, geometry, network, scoring, tiling, timing

MODULES = (network, detectors, geometry, scoring, tiling)
ROWS = [row for module in MODULES for row in module.ROWS]
_NEEDS = {detectors: ("runs", "scenes"), scoring: ("results",), tiling: ("scenes",)}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS)
    add("--peer-python", nargs="+", default=[], help="interpreters with peers; else time only ours")
    add("--scenes", type=Path, help="DOTA's images/ and labelTxt/, for real pixels")
    add("--runs", nargs="+", type=Path, help="trained runs, for frames and photograph")
    add("--results", type=Path, help="DOTA's labelTxt/ and a detector's results/, for scoring")
    add("--sizes", nargs="+", type=int, help="of the network's input: 512 and 1024; on a GPU, 1024")
    add("--profile", action="store_true", help="print the network's slowest kernels")
    add("--cpu-time", action="store_true", help="for a busy machine; pin one core with taskset")
    args = parser.parse_args()
    if args.cpu_time:
        os.environ[timing.CPU_TIME] = "1"
    print(timing.hardware(), flush=True)
    failed = False
    for module in (module for module in MODULES if {*module.ROWS} & {*args.rows}):
        if missing := [name for name in _NEEDS.get(module, ()) if not getattr(args, name)]:
            print(f"\nLeft out, for want of --{missing[0]}: {', '.join(module.ROWS)}")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for row in list(module.rows(args, Path(scratch))):
                try:
                    row()
                except (subprocess.CalledProcessError, SystemExit) as error:
                    print(f"  FAILED: {error}", flush=True)
                    failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
