import sys

from bghr_jax.commands import main

sys.exit(main())
