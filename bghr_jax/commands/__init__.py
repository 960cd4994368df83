"""The `bghr` command: parsing and printing only.

Each command is a module with `add_arguments` and `run`. Heavy imports wait until `run`, so that
`--help` is instant.
"""

import argparse
import atexit
import errno
import gc
import importlib
import io
import sys
from collections.abc import Sequence

from bghr_jax.commands import process
from bghr_jax.commands.options import finish_review, gather_overrides
from bghr_jax.errors import InputError

COMMANDS = {
    "train": "train a detector of rotated boxes",
    "eval": "score a run, or files of detections",
    "predict": "find rotated boxes in images",
    "refine": "turn horizontal labels into rotated ones",
    "review": "confirm or correct refined boxes in a browser",
    "check": "describe a data set and list its problems",
    "export": "write a run's detector as ONNX or StableHLO",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    process.keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names, in any locale
    # Importing and tracing make many lasting objects; searching them slows a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("bghr", description="Rotated boxes from horizontal labels.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in argv[:1]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    try:
        args = parser.parse_args(gather_overrides(argv))
        from bghr_jax.data import cache_folder

        with cache_folder.bounded():
            finish_review(getattr(args, "data", None))
            return args.run(args)
    except (InputError, OSError) as error:
        print(f"error: {_message(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _message(error: InputError | OSError) -> str:
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    where = f"{error.filename}: " if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = "; is the disk full? Free some space, and repeat the command to go on" if full else ""
    return f"{where}{error.strerror}{advice}"
