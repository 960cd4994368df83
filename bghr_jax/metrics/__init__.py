"""Average precision on exact polygon IoU. NumPy only. `docs/boxes.md` describes the protocols."""

from bghr_jax.metrics.matching import Matches, match
from bghr_jax.metrics.scoring import Scores, score

__all__ = ["Matches", "Scores", "match", "score"]
