"""The same as `bghr train`."""

import sys

from bghr_jax.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
