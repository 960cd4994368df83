"""How many bad boxes are probably left: those that a person would change by more than half.

The odds that a box is bad follow its confidence along a logistic curve. The prior on that curve
spans what aerial, radar and thermal sets showed, and each decision is evidence for this set's own.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

BAD_IOU = 0.5
BINS = 100  # of confidence
_PRIOR_MEAN, _PRIOR_DEVIATION = np.array([-3.0, -3.0]), np.array([1.0, 0.9])
_CLASS_EVIDENCE = 3.0  # bad boxes that it takes for a class's own record to count as much

_STEPS = np.stack(np.meshgrid(np.linspace(-5, 5, 61), np.linspace(-3, 3, 19)), -1).reshape(-1, 2)
_CURVES = _PRIOR_MEAN + _PRIOR_DEVIATION * _STEPS  # each an intercept and a slope
_CENTRES = (np.arange(BINS) + 0.5) / BINS
_LOG_ODDS = _CURVES[:, :1] + _CURVES[:, 1:] * (np.log(_CENTRES / (1 - _CENTRES)) - 1)
_LOG_BAD, _LOG_GOOD = -np.logaddexp(0, -_LOG_ODDS), -np.logaddexp(0, _LOG_ODDS)
_RISKS = np.exp(_LOG_BAD)

Counts = Int[np.ndarray, "classes bins"]


class Outlook(NamedTuple):
    bad: Float[np.ndarray, "classes bins"]  # how many to expect among the undecided
    low: int  # the total lies from `low` to `high` nine times in ten
    high: int


def bin_of(confidence: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    return np.minimum(confidence * BINS, BINS - 1).astype(int)


def estimate(left: Counts, good: Counts, bad: Counts) -> Outlook:
    """From the boxes that are undecided, those that were found good, and those found bad."""
    log_weights = _LOG_BAD @ bad.sum(0) + _LOG_GOOD @ good.sum(0) - (_STEPS**2).sum(axis=1) / 2
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    risk = weights @ _RISKS
    surprise = (bad.sum(1) + _CLASS_EVIDENCE) / ((good + bad) @ risk + _CLASS_EVIDENCE)
    expected = left * np.minimum(surprise[:, None] * risk, 1)

    rng = np.random.default_rng(0)
    totals = rng.choice(_RISKS @ (expected.sum(0) / risk), 2000, p=weights)
    low, high = np.quantile(np.minimum(rng.poisson(totals), left.sum()), [0.05, 0.95])
    return Outlook(expected, int(low), int(high))
