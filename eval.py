"""The same as `bghr eval`."""

import sys

from bghr_jax.commands import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
