import sys

from bghr_jax.cli import main

sys.exit(main())
